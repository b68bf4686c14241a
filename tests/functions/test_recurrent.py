import numpy
import pytest
from scipy.special import expit
from support import assert_close, check, uniform

import kusari
from kusari import functions as F
from kusari import links as L
from kusari.errors import InvalidType

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
LINKS = {
    ("lstm", 1): L.NStepLSTM,
    ("lstm", 2): L.NStepBiLSTM,
    ("gru", 1): L.NStepGRU,
    ("gru", 2): L.NStepBiGRU,
    ("tanh", 1): L.NStepRNNTanh,
    ("tanh", 2): L.NStepBiRNNTanh,
    ("relu", 1): L.NStepRNNReLU,
    ("relu", 2): L.NStepBiRNNReLU,
}


def step(cell, w, b, state, x):
    n, h = GATES[cell], state[0]
    wx, rh = [w[j] @ x + b[j] for j in range(n)], [w[j] @ h + b[j] for j in range(n, 2 * n)]
    both = numpy.add(wx, rh)
    if cell == "lstm":
        c = expit(both[1]) * state[1] + expit(both[0]) * numpy.tanh(both[2])
        return [expit(both[3]) * numpy.tanh(c), c]
    if cell == "gru":
        return [expit(-both[1]) * numpy.tanh(wx[2] + expit(both[0]) * rh[2]) + expit(both[1]) * h]
    return [numpy.tanh(both[0]) if cell == "tanh" else both[0].clip(0)]


def reference(cell, directions, states, ws, bs, sequences):
    """One sequence and one step at a time."""
    states, outputs = numpy.array(states), []
    for n, rows in enumerate(sequences):
        for layer in range(0, len(ws), directions):
            ys = numpy.zeros((len(rows), directions, states.shape[-1]))
            for d in range(directions):
                i = layer + d
                for t in range(len(rows))[:: -1 if d else 1]:
                    states[:, i, n] = step(cell, ws[i], bs[i], states[:, i, n], rows[t])
                    ys[t, d] = states[0, i, n]
            rows = ys.reshape(len(rows), directions * states.shape[-1])
        outputs.append(rows)
    return *states, outputs


def weights(cell, directions, layers, inputs=3, units=2):
    gates, count = GATES[cell], layers * directions
    widths = [inputs if i < directions else units * directions for i in range(count)]
    ws = [[uniform(units, n if j < gates else units) for j in range(2 * gates)] for n in widths]
    return ws, [list(uniform(2 * gates, units)) for _ in widths]


def n_step(cell, directions, layers, states, ws, bs, xs, ratio=0.0):
    family = "rnn" if GATES[cell] == 1 else cell
    function = getattr(F, f"n_step_{'bi' * (directions - 1)}{family}")
    return function(layers, ratio, *states, ws, bs, xs, *([cell] if family == "rnn" else []))


@pytest.mark.parametrize(("cell", "directions"), LINKS)
def test_functions(backend, cell, directions):
    layers, sizes = 2 if cell == "lstm" else 1, (3, 2, 2)
    ws, bs = weights(cell, directions, layers)
    parts = [part / 2 for group in ws + bs for part in group]
    edges, n = numpy.cumsum([0] + [part.size for part in parts]), 2 * GATES[cell]

    def unpack(flat):
        cut = [flat[edges[i] : edges[i + 1]].reshape(p.shape) for i, p in enumerate(parts)]
        groups = [cut[i : i + n] for i in range(0, len(cut), n)]
        return groups[: len(ws)], groups[len(ws) :]

    def function(states, flat, *xs):
        states = [states[i] for i in range(len(states))]
        *last, ys = n_step(cell, directions, layers, states, *unpack(flat), xs)
        return *last, *ys

    def expected(states, flat, *xs):
        sequences = [[x[i] for x in xs if len(x) > i] for i in range(3)]
        *last, ys = reference(cell, directions, states, *unpack(flat), sequences)
        return *last, *(numpy.stack([y[t] for y in ys if len(y) > t]) for t in range(3))

    states = uniform(1 + (cell == "lstm"), layers * directions, 3, 2)
    flat = numpy.concatenate([part.ravel() for part in parts])
    check(backend, function, expected, states, flat, *(uniform(size, 3) for size in sizes))


