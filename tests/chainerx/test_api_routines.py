"""Each routine against NumPy or a formula, and its first two derivatives against differences."""

import io
import math
import operator
import re
from pathlib import Path

import numpy
import pytest
from chainerx_api_support import chx, device  # noqa: F401
from numpy import testing

import kusari.functions as F
from kusari import Variable, gradient_check

_random = numpy.random.RandomState(0)


def floats(*shape, low=-1.0, high=1.0):
    return _random.uniform(low, high, shape)


def positive(*shape):
    return floats(*shape, low=1.2, high=2.0)


def ints(*shape, low=-9, high=9):
    return _random.randint(low, high, shape).astype("i")


def sigmoid(x):
    return 1 / (1 + numpy.exp(-x))


def softmax(x, axis):
    return numpy.exp(x) / numpy.exp(x).sum(axis, keepdims=True)


def symmetric(a):
    return a @ a.swapaxes(-1, -2) + 1


def windows(x, size, pad, value):
    padded = numpy.pad(x, ((0, 0), (0, 0), (pad, pad)), constant_values=value)
    return numpy.lib.stride_tricks.sliding_window_view(padded, size, 2)


def normalized(x, gamma, beta, mean, var):
    return gamma * (x - mean) / numpy.sqrt(var + 2e-5) + beta


A, B, ROW, CUBE, SQUARE = floats(2, 3), floats(2, 3), floats(3), floats(2, 4, 2), floats(3, 3)
LABELS, ODD = numpy.int32([2, 0]), numpy.float64([0, -2, math.inf, math.nan])
TALL, SIGNAL = floats(4, 3), floats(2, 3, 5)
SIGNS = ints(3, 9, low=-1, high=2), ints(9, low=-1, high=2)


def each_of(names, *arrays):
    return [(f"xp.{name}({', '.join('ab'[: len(arrays)])})", *arrays) for name in names.split()]


