import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, check, uniform

import kusari
from kusari import functions as F
from kusari.errors import InvalidType


def tent(positions, length):
    """Bilinear weights of each pixel, along a new last axis."""
    return numpy.maximum(1 - abs(positions[..., None] - numpy.arange(length)), 0)


def resize(x, shape, mode, align_corners):
    def matrix(n, m):
        if mode == "nearest":
            return tent(numpy.arange(m) * n // m, n)
        centres = (numpy.linspace(0, n, 2 * m + 1)[1::2] - 0.5).clip(0, n - 1)
        return tent(numpy.linspace(0, n - 1, m) if align_corners else centres, n)

    rows, columns = map(matrix, x.shape[2:], shape)
    return rows @ x @ columns.T


MODES = [("bilinear", True), ("bilinear", False), ("nearest", True)]


@pytest.mark.parametrize(("mode", "align"), MODES)
@pytest.mark.parametrize("shape", [(7, 2), (1, 9)])
def test_resize_images(backend, shape, mode, align):
    check(
        backend,
        lambda x: F.resize_images(x, shape, mode=mode, align_corners=align),
        lambda x: resize(x, shape, mode, align),
        uniform(2, 2, 3, 5),
    )


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.integers(1, 20)] * 4), st.sampled_from(MODES))
def test_the_gradient_of_resizing_is_its_transpose(sizes, options):
    x, gy = kusari.Variable(uniform(1, 2, *sizes[:2])), uniform(1, 2, *sizes[2:])
    y = F.resize_images(x, sizes[2:], mode=options[0], align_corners=options[1])
    assert_close(y, resize(x.array, sizes[2:], *options))
    F.sum(y * gy).backward()
    probe = uniform(*x.shape)
    assert_close((x.grad * probe).sum(), (resize(probe, sizes[2:], *options) * gy).sum())


def test_spatial_transformer_grid(backend):
    points = numpy.array([[[u, v, 1] for u in (-1, 0, 1)] for v in (-1, 1)])
    check(
        backend,
        lambda theta: F.spatial_transformer_grid(theta, (2, 3)),
        lambda theta: numpy.einsum("nij,hwj->nihw", theta, points),
        uniform(2, 2, 3),
    )


def between_pixels(low, high, *shape):
    return numpy.random.randint(low, high, shape) + uniform(*shape, low=0.2, high=0.8)


def test_spatial_transformer_sampler(backend):
    def reference(x, grid):
        rows, columns = tent(grid[:, 1] + 1, 3), tent((grid[:, 0] + 1) * 2, 5)
        return numpy.einsum("nchw,nijh,nijw->ncij", x, rows, columns)

    grid = numpy.stack([between_pixels(-2, 6, 2, 4, 3) / 2, between_pixels(-2, 4, 2, 4, 3)], 1) - 1
    check(
        backend,
        F.spatial_transformer_sampler,
        reference,
        uniform(2, 2, 3, 5),
        grid.astype("e").astype("d"),
    )


def test_the_identity_warp(backend):
    x, theta = uniform(1, 2, 4, 6), backend.get_array(numpy.eye(2, 3)[None])
    grid = F.spatial_transformer_grid(theta, (4, 6))
    assert_close(F.spatial_transformer_sampler(backend.get_array(x), grid), x)


def test_wild_positions(backend):
    grid = numpy.array([[numpy.inf, -1e30, numpy.nan, 0], [0, 0, 0, 0]], "f").reshape(1, 2, 1, 4)
    y = F.spatial_transformer_sampler(
        *map(backend.get_array, (numpy.ones((1, 1, 3, 3), "f"), grid))
    )
    assert_close(y, [[[[0, 0, numpy.nan, 1]]]])


def test_deformable_convolution(backend):
    def reference(x, offset, W, b):
        right, down = offset.reshape(2, 2, 3, 2, 2, 3).swapaxes(0, 1)
        u, v, i, j = numpy.indices((3, 2, 2, 3))
        rows, columns = tent(2 * i + u - 1 + down, 4), tent(j + v + right, 4)
        patches = numpy.einsum("nchw,nuvijh,nuvijw->ncuvij", x, rows, columns)
        return numpy.einsum("ncuvij,ocuv->noij", patches, W) + b[:, None, None]

    offset = between_pixels(-2, 2, 2, 12, 2, 3).astype("e").astype("d")
    arrays = uniform(2, 2, 4, 4), offset, uniform(3, 2, 3, 2), uniform(3)
    check(
        backend,
        lambda *a: F.deformable_convolution_2d_sampler(*a, (2, 1), (1, 0)),
        reference,
        *arrays,
    )


def test_bad_arguments_are_named():
    x = uniform(1, 2, 4, 4)
    with pytest.raises(ValueError, match=r"resize_images.*'cubic'"):
        F.resize_images(x, (2, 2), mode="cubic")
    with pytest.raises(ValueError, match=r"resize_images.*output_shape"):
        F.resize_images(x, (0, 2))
    with pytest.raises(InvalidType, match=r"theta \(N, 2, 3\)"):
        F.spatial_transformer_grid(uniform(1, 3, 3), (2, 2))
    with pytest.raises(InvalidType, match=r"grid \(N, 2, h, w\)"):
        F.spatial_transformer_sampler(x, uniform(2, 2, 3, 3))
    with pytest.raises(InvalidType, match=r"offset of the shape \(1, 18, 2, 2\)"):
        F.deformable_convolution_2d_sampler(x, uniform(1, 18, 4, 4), uniform(1, 2, 3, 3))
