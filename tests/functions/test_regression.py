import numpy
import pytest
from scipy import special
from support import assert_close, check, distinct, uniform

from kusari import functions as F
from kusari.errors import InvalidType

LOSSES = {
    "mse": (F.mean_squared_error, lambda d: (d**2).mean()),
    "mae": (F.mean_absolute_error, lambda d: abs(d).mean()),
    "absolute": (F.absolute_error, abs),
    "squared": (F.squared_error, numpy.square),
    "difference": (F.squared_difference, numpy.square),
    "huber": (lambda x, t: F.huber_loss(x, t, 0.3), lambda d: special.huber(0.3, d).sum(1)),
    "huber_no": (lambda x, t: F.huber_loss(x, t, 0.3, "no"), lambda d: special.huber(0.3, d)),
}


@pytest.mark.parametrize(("loss", "formula"), LOSSES.values(), ids=LOSSES)
def test_values_and_gradients(backend, loss, formula):
    check(backend, loss, lambda a, b: formula(a - b), *distinct(2, 2, 3, 2))


@pytest.mark.parametrize("loss", [loss for loss, _ in LOSSES.values()], ids=LOSSES)
def test_inputs_neither_broadcast_nor_promote(loss):
    for other in (uniform(2, 1), uniform(2, 3).astype("f")):
        with pytest.raises(InvalidType, match="inputs of one"):
            loss(uniform(2, 3), other)


def test_float16_squares_do_not_overflow(backend):
    x = numpy.array([400, 0, 0, 0], "e")
    assert_close(F.mean_squared_error(backend.get_array(x), backend.get_array(x * 0)), 40000.0)