#: A call, written for either module, and its operands.
LIKE_NUMPY = [
    *each_of("negative absolute fabs square exp exp2 expm1 log1p sign floor ceil", A),
    *each_of("sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh", A),
    *each_of("copy ravel transpose flip fliplr flipud", A),
    *each_of("sqrt log log2 log10 arccosh reciprocal", positive(3)),
    *each_of("isnan isinf isfinite logical_not any all", ODD),
    *each_of("add subtract multiply divide arctan2 maximum minimum mod remainder fmod dot", A, ROW),
    *each_of("equal not_equal less less_equal greater greater_equal", *SIGNS),
    *each_of("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", *SIGNS),
    ("xp.left_shift(a, b), xp.right_shift(a, b), ~a, a % (b - 9), a // 4", ints(5), ints(5, low=0)),
    ("xp.power(a, b), a ** 2, 2 ** b, 1 / a, 1 - a, abs(b), +a, a % 0.7", positive(3), ROW),
    ("xp.arcsinh(a * 1e200), xp.clip(a, -0.3, 0.4), a.clip(None, 0)", A),
    *(
        (f"xp.{name}(a), xp.{name}(a, 1), a.{method}((0, -1), keepdims=True)", CUBE)
        for name, method in (("sum",) * 2, ("mean",) * 2, ("var",) * 2, ("amax", "max"))
    ),
    ("xp.amin(a, 0), a.std(1, ddof=1), a.prod((0, 2)), a.cumsum(), xp.cumsum(a, 1)", CUBE),
    ("xp.argmax(a), xp.argmin(a, 1), a.argmax(-1), xp.count_nonzero(a > 0, 0), a.all(1)", CUBE),
    ("numpy.sum(a, 0), numpy.mean(a), numpy.std(a), numpy.max(a), numpy.reshape(a, -1)", CUBE),
    ("xp.nansum(a)", ODD[[0, 1, 3]].astype("f")),
    ("xp.reshape(a, (-1, 4)), a.reshape(4, 4), a.flatten(), a.T, a.transpose(1, 0, 2)", CUBE),
    ("xp.swapaxes(a, 0, 1), xp.moveaxis(a, 0, -1), xp.rollaxis(a, 2), xp.flip(a, (0, 1))", CUBE),
    ("xp.squeeze(xp.expand_dims(a, 1)), xp.broadcast_to(a, (2, 2, 3)), a.view()", A),
    ("xp.atleast_1d(a[0]), xp.atleast_2d(a), xp.atleast_3d(a), xp.atleast_3d(b)", ROW, A),
    ("xp.repeat(a, 2), xp.repeat(a, [2, 0, 1], 1), xp.tile(a, 2)", A),
    ("xp.concatenate([a, b], 1), xp.concatenate([a, b], None), xp.stack([a, b], -1)", A, B),
    ("xp.hstack([a, b]), xp.vstack([a, c]), xp.dstack([a, b]), xp.hstack([c, c])", A, B, ROW),
    ("*xp.split(a, 2, 1), *xp.split(a, [3, 1], 1), *xp.hsplit(a, [1])", CUBE),
    ("*xp.vsplit(a, 2), *xp.dsplit(a, 2)", CUBE),
    ("*xp.meshgrid(a, a[:2]), *xp.meshgrid(a, a[:2], a, indexing='ij')", ROW),
    ("xp.tril(a), xp.triu(a, 1), xp.triu(b), xp.diag(a, 1), xp.diag(b, -1)", A, ROW),
    ("xp.diagflat(a, 1), a.diagonal()", A),
    ("xp.take(a, t, 1), a.take([[7]], 1, mode='wrap'), a.take([-9, 9], mode='clip')", A, LABELS),
    ("a[1], a[:, t], a[a > 0], a[[1, 1], ::-1], a[None, ..., t[0]]", A, LABELS),
    ("xp.where(a > 0, a, b), xp.where(a > 0, 2.0, b), *xp.nonzero(a > 0)", A, ROW),
    (
        "xp.dot(a, b), a @ b, xp.matmul(a[0], b), xp.dot(a[0, 0], b), xp.outer(a, a)",
        A.T,
        CUBE.mT,
    ),
    ("xp.array(a), xp.asarray([a[0], a[1]]), xp.asanyarray(a), xp.ascontiguousarray(a.T)", A),
    ("xp.zeros_like(a), xp.ones_like(a, 'i'), xp.full_like(a, 3), xp.empty_like(a)[:0]", A),
    ("xp.linalg.inv(a), xp.linalg.det(a), xp.linalg.solve(a, b)", SQUARE + 2 * numpy.eye(3), ROW),
    ("xp.linalg.solve(a, b)", SQUARE + 2 * numpy.eye(3), floats(2, 3, 2)),
    ("xp.linalg.cholesky(symmetric(a)), xp.linalg.eigvalsh(a, 'U')", SQUARE),
    ("xp.linalg.eigh(a)[0], abs(xp.linalg.eigh(a)[1])", floats(2, 3, 3)),
    *(("*map(abs, xp.linalg.svd(a, False)), *xp.linalg.qr(a)", a) for a in (TALL, A)),
    *(("xp.linalg.pinv(a), xp.linalg.pinv(a, rcond=0.7)", a) for a in (TALL, A)),
    ("xp.linalg.pinv(a)", numpy.eye(3)),
]

