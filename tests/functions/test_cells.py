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


def test_slstm(backend):
    def reference(c1, c2, x1, x2):
        c = lstm(c1, x1)[0] + lstm(c2, x2)[0]
        return c, numpy.tanh(c) * expit((x1 + x2)[:, 3::4])

    check(backend, F.slstm, reference, *uniform(2, 3, 2, 2), *uniform(2, 3, 8, 2))


@pytest.mark.parametrize("children", [0, 2])
def test_tree_lstm(backend, children):
    def reference(*inputs):
        a, i, o, *fs = numpy.split(inputs[-1], 3 + children, 1)
        c = numpy.tanh(a) * expit(i) + sum(inputs[n] * expit(f) for n, f in enumerate(fs))
        return c, numpy.tanh(c) * expit(o)

    check(backend, F.tree_lstm, reference, *uniform(children, 3, 2), uniform(3, 6 + 2 * children))


def test_tree_cells_refuse_other_shapes():
    with pytest.raises(InvalidType, match=r"tree_lstm: .*\(N, 4U"):
        F.tree_lstm(uniform(3, 2), uniform(3, 10))
    with pytest.raises(InvalidType, match="slstm"):
        F.slstm(uniform(3, 2), uniform(1, 2), uniform(3, 8), uniform(3, 8))
