import itertools
import math
import tracemalloc
from fractions import Fraction

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, check, distinct, uniform

import kusari
from kusari import functions as F
from kusari.errors import IndexOutOfRange, InvalidType
from kusari.functions import regions

#: Ordinary, whole image, one point, inside out, and over the top left edge.
ROIS = numpy.array([[1.25, 0.5, 5, 4.5], [0, 0, 6, 5], [3, 3, 3, 3], [4, 3, 2, 1], [-1, -1, 5, 4]])
INDICES = numpy.array([1, 0, 1, 0, 1], "i")


def overlapped(low, high, bins, i, length):
    """Each pixel of bin ``i`` as a row of weights, and their number."""
    low, width = round(low), Fraction(max(round(high) - round(low), 1), bins)
    pixels = range(low + math.floor(i * width), low + math.ceil((i + 1) * width))
    rows = [numpy.eye(length)[p] for p in pixels if 0 <= p < length]
    return rows, len(rows)


def sampled(low, high, bins, i, length, ratio):
    """Each sample of bin ``i`` near the image as a row of weights, and the number of all."""
    width = Fraction(max(high - low, 1)) / bins
    count = ratio or math.ceil(width)
    points = [Fraction(low) + width * (i + Fraction(2 * j + 1, 2 * count)) for j in range(count)]
    near = [float(min(max(p, 0), length - 1)) for p in points if -1 <= p <= length]
    return [numpy.maximum(1 - abs(numpy.arange(length) - p), 0) for p in near], count


def pool(x, rois, indices, outsize, scale, average, ratios=None):
    y = numpy.zeros((len(rois), x.shape[1], *outsize))
    for r, *place in numpy.ndindex(len(rois), *outsize):
        box = (rois[r] * scale).tolist()
        axes = box[:2], box[2:], outsize, place, x.shape[2:]
        (us, m), (vs, n) = map(sampled, *axes, ratios) if ratios else map(overlapped, *axes)
        values = [u @ x[indices[r]] @ v for u, v in itertools.product(us, vs)]
        if average:
            y[r, :, *place] = sum(values) / max(m * n, 1)
        else:
            y[r, :, *place] = numpy.max(values, 0) if values else -numpy.inf
    return y


KINDS = [
    (F.roi_max_pooling_2d, False, None),
    (F.roi_average_pooling_2d, True, None),
    (F.roi_max_align_2d, False, (None, None)),
    (F.roi_max_align_2d, False, (1, 1)),
    (F.roi_average_align_2d, True, (None, 3)),
]


def apply(function, ratios, *arguments):
    return function(*arguments, ratios) if ratios else function(*arguments)


@pytest.mark.parametrize(("function", "average", "ratios"), KINDS)
def test_values_and_gradients(backend, function, average, ratios):
    rois, indices = backend.get_array(2 * ROIS), backend.get_array(INDICES)
    x = distinct(2, 2, 6, 5)
    if not average and ratios:  # narrow dtypes would pick another of two close samples
        x = numpy.cumsum(numpy.cumsum(abs(x) + 1, 2), 3).round() / 64
    check(
        backend,
        lambda x: apply(function, ratios, x, rois, indices, (2, 3), 0.5),
        lambda x: pool(x, ROIS, INDICES, (2, 3), 1, average, ratios),
        x,
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(KINDS),
    st.lists(st.tuples(*[st.integers(-20, 50)] * 4), min_size=1, max_size=4),
    st.tuples(*[st.integers(1, 7)] * 4),
)
def test_any_regions(kind, quarters, sizes):
    (function, average, ratios), rois = kind, numpy.array(quarters, "d")
    x, indices = uniform(2, 2, *sizes[:2]), numpy.arange(len(rois)) % 2
    y = apply(function, ratios, x, rois, indices, sizes[2:], 0.25)
    assert_close(y, pool(x, rois, indices, sizes[2:], 0.25, average, ratios))


@pytest.mark.parametrize(("function", "average", "ratios"), KINDS)
def test_no_regions(backend, function, average, ratios):
    x = kusari.Variable(backend.get_array(uniform(1, 2, 4, 4)))
    y = apply(function, ratios, x, ROIS[:0], INDICES[:0], 2, 1.0)
    assert y.shape == (0, 2, 2, 2)
    F.sum(y).backward()
    assert_close(x.grad, numpy.zeros(x.shape))


def test_fast_rcnn_conventions(backend):
    boxes = numpy.array([[1, 0, 4, 3], [2, 2, 2, 2], [3, 2, 9, 9]], "d")
    rois = numpy.column_stack([INDICES[:3], boxes[:, [1, 0, 3, 2]]])

    def reference(x):
        y = pool(x, boxes + numpy.array([0, 0, 1, 1]), INDICES, (2, 3), 1, False)
        assert numpy.isinf(y).any()
        return numpy.where(numpy.isinf(y), 0, y)

    check(backend, lambda x: F.roi_pooling_2d(x, rois, 2, 3, 1), reference, distinct(2, 2, 6, 5))


def test_rounding_does_not_widen_the_last_bin():
    x = numpy.arange(40.0).reshape(1, 1, 1, 40)
    y = F.roi_max_pooling_2d(x, numpy.array([[0, 0, 1, 29]]), INDICES[1:2], (1, 7), 1)
    assert y.array.max() == 28


def test_a_vast_region_costs_no_more_than_the_image():
    rois = numpy.array([[-1e9, -1e9, 1e9, 1e9]])
    assert F.roi_max_align_2d(numpy.ones((1, 1, 4, 4)), rois, INDICES[1:2], 1, 1).item() == 1


def test_many_regions_are_gathered_in_parts(monkeypatch):
    monkeypatch.setattr(regions, "GATHER_LIMIT", 1)
    x, rois, indices = (
        uniform(1, 64, 16, 16),
        numpy.tile([0, 0, 16, 16], (50, 1)),
        numpy.zeros(50, "i"),
    )
    tracemalloc.start()
    y = F.roi_average_pooling_2d(x, rois, indices, 1, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * x.nbytes
    assert_close(y, numpy.repeat(x.mean((2, 3), keepdims=True), 50, 0))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"roi_indices": INDICES + 1}, IndexOutOfRange, "image index 2"),
        ({"roi_indices": INDICES - 1}, IndexOutOfRange, "image index -1"),
        ({"roi_indices": INDICES[:2]}, InvalidType, r"indices \(R,\)"),
        ({"rois": ROIS[:, :3]}, InvalidType, r"rois \(R, 4\)"),
        ({"rois": ROIS * numpy.nan}, ValueError, "finite"),
        ({"outsize": 0}, ValueError, "outsize"),
        ({"spatial_scale": 0}, ValueError, "spatial_scale"),
        ({"spatial_scale": "1"}, TypeError, "spatial_scale"),
        ({"sampling_ratio": (1, 0)}, ValueError, "sampling_ratio"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = {"rois": ROIS, "roi_indices": INDICES, "outsize": 2, "spatial_scale": 1}
    with pytest.raises(error, match=f"roi_max_align_2d.*{message}"):
        F.roi_max_align_2d(uniform(2, 1, 6, 5), **arguments | change)