#: A call, what it means in NumPy, and its operands.
BY_FORMULA = [
    ("xp.relu(a), xp.sigmoid(a)", "a.clip(0), sigmoid(a)", A),
    ("xp.leaky_relu(a), xp.clipped_relu(a, 0.5)", "xp.maximum(a, a / 5), a.clip(0, 0.5)", A),
    ("xp.elu(a), xp.softplus(a)", "xp.maximum(a, xp.expm1(-abs(a))), xp.logaddexp(a, 0)", A),
    ("xp.crelu(a), xp.erf(a)", "xp.hstack([a, -a]).clip(0), xp.vectorize(math.erf)(a)", A),
    ("xp.softmax(a), xp.softmax(a, (0, 2))", "softmax(a, 1), softmax(a, (0, 2))", CUBE),
    ("xp.log_softmax(a), xp.logsumexp(a, 0)", "xp.log(softmax(a, 1)), xp.logaddexp(*a)", A),
    ("xp.absolute_error(a, b), xp.squared_error(a, b)", "abs(a - b), (a - b) ** 2", A, ROW),
    ("xp.huber_loss(a, b, 9), xp.huber_loss(a, b + 9, 1)", "(a - b) ** 2 / 2, b + 8.5 - a", A, B),
    ("xp.gaussian_kl_divergence(a, b)", "(a * a + xp.exp(b) - b - 1) / 2", A, B),
    ("xp.softmax_cross_entropy(a, t)", "-xp.log(softmax(a, 1)[[0, 1], t])", A, LABELS),
    ("xp.sigmoid_cross_entropy(a, t // 2)", "xp.logaddexp(0, a * (1 - t))", ROW[:2], LABELS),
    ("xp.hinge(a, t, 2)", "(1 + a - 2 * a * xp.eye(3)[t]) ** 2", A, LABELS),
    ("xp.accuracy(a, t)", "(a.argmax(1) == t).mean()", A, LABELS),
    ("xp.linear(a, b, c)", "a @ b.T + c", A, SQUARE, ROW),
    ("xp.conv(a, b), xp.conv_transpose(a, b)", "a @ b.T, a @ b", A, SQUARE),
    ("xp.linear(a, b)", "a @ b.T", ints(2, 3), ints(4, 3)),
    (
        "xp.conv(a, b, pad=1)",
        "xp.einsum('ncij,ocj->noi', windows(a, 2, 1, 0), b)",
        SIGNAL,
        floats(4, 3, 2),
    ),
    (
        "xp.conv_transpose(a, b)",
        "xp.einsum('ncij,coj->noi', windows(a, 2, 1, 0), b[..., ::-1])",
        SIGNAL,
        floats(3, 4, 2),
    ),
    ("xp.max_pool(a, 2)", "windows(a, 2, 0, 0)[:, :, ::2].max(3)", SIGNAL),
    (
        "xp.average_pool(a, 3, 1, 1), xp.average_pool(a, 3, 1, 1, 'zero')",
        "xp.nanmean(windows(a, 3, 1, xp.nan), 3), windows(a, 3, 1, 0).mean(3)",
        SIGNAL,
    ),
    (
        "xp.batch_norm(a, b, c, xp.zeros_like(b), xp.ones_like(b))",
        "normalized(a, b, c, a.mean(0), a.var(0))",
        *(TALL, ROW, floats(3)),
    ),
    ("xp.fixed_batch_norm(a, b, b, b, c)", "normalized(a, b, b, b, c)", TALL, ROW, positive(3)),
    ("xp.lstm(a, b)", "F.lstm(a, b)", A, floats(2, 12)),
    ("xp.slstm(a, -a, b, -b)", "F.slstm(a, -a, b, -b)", A, floats(2, 12)),
    ("xp.tree_lstm(a, b)", "F.tree_lstm(a, b)", A, floats(2, 12)),
    *(
        (
            f"xp.n_step_{both}{cell}(1, {arguments})",
            f"F.n_step_{both}{cell}(1, 0, {arguments})",
            *(floats(count, 2, 3), SQUARE, ROW),
        )
        for cell, states, gates in (("lstm", "a, -a", 8), ("gru", "a", 6), ("rnn", "a", 2))
        for both, count in (("", 1), ("bi", 2))
        for arguments in [
            f"{states}, [[b] * {gates}] * {count}, [[c] * {gates}] * {count}, [b[:2], b[2:]]"
        ]
    ),
]
CASES = [(call, call, *arrays) for call, *arrays in LIKE_NUMPY] + BY_FORMULA

