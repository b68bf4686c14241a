import math

import numpy
import pytest
from scipy import special
from support import assert_close, check, distinct, uniform

import kusari
from kusari import functions as F
from kusari.errors import InvalidType


def variable(backend, values, dtype="f"):
    return kusari.Variable(backend.get_array(numpy.array(values, dtype)))


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, True), ((-1, 0), False)])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
def test_reductions(backend, name, axis, keepdims):
    def reduce(module):
        return lambda x: getattr(module, name)(x, axis, keepdims=keepdims)

    check(backend, reduce(F), reduce(numpy), 2 * distinct(2, 3, 2))


@pytest.mark.parametrize("axis", [None, -2])
@pytest.mark.parametrize("name", ["argmax", "argmin", "cumsum", "cumprod"])
def test_along_one_axis(backend, name, axis):
    def apply(module):
        return lambda x: getattr(module, name)(x, axis)

    check(backend, apply(F), apply(numpy), 2 * distinct(5, 2), order=0 if "arg" in name else 2)


@pytest.mark.parametrize(
    "function", [F.sum, F.mean, F.max, F.prod, F.logsumexp, F.cumsum, F.argmax]
)
def test_bad_axes(function):
    with pytest.raises(InvalidType, match=r"axis 2.*\(2, 3\)"):
        function(uniform(2, 3), 2)
    with pytest.raises(TypeError, match="axis"):
        function(uniform(2, 3), [0])
    with pytest.raises((ValueError, TypeError), match="axis"):
        function(uniform(2, 3), (0, -2))


@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_products_have_exact_gradients_at_zeros(backend, name):
    x = numpy.array([[2, 0, 3, 0.5], [0, 1.5, 0, 2], [0, 0, 0, 1]])
    check(backend, lambda x: getattr(F, name)(x, 1), lambda x: getattr(numpy, name)(x, 1), x)


def test_empty_axes(backend):
    for name in ("sum", "prod", "cumsum", "cumprod"):
        ours, theirs = getattr(F, name), getattr(numpy, name)
        check(backend, lambda x, f=ours: f(x, 0), lambda x, f=theirs: f(x, 0), uniform(0, 2))
    assert_close(F.logsumexp(variable(backend, [])), -math.inf)
    for function in (F.max, F.argmin):
        with pytest.raises(InvalidType, match="at least one element"):
            function(uniform(0, 2), 0)


@pytest.mark.parametrize("graph", [False, True])
def test_tied_extremes_share_the_gradient(backend, graph):
    x = variable(backend, [[3, 1, 3, 1], [2, 2, 2, 2], [0, 1, 2, 3]])
    y = F.sum(F.max(x, 1) + 2 * F.min(x, 1))
    (gx,) = kusari.grad([y], [x], enable_double_backprop=graph)
    assert_close(gx, [[0.5, 1, 0.5, 1], [0.75] * 4, [2, 0, 0, 1]])


@pytest.mark.parametrize(("axis", "shape"), [(None, (2, 3)), (-1, (3,))])
def test_weighted_average(backend, axis, shape):
    def average(module):
        return lambda x, weights: module.average(x, axis, weights)

    check(backend, average(F), average(numpy), uniform(2, 3), uniform(*shape, low=0.5, high=2))
    with pytest.raises(InvalidType, match="one weight for each"):
        F.average(uniform(2, 3), axis, uniform(2))


def test_float16_is_summed_in_float32(backend):
    x = variable(backend, numpy.ones(2**17), "e")
    assert_close(F.mean(x), 1)
    assert_close(F.average(x, weights=x), 1)
    assert_close(F.logsumexp(x), 1 + 17 * math.log(2))
    assert_close(F.cumsum(x[:4096])[-1], 4096)
    assert_close(kusari.grad([F.mean(x[:100_000]) * 50_000], [x])[0][0], 0.5, 1e-3)


@pytest.mark.parametrize("axis", [None, 0, (0, 2)])
def test_logsumexp(backend, axis):
    x = uniform(2, 3, 2).round()  # with ties for the maximum
    check(backend, lambda x: F.logsumexp(x, axis), lambda x: special.logsumexp(x, axis), x)


def test_logsumexp_at_the_edges(backend):
    inf = math.inf
    x = variable(backend, [[-inf, -inf], [-inf, 0], [inf, 0], [1e8, 1e8]])
    y = F.logsumexp(x, 1)
    assert backend.device.to_host(y.array).tolist() == [-inf, 0, inf, 1e8]
    (gx,) = kusari.grad([y], [x], [variable(backend, [1] * 4)], enable_double_backprop=True)
    assert_close(gx, [[0, 0], [0, 1], [1, 0], [0.5, 0.5]])
    assert_close(kusari.grad([F.sum(gx[:, 0])], [x])[0], [[0, 0], [0, 0], [0, 0], [0.25, -0.25]])


def test_sum_to(backend):
    x = uniform(2, 3, 4)
    check(backend, lambda x: F.sum_to(x, (3, 1)), lambda x: x.sum((0, 2))[:, None], x)
    with pytest.raises(InvalidType, match="sum_to"):
        F.sum_to(x, (2, 4))


def test_batch_l2_norm_squared(backend):
    check(backend, F.batch_l2_norm_squared, lambda x: (x * x).sum((1, 2)), uniform(2, 3, 2))
    with pytest.raises(InvalidType, match="batch_l2_norm_squared"):
        F.batch_l2_norm_squared(uniform(2))


@pytest.mark.parametrize("shape", [(2**20, 3), (2**10, 2, 2**10, 2)])
def test_long_sums_across_memory_keep_their_digits(backend, shape):
    x = backend.get_array(numpy.full(shape, 0.1, "f"))
    means = F.mean(x, tuple(range(0, len(shape), 2)))
    assert_close(means * 10, numpy.ones(shape[1::2]))


@pytest.mark.parametrize(("dtype", "value"), [("B", 200), ("b", -100), ("i", 2**30)])
def test_a_sum_of_integers_does_not_wrap(backend, dtype, value):
    x = backend.get_array(numpy.full((3, 1), value, dtype))
    for function in (F.sum, lambda x: F.sum_to(x, (1,)), *[kusari.compile(F.sum)] * 2):
        assert function(x).item() == 3 * value