def double_link(cell, directions, layers=2, dropout=0.0):
    with kusari.using_config("dtype", numpy.float64):
        bias = kusari.initializers.Normal(0.5)
        link = LINKS[cell, directions](layers, 3, 2, dropout, initial_bias=bias)
    return link, *([[p.array.copy() for p in group] for group in g] for g in (link.ws, link.bs))


@pytest.mark.parametrize(("cell", "directions"), LINKS)
@pytest.mark.parametrize("lengths", [(2, 4, 0, 2, 1), (3,), (0, 0)])
def test_links_take_any_lengths_in_any_order(backend, cell, directions, lengths):
    link, ws, bs = double_link(cell, directions)
    states, xs = uniform(link.n_cells, len(ws), len(lengths), 2), [uniform(n, 3) for n in lengths]
    send = backend.get_array
    *last, ys = link.to_device(backend.device)(*map(send, states), list(map(send, xs)))
    *expected, outputs = reference(cell, directions, states, ws, bs, xs)
    for actual, value in zip(last + ys, expected + outputs, strict=True):
        assert_close(actual, value)


@pytest.mark.parametrize("used", [slice(None), slice(1), slice(-1, None)])
def test_link_gradients_with_some_outputs_unused(backend, used):
    link, ws, bs = double_link("lstm", 2, layers=1)
    link.to_device(backend.device)

    def flat(results):
        return (*results[:2], *results[2])[used]

    check(
        backend,
        lambda h, *xs: flat(link(h, None, xs)),
        lambda h, *xs: flat(reference("lstm", 2, [h, h * 0], ws, bs, xs)),
        uniform(2, 3, 2),
        *(uniform(n, 3) for n in (1, 0, 3)),
        dtypes=(),
    )


def test_the_graph_does_not_grow_with_the_batch():
    def functions(lengths):
        hy, _ = L.NStepBiGRU(2, 3, 2, 0.0)(None, [uniform(n, 3).astype("f") for n in lengths])
        seen, pending = set(), [hy.creator]
        while pending:
            seen.add(function := pending.pop())
            pending += {node.creator for node in function.inputs} - seen - {None}
        return len(seen)

    assert functions([1, 2]) == functions(numpy.random.randint(1, 20, 100))


@pytest.mark.parametrize(("layers", "train"), [(1, True), (2, False), (2, True)])
def test_dropout_acts_between_layers_in_training(layers, train):
    link, ws, bs = double_link("gru", 1, layers, dropout=0.5)
    xs = [uniform(4, 3)]
    with kusari.using_config("train", train):
        hy, _ = link(None, xs)
    plain, _ = reference("gru", 1, [numpy.zeros(hy.shape)], ws, bs, xs)
    assert_close(hy[0], plain[0])
    assert numpy.allclose(hy.array, plain) != (train and layers == 2)


def test_a_copy_uses_its_own_parameters():
    link = L.NStepLSTM(1, 3, 2, 0.0)
    twin = link.copy()
    assert twin.ws[0][0] is twin[0].w0 is not link[0].w0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xs": [uniform(1, 3), uniform(2, 3)]}, "never rise"),
        ({"xs": [uniform(2, 4)]}, r"ws\[0\]\[0\] \(2, 4\)"),
        ({"xs": [uniform(3, 3)]}, "3 sequences"),
        ({"xs": [uniform(2, 3).astype("f")]}, "one floating-point dtype"),
        ({"xs": []}, "at least one array"),
        ({"states": [uniform(2, 2, 2)]}, r"states \(1,"),
        ({"bs": [[uniform(2)]]}, "1 lists of 6 arrays as bs"),
    ],
)
def test_bad_input(change, message):
    ws, bs = weights("gru", 1, 1)
    good = {"states": [uniform(1, 2, 2)], "ws": ws, "bs": bs, "xs": [uniform(2, 3)]}
    with pytest.raises(InvalidType, match=f"n_step_gru: .*{message}"):
        n_step("gru", 1, 1, **good | change)