#: A call, and the dtype of its result.
CREATED = [
    *((f"xp.{name}((2, 3))", "f") for name in ("zeros", "ones")),
    ("xp.empty((2, 0), 'b')", "b"),
    *((f"xp.full(2, {value})", dtype) for value, dtype in ((True, "?"), (3, "i"), (0.5, "f"))),
    ("xp.full((2, 2), [1, 2])", "l"),
    ("xp.arange(4)", "i"),
    ("xp.arange(1, 0, -0.25)", "f"),
    ("xp.linspace(0, 1, 4, endpoint=False)", "f"),
    ("xp.eye(2, 4, 1)", "d"),
    ("xp.identity(2)", "f"),
    ("xp.tri(3, 2, -1)", "f"),
    ("xp.array([[1, 2]])", "l"),
    ("xp.array(numpy.arange(3, dtype='>i2'))", "h"),
    ("xp.frombuffer(b'abcd', 'B', 2, 1)", "B"),
    ("xp.fromfile(__file__, 'B', 4)", "B"),
    ("xp.fromfunction(operator.add, (2, 3), dtype='i')", "i"),
    ("xp.fromiter(range(3), 'e')", "e"),
    ("xp.fromstring('1 2', sep=' ')", "d"),
    ("xp.loadtxt(io.StringIO('1,2\\r\\n\\r\\n3,4'), delimiter=',')", "d"),
    ("xp.random.normal(1, 2, 3)", "d"),
    ("xp.random.uniform(size=(2, 1))", "d"),
    ("xp.random.randint(9, size=3, dtype='l')", "l"),
    ("xp.random.permutation(xp.arange(5))", "i"),
    ("xp.sort(xp.array([2.0, 1.0]))", "d"),
    ("xp.linalg.norm(xp.ones(4))", "f"),
]


def flat(values):
    if isinstance(values, (tuple, list)):
        return [leaf for each in values for leaf in flat(each)]
    return [values]


def evaluate(call, xp, arrays=()):
    numbers = iter("abc")
    operands = {"t" if x.shape == (2,) and x.dtype == "i" else next(numbers): x for x in arrays}
    return flat(
        eval(f"[{call}]", globals() | {"io": io, "operator": operator, "F": F, "xp": xp} | operands)
    )


def first(case):
    return case[0][:50]


@pytest.mark.parametrize("case", CASES, ids=first)
def test_values(device, case):
    call, formula, *arrays = case
    expected = evaluate(formula, numpy, arrays)
    for tracks in (False, True):
        inputs = [chx.array(x, device=device) for x in arrays]
        inputs = [x.require_grad() if tracks and x.dtype.kind == "f" else x for x in inputs]
        for y, wanted in zip(evaluate(call, chx, inputs), expected, strict=True):
            assert y.device is device and (tracks or not y.is_backprop_required())
            testing.assert_allclose(
                chx.to_numpy(y), numpy.asarray(wanted), 1e-9, 1e-12, strict=True
            )
        for x, original in zip(inputs, arrays, strict=True):
            testing.assert_array_equal(chx.to_numpy(x), original)


CONSTANT = re.compile(r"xp\.(sign|floor|ceil|is|logical_not|any|all|argmax|zeros_like|accuracy)")
SMOOTH = [case for case in CASES if case[2].dtype == "d" and not CONSTANT.match(case[0])]


@pytest.mark.parametrize("case", SMOOTH, ids=first)
def test_derivatives(device, case):
    call, _, *arrays = case

    def function(*variables):
        ys = evaluate(call, chx, [x.chx_array for x in variables])
        return tuple(Variable(y) for y in ys if y.dtype.kind == "f")

    def like(values):
        return [device.send(numpy.random.uniform(-1, 1, x.shape)) for x in values]

    xs = device.send([x.copy() for x in arrays])
    gys, ggxs = like(function(*map(Variable, xs))), like(x for x in xs if x.dtype.kind == "f")
    gradient_check.check_backward(function, xs, gys, eps=1e-6)
    if device.name == "native:0":
        gradient_check.check_double_backward(function, xs, gys, ggxs, eps=1e-6)


@pytest.mark.parametrize(("call", "dtype"), CREATED)
def test_creation(device, call, dtype):
    with chx.using_device(device):
        (y,) = evaluate(call, chx)
    numpy.random.seed(0)
    assert y.device is device and y.dtype == dtype
    testing.assert_allclose(chx.to_numpy(y), *evaluate(call, numpy), strict=False)


def test_every_documented_name_is_exercised():
    here = Path(__file__).parent
    text = " ".join(case[0] for case in CASES + CREATED)
    text += "".join(path.read_text("utf-8") for path in here.glob("test_api_*.py"))
    names = (here / "documented_names.txt").read_text("utf-8").split()
    assert len(names) == 165
    assert [name for name in names if not re.search(rf"\b(xp|chx)\.{name}\b", text)] == []


