"""Minus infinity as a mask, and exact zeros: right values, and no NaN in any gradient."""

import math

import numpy
import pytest
from support import assert_close

import kusari
import kusari.functions as F
from kusari.backend import to_host

MASKED, ZEROS = [[0, -math.inf], [0, 0]], [[0, 0], [3, 4]]


def labels(x, *values):
    return x.device.send(numpy.array(values, numpy.int32))


def scores(x):
    return [x.device.send(numpy.zeros((1, 2), x.dtype))] * 2


#: A function of a matrix, the matrix, and the sum of the result.
CASES = {
    "softmax": (lambda x: F.softmax(x) ** 2, MASKED, 1.5),
    "log_softmax": (lambda x: F.log_softmax(x)[:, 0], MASKED, -math.log(2)),
    "logsumexp": (lambda x: F.logsumexp(x, 1), MASKED, math.log(2)),
    "labels": (lambda x: F.softmax_cross_entropy(x, labels(x, 0, 1)), MASKED, math.log(2) / 2),
    "soft_targets": (
        lambda x: F.softmax_cross_entropy(x, F.softmax(x).array, soft_target_loss="kl-divergence"),
        MASKED,
        0,
    ),
    "sigmoid": (F.sigmoid, MASKED, 1.5),
    "softplus": (F.softplus, MASKED, 3 * math.log(2)),
    "elu": (F.elu, MASKED, -1),
    "sigmoid_loss": (
        lambda x: F.sigmoid_cross_entropy(x, labels(x, [0, 0], [1, 1])),
        MASKED,
        0.75 * math.log(2),
    ),
    "max": (lambda x: F.max(x, 1), MASKED, 0),
    "forbidden_move": (lambda x: F.crf1d(x, scores(x), [labels(x, 0)] * 2), MASKED, math.log(3)),
    "best_path": (lambda x: F.argmax_crf1d(x, scores(x))[0], MASKED, 0),
    "normalize": (lambda x: F.normalize(x, 1.0), ZEROS, 7 / 6),
    "prod": (lambda x: F.prod(x, 1), ZEROS, 12),
    "cumprod": (lambda x: F.cumprod(x, 1), ZEROS, 15),
    "power": (lambda x: x**0 + x**1 + x**2, ZEROS, 36),
    "rms": (lambda x: F.rms_normalization(x, x[1].array, 3.5), ZEROS, 6.25),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_both_gradients(backend, name):
    function, values, expected = CASES[name]
    x = kusari.Variable(backend.get_array(numpy.array(values, "f")))
    y = F.sum(function(x))
    assert_close(y, expected)
    (plain,) = kusari.grad([y], [x])
    (first,) = kusari.grad([y], [x], enable_double_backprop=True)
    (second,) = kusari.grad([F.sum(first**2)], [x])
    assert_close(plain, to_host(first.array))
    for each in (first, second):
        assert each is None or numpy.isfinite(to_host(each.array)).all()
