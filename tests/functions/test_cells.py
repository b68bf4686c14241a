import numpy
import pytest
from scipy.special import expit
from support import check, uniform

from kusari import functions as F
from kusari.errors import InvalidType


def lstm(c_prev, x):
    a, i, f, o = (x[:, gate::4] for gate in range(4))
    c = numpy.tanh(a) * expit(i) + c_prev[: len(x)] * expit(f)
    return numpy.concatenate([c, c_prev[len(x) :]]), numpy.tanh(c) * expit(o)


@pytest.mark.parametrize("running", [3, 2, 0])
@pytest.mark.parametrize("trailing", [(), (3,)])
def test_lstm(backend, running, trailing):
    check(backend, F.lstm, lstm, uniform(3, 2, *trailing), uniform(running, 8, *trailing))


@pytest.mark.parametrize("used", [0, 1])
def test_lstm_with_one_output_unused(backend, used):
    check(
        backend,
        lambda *a: F.lstm(*a)[used],
        lambda *a: lstm(*a)[used],
        uniform(3, 2),
        uniform(3, 8),
    )


@pytest.mark.parametrize("shape", [(4, 8), (3, 6), (3, 8, 1), (3,)])
def test_lstm_refuses_other_shapes(shape):
    with pytest.raises(InvalidType, match="lstm: expected"):
        F.lstm(uniform(3, 2), uniform(*shape))
