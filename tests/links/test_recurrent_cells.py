import numpy
import pytest
from scipy.special import expit
from support import assert_close, check, uniform

import kusari
from kusari import functions as F
from kusari import links as L
from kusari.backend import to_host
from kusari.errors import InvalidType


def randomized(link_class, *args):
    """A float64 link, and its children as NumPy functions."""
    with kusari.using_config("dtype", numpy.float64):
        link = link_class(*args)
    for param in link.params():
        param.array[...] = uniform(*param.shape)

    def affine(child):
        W, b = child.W.array.copy(), 0 if child.b is None else child.b.array.copy()
        return lambda x: x @ W.T + b

    layers = {each.name: affine(each) for each in link.links() if isinstance(each, L.Linear)}
    return link, layers


def lstm(m, c, h, x):
    a, i, f, o = (m["upward"](x) + m["lateral"](h)).reshape(len(x), -1, 4).transpose(2, 0, 1)
    peep = {gate: m.get(f"peep_{gate}", lambda c: 0) for gate in "ifo"}
    c = numpy.tanh(a) * expit(i + peep["i"](c)) + c * expit(f + peep["f"](c))
    return c, numpy.tanh(c) * expit(o + peep["o"](c))


def gru(m, c, h, x):
    r, z = expit(m["W_r"](x) + m["U_r"](h)), expit(m["W_z"](x) + m["U_z"](h))
    return c, (1 - z) * h + z * numpy.tanh(m["W"](x) + m["U"](r * h))


def gru_without_first_biases(m, c, h, x):
    return gru(m if h.any() else m | dict.fromkeys(("U", "U_r", "U_z"), lambda h: 0), c, h, x)


def mgu(m, c, h, x):
    f = expit(m["W_f"](numpy.hstack([h, x])))
    return c, (1 - f) * h + f * numpy.tanh(m["W_h"](numpy.hstack([f * h, x])))


CELLS = {
    "LSTM": (L.LSTM, lstm),
    "peephole": (L.StatefulPeepholeLSTM, lstm),
    "zoneout": (lambda *sizes: L.StatefulZoneoutLSTM(*sizes, 0, 0), lstm),
    "GRU": (L.GRU, gru_without_first_biases),
    "MGU": (L.StatefulMGU, mgu),
    "StatelessLSTM": (lambda *sizes: L.Stateful(L.StatelessLSTM(*sizes)), lstm),
    "StatelessGRU": (lambda *sizes: L.Stateful(L.StatelessGRU(*sizes)), gru),
    "StatelessMGU": (lambda *sizes: L.Stateful(L.StatelessMGU(*sizes)), mgu),
}
each_cell = pytest.mark.parametrize(("make", "step"), CELLS.values(), ids=CELLS)


def unrolled(step, layers, xs):
    c = h = numpy.zeros((len(xs[0]), 2))
    for x in xs:
        c, h = step(layers, c, h, x)
    return h


@each_cell
def test_steps(backend, make, step):
    link, layers = randomized(make, 3, 2)
    link.to_device(backend.device)

    def function(*xs):
        link.reset_state()
        return [link(x) for x in xs][-1]

    check(backend, function, lambda *xs: unrolled(step, layers, xs), *uniform(2, 4, 3), dtypes=())


@each_cell
def test_state_moves_with_the_link(backend, make, step):
    (link, layers), xs = randomized(make, 3, 2), uniform(2, 4, 3)
    link(xs[0])
    y = link.to_device(backend.device)(backend.get_array(xs[1]))
    assert_close(y, unrolled(step, layers, xs))
    F.sum(y).backward()


@each_cell
def test_the_input_size_may_wait(make, step):
    assert make(None, 2)(uniform(4, 3).astype("f")).shape == (4, 2)