def test_batch_norm_updates_the_running_statistics(device):
    x, (gamma, mean, var) = device.send(SIGNAL), chx.ones((3, 1, 3, 1), "d", device)
    chx.batch_norm(x, gamma, gamma, mean, var, decay=0.25, axis=(0, 2))
    testing.assert_allclose(chx.to_numpy(mean).ravel(), 0.25 + 0.75 * SIGNAL.mean((0, 2)))
    testing.assert_allclose(chx.to_numpy(var).ravel(), 0.25 + 0.75 * SIGNAL.var((0, 2), ddof=1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("a + a.T", "DimensionError", r"broadcast.*\(2, 3\).*\(3, 2\)"),
        ("xp.where(a.T > 0, a, 0)", "DimensionError", "where: .*broadcast"),
        ("a.reshape(4, -1)", "DimensionError", "reshape: .*as many elements"),
        ("a.transpose(0, 0)", "DimensionError", "each axis once"),
        ("a.sum(2)", "DimensionError", "sum: .*axis 2"),
        ("a.mean((0, -2))", "DimensionError", "twice"),
        ("a[:0].max()", "DimensionError", "at least one element"),
        ("a.squeeze(0)", "DimensionError", "squeeze: .*length 1"),
        ("xp.broadcast_to(a, (3,))", "DimensionError", "broadcasts to"),
        ("xp.concatenate([a, a.T])", "DimensionError", "differ on axis 0"),
        ("xp.stack([])", "DimensionError", "at least one"),
        ("xp.split(a, 2, 1)", "DimensionError", "2 equal pieces"),
        ("a.dot(a)", "DimensionError", "dot: .*inner"),
        ("xp.zeros((2, -1))", "DimensionError", "zeros: .*not negative"),
        ("float(a)", "DimensionError", "one element"),
        ("operator.iadd(a[0], a)", "DimensionError", "shape"),
        ("operator.setitem(a, 0, a)", "DimensionError", r"broadcast to \(3,\)"),
        ("xp.conv(a[None], a.T[None])", "DimensionError", "expected"),
        ("xp.linalg.inv(a)", "DimensionError", "square"),
        ("xp.linalg.cholesky(-a @ a.T)", "linalg.LinAlgError", "cholesky: "),
        ("xp.linalg.qr(a.astype('e'))", "DtypeError", "float32 or float64"),
        ("xp.zeros(2, complex)", "DtypeError", "complex128"),
        ("xp.array(['x'])", "DtypeError", "array: "),
        ("-(a > 0)", "DtypeError", "booleans"),
        ("a & 1", "DtypeError", "integers"),
        ("operator.iadd(a.astype('i'), 0.5)", "DtypeError", "cannot store"),
        ("a.astype('i').require_grad()", "DtypeError", "floating-point"),
        ("a.take([0.5])", "DtypeError", "integer indices"),
        ("xp.lstm(a, a.astype('f'))", "DtypeError", "one dtype"),
        ("xp.maximum(a, a.to_device('native:1'))", "DeviceError", "one device"),
        ("xp.get_device('@numpy')", "BackendError", "ChainerX device"),
        ("xp.get_backend('nothing')", "BackendError", "nothing"),
        ("xp.arange(0, 1, 0)", "ChainerxError", "step"),
        ("xp.average_pool(a[None], 2, pad_mode='edge')", "ChainerxError", "pad_mode"),
        ("a[[2]]", IndexError, "out of range"),
        ("a.take([6])", IndexError, "out of range"),
        ("operator.setitem(a, [-3], 0)", IndexError, "out of range"),
        ("a[(a > 0).T]", IndexError, "mask"),
        ("xp.full(1, 256, 'B')", OverflowError, "uint8 does not hold"),
        ("xp.full(1, math.nan, 'i')", OverflowError, "int32 does not hold the number nan"),
        ("xp.copyto(a.astype('f'), a, 'safe')", "DtypeError", "float64 to float32"),
        ("a * 'x'", TypeError, None),
        ("xp.exp(Variable(a))", TypeError, "chx_array"),
        ("xp.no_such_name", AttributeError, "no_such_name"),
    ],
)
def test_bad_input(device, call, error, message):
    error = operator.attrgetter(error)(chx) if isinstance(error, str) else error
    with pytest.raises(error, match=message):
        evaluate(call, chx, [chx.array(A, device=device)])
