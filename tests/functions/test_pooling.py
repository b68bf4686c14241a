import numpy
import pytest
from support import assert_close, check, distinct, uniform

import kusari
from kusari import functions as F
from kusari.errors import InvalidType


def pool(reduce, x, ksize, stride, pad, out, fill):
    ndim = x.ndim - 2
    ksize, stride, pad = (numpy.broadcast_to(each, ndim) for each in (ksize, stride or ksize, pad))
    x = numpy.pad(x, [(0, 0), (0, 0), *zip(pad, pad + stride, strict=True)], constant_values=fill)
    results = []
    for i in numpy.ndindex(*out):
        patch = x[..., *map(slice, i * stride, i * stride + ksize)]
        results.append(reduce(patch.reshape(*x.shape[:2], ksize.prod()), axis=2))
    return numpy.stack(results, 2).reshape(*x.shape[:2], *out)


@pytest.mark.parametrize(
    ("function", "shape", "window", "cover_all", "out"),
    [
        (F.max_pooling_1d, (2, 2, 7), (2, None, 0), True, (4,)),
        (F.max_pooling_2d, (2, 2, 6, 5), (3, 2, 1), True, (4, 3)),
        (F.max_pooling_2d, (2, 2, 6, 5), ((3, 2), (2, 1), (1, 0)), False, (3, 4)),
        (F.max_pooling_2d, (0, 2, 4, 4), (2, 2, 0), True, (2, 2)),
        (F.max_pooling_3d, (1, 2, 3, 4, 3), (2, 2, 0), True, (2, 2, 2)),
        (F.max_pooling_nd, (1, 1, 2, 3, 2, 3), (2, 1, 0), True, (1, 2, 1, 2)),
    ],
)
def test_max_pooling(backend, function, shape, window, cover_all, out):
    x = distinct(*shape)
    check(
        backend,
        lambda x: function(x, *window, cover_all),
        lambda x: pool(numpy.max, x, *window, out, -numpy.inf),
        x,
    )
    _, indices = function(backend.get_array(x), *window, cover_all, return_indices=True)
    assert backend.device.is_array_supported(indices)
    assert_close(indices, pool(numpy.argmax, x, *window, out, -numpy.inf))


def test_the_first_of_equal_maxima_gets_the_gradient(backend):
    x = kusari.Variable(backend.get_array(numpy.ones((1, 1, 2, 2), "f")))
    F.sum(F.max_pooling_2d(x, 2)).backward()
    assert_close(x.grad, [[[[1, 0], [0, 0]]]])


@pytest.mark.parametrize("pad_value", [0, None])
@pytest.mark.parametrize(
    ("function", "shape", "window", "out"),
    [
        (F.average_pooling_1d, (2, 2, 7), (2, None, 0), (3,)),
        (F.average_pooling_2d, (2, 2, 6, 5), ((3, 2), (2, 1), 1), (3, 6)),
        (F.average_pooling_3d, (1, 2, 3, 4, 3), (3, 2, (1, 0, 2)), (2, 1, 3)),
    ],
)
def test_average_pooling(backend, function, shape, window, out, pad_value):
    def reference(x):
        return pool(numpy.nanmean, x, *window, out, numpy.nan if pad_value is None else 0)

    check(backend, lambda x: function(x, *window, pad_value), reference, uniform(*shape))


def test_bad_arguments_are_named():
    x = uniform(1, 2, 4, 4)
    with pytest.raises(ValueError, match="pad_value"):
        F.average_pooling_nd(x, 2, pad_value=1)
    with pytest.raises(InvalidType, match=r"max_pooling_1d.*\(1, 2, 4, 4\)"):
        F.max_pooling_1d(x, 2)
    with pytest.raises(InvalidType, match="floating-point"):
        F.max_pooling_2d(x.astype("i"), 2)
    with pytest.raises(InvalidType, match=r"average_pooling_2d.*\(5, 5\) window"):
        F.average_pooling_2d(x, 5)
    with pytest.raises(TypeError, match=r"max_pooling_2d.*list"):
        F.max_pooling_2d(x.tolist(), 2)
