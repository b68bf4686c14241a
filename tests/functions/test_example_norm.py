import numpy
import pytest
from support import assert_close, check, uniform

import kusari
import kusari.functions as F
from kusari.errors import InvalidType


def standardized(x, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / numpy.sqrt(x.var(-1, keepdims=True) + eps)


def rms_normalized(x, gamma):
    return gamma * x / numpy.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 5)])
def test_over_the_last_axis(backend, shape):
    x, gamma, beta = uniform(*shape), uniform(5), uniform(5)
    check(backend, F.layer_normalization, lambda x, g, b: standardized(x) * g + b, x, gamma, beta)
    check(backend, F.rms_normalization, rms_normalized, x, gamma)


@pytest.mark.parametrize(("shape", "groups"), [((2, 6), 1), ((2, 6, 2, 2), 3), ((1, 6, 4), 6)])
def test_group_normalization(backend, shape, groups):
    def expected(x, gamma, beta):
        unit = standardized(x.reshape(len(x), groups, -1)).reshape(len(x), 6, -1)
        return (unit * gamma[:, None] + beta[:, None]).reshape(x.shape)

    def function(x, gamma, beta):
        return F.group_normalization(x, groups, gamma, beta)

    check(backend, function, expected, uniform(*shape), uniform(6), uniform(6))


@pytest.mark.parametrize("axis", [1, (0, 2), ()])
def test_normalize(backend, axis):
    def expected(x):
        return x / (numpy.sqrt((x**2).sum(axis, keepdims=True)) + 0.25)

    check(backend, lambda x: F.normalize(x, 0.25, axis), expected, uniform(2, 3, 4))


def test_normalize_has_a_gradient_at_zero(backend):
    x = kusari.Variable(backend.get_array(numpy.zeros((1, 2), "f")))
    F.sum(F.normalize(x, 0.25)).backward()
    assert_close(x.grad, [[4.0, 4.0]])


@pytest.mark.parametrize("n", [1, 2, 5, 10**9])
def test_local_response_normalization(backend, n):
    def expected(x):
        near = abs(numpy.subtract.outer(range(6), range(6))) <= n // 2
        return x / (2 + 0.5 * near @ x**2) ** 0.75

    check(
        backend,
        lambda x: F.local_response_normalization(x, n, alpha=0.5),
        expected,
        uniform(2, 6, 3),
    )


def test_float16_squares_do_not_overflow(backend):
    x = 1024 * uniform(2, 8)
    half, ones = backend.get_array(x.astype("e")), backend.get_array(numpy.ones(8, "f"))
    assert_close(F.rms_normalization(half, ones), rms_normalized(x, 1))
    assert_close(F.group_normalization(half, 1, ones, ones), standardized(x) + 1)
    assert_close(F.normalize(half), x / numpy.linalg.norm(x, axis=1, keepdims=True))


def test_bad_input():
    x, four, three = uniform(2, 4), uniform(4), uniform(3)
    with pytest.raises(InvalidType, match="LayerNormalization"):
        F.layer_normalization(x, three, three)
    with pytest.raises(InvalidType, match="RMSNormalization"):
        F.rms_normalization(x, three)
    with pytest.raises(InvalidType, match="3 groups divide"):
        F.group_normalization(x, 3, four, four)
    with pytest.raises(InvalidType, match="group_normalization"):
        F.group_normalization(x, 2, three, three)
    with pytest.raises(InvalidType, match="local_response_normalization"):
        F.local_response_normalization(four)