def test_an_lstm_batch_may_shrink_but_not_grow(backend):
    (link, layers), xs = randomized(L.LSTM, 3, 2), uniform(2, 4, 3)
    first = link.to_device(backend.device)(backend.get_array(xs[0]))
    assert_close(link(backend.get_array(xs[1, :1])), unrolled(lstm, layers, xs)[:1])
    assert_close(link.h[1:], to_host(first.array)[1:])
    with pytest.raises(InvalidType, match="LSTM: expected a batch no larger"):
        link(backend.get_array(uniform(5, 3)))


def test_set_state_takes_host_arrays(backend):
    (link, layers), (c, h), x = randomized(L.LSTM, 3, 2), uniform(2, 4, 2), uniform(4, 3)
    link.to_device(backend.device).set_state(kusari.Variable(c), h)
    assert_close(link(backend.get_array(x)), lstm(layers, c, h, x)[1])


def test_lstm_initializers():
    link = L.LSTM(None, 2, lateral_init=kusari.initializers.Identity(), upward_init=3, bias_init=5)
    link(uniform(1, 3).astype("f"))
    for each in (link, link.copy("init")):
        assert_close(each.lateral.W, numpy.tile(numpy.eye(2), (4, 1)))
        assert_close(each.upward.W, numpy.full((8, 3), 3.0))
        assert_close(each.upward.b, [5.0, 5, 1, 5] * 2)


def test_zoneout_keeps_old_values_in_training():
    link, x = L.StatefulZoneoutLSTM(3, 200, c_ratio=0.25, h_ratio=0.75), uniform(9, 3).astype("f")
    assert (link(x).array == 0).mean() == pytest.approx(0.75, abs=0.05)
    assert (link.c.array == 0).mean() == pytest.approx(0.25, abs=0.05)
    link.reset_state()
    with kusari.using_config("train", False):
        assert link(x).array.all()


@pytest.mark.parametrize("started", [False, True])
def test_stateful_saves_its_state(backend, tmp_path, started):
    saved, loaded = (L.Stateful(L.StatelessLSTM(3, 2)).to_device(backend.device) for _ in range(2))
    x = backend.get_array(uniform(4, 3).astype("f"))
    loaded(backend.get_array(uniform(1, 3).astype("f")))
    if started:
        saved(x)
    kusari.serializers.save_npz(tmp_path / "cell.npz", saved)
    kusari.serializers.load_npz(tmp_path / "cell.npz", loaded)
    assert_close(loaded(x), to_host(saved(x).array))


def test_stateful_wants_a_cell():
    with pytest.raises(TypeError, match="n_state"):
        L.Stateful(L.Linear(2))


def tree_reference(m, c1, c2, h1, h2, x):
    if "W_h_f" in m:
        aio, f = numpy.split(m["W_x"](x), [6], 1)
        values = [aio + m["W_h_aio"](h1 + h2), f + m["W_h_f"](h1), f + m["W_h_f"](h2)]
    else:
        values = [m["W_x"](x) + m["W_h1"](h1) + m["W_h2"](h2)]
    a, i, o, f1, f2 = numpy.split(numpy.hstack(values), 5, 1)
    c = numpy.tanh(a) * expit(i) + c1 * expit(f1) + c2 * expit(f2)
    return c, numpy.tanh(c) * expit(o)


@pytest.mark.parametrize("link_class", [L.ChildSumTreeLSTM, L.NaryTreeLSTM])
def test_tree_links(backend, link_class):
    (link, layers), inputs = randomized(link_class, 3, 2), [*uniform(4, 4, 2), uniform(4, 3)]
    link.to_device(backend.device)
    check(backend, link, lambda *a: tree_reference(layers, *a), *inputs, dtypes=())
    for given in ({4}, {0, 3}):
        actual = link(*(backend.get_array(x) if i in given else None for i, x in enumerate(inputs)))
        expected = tree_reference(layers, *(x * (i in given) for i, x in enumerate(inputs)))
        assert_close(actual[1], expected[1])
    for arguments in ([None] * 5, inputs[1:]):
        with pytest.raises(ValueError, match=link_class.__name__):
            link(*arguments)
