import numpy
import pytest
from support import assert_close, check, uniform

import kusari
from kusari import functions as F
from kusari.errors import InvalidType

# Each function takes these arguments as its namesake in NumPy does.
CASES = [
    ("reshape", (2, 3), [(3, -1)]),
    ("transpose", (2, 3, 4), []),
    ("transpose", (2, 3, 4), [(-1, 0, 1)]),
    ("broadcast_to", (3, 1), [(2, 3, 4)]),
    ("expand_dims", (2, 3), [-1]),
    ("expand_dims", (), [0]),
    ("squeeze", (1, 3, 1), []),
    ("squeeze", (1, 3, 1), [-1]),
    ("swapaxes", (2, 3, 4), [-1, 0]),
    ("moveaxis", (2, 3, 4), [0, -1]),
    ("moveaxis", (2, 3, 4, 5), [(3, 0), (1, 2)]),
    ("rollaxis", (2, 3, 4), [2]),
    ("rollaxis", (2, 3, 4), [0, 3]),
    ("rollaxis", (2, 3, 4), [0, -1]),
    ("flip", (2, 3, 4), [-2]),
    ("fliplr", (2, 3), []),
    ("flipud", (3,), []),
    ("tile", (2, 3), [2]),
    ("tile", (2,), [(2, 1, 3)]),
    ("tile", (2, 3), [(0, 2)]),
    ("tile", (), [()]),
    ("repeat", (2, 3), [2]),
    ("repeat", (), [3]),
    ("repeat", (2, 3), [3, 0]),
    ("repeat", (2, 3), [(2, 0, 1), -1]),
]


@pytest.mark.parametrize(("name", "shape", "arguments"), CASES)
def test_as_in_numpy(backend, name, shape, arguments):
    ours, theirs = getattr(F, name), getattr(numpy, name)
    check(backend, lambda x: ours(x, *arguments), lambda x: theirs(x, *arguments), uniform(*shape))


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("reshape", [(4, -1)], InvalidType),
        ("reshape", [(-1, -1)], InvalidType),
        ("reshape", [(1.5, 4)], TypeError),
        ("transpose", [(0, 0)], InvalidType),
        ("broadcast_to", [(3,)], InvalidType),
        ("expand_dims", [3], InvalidType),
        ("squeeze", [0], ValueError),
        ("swapaxes", [0, 2], InvalidType),
        ("moveaxis", [(0, 1), (0, -2)], ValueError),
        ("moveaxis", [(0, 1), 0], ValueError),
        ("rollaxis", [0, 3], InvalidType),
        ("flip", ["a"], TypeError),
        ("tile", [-1], ValueError),
        ("repeat", [(1, 2), 1], ValueError),
        ("repeat", [1.5], TypeError),
        ("separate", [2], InvalidType),
        ("split_axis", [2, 1], InvalidType),
        ("split_axis", [[2, 1], 1], ValueError),
        ("pad", [-1, "constant"], ValueError),
        ("pad", [1.5, "constant"], TypeError),
        ("pad", [(1, 2, 3), "constant"], ValueError),
        ("pad", [1, "mirror"], ValueError),
    ],
)
def test_errors_name_the_function(name, arguments, error):
    with pytest.raises(error, match="(?i)" + name.replace("_", "_?")):
        getattr(F, name)(uniform(2, 3), *arguments)


def test_flatten_identity_and_broadcast(backend):
    check(backend, F.flatten, numpy.ravel, uniform(2, 3))
    check(backend, F.identity, lambda x: x, uniform(2))
    check(backend, F.identity, lambda *xs: xs, uniform(2), uniform(3, 1))
    check(backend, F.broadcast, numpy.broadcast_arrays, uniform(2), uniform(3, 1))


def test_tiles_can_be_written_to():
    x = numpy.zeros(1)
    for y in (F.tile(x, 1), F.tile(x, 3), F.repeat(x, 3)):
        y.array[0] = 1
        assert y.array.sum() == 1 and x[0] == 0


def test_cast(backend):
    x = kusari.Variable(backend.get_array(numpy.array([1.5, -2.5], "f")))
    (gx,) = kusari.grad([F.sum(F.cast(x, "d") ** 2)], [x])
    assert gx.dtype == "f"
    assert_close(gx, [3, -5])
    assert kusari.grad([F.sum(F.cast(F.cast(x, "i"), "f"))], [x]) == [None]
    same = F.cast(x, "f")
    assert same.array is x.array
    assert_close(kusari.grad([F.sum(same + x)], [same])[0], [1, 1])


def test_copy_sends_the_gradient_back(backend):
    def round_trip(x):
        there = F.copy(x * x, "@numpy")
        assert there.device is kusari.get_device("@numpy")
        back = F.copy(there * there + there, backend.device)
        assert back.device is backend.device
        return back * x

    check(backend, round_trip, lambda x: x**5 + x**3, uniform(2, 3))


@pytest.mark.parametrize("shape", [(), (2,), (2, 3), (2, 3, 4)])
@pytest.mark.parametrize("name", ["stack", "hstack", "vstack", "dstack"])
def test_stacks(backend, name, shape):
    ours, theirs = getattr(F, name), getattr(numpy, name)
    check(backend, lambda *xs: ours(xs), lambda *xs: theirs(xs), uniform(*shape), uniform(*shape))


@pytest.mark.parametrize("join", [F.concat, F.stack, F.hstack, F.vstack, F.dstack])
def test_joins_refuse_what_does_not_fit(join):
    x = uniform(2, 3)
    for xs in ([], [x, x.T], [x, x[0]], [x, x.astype("f")]):
        with pytest.raises(InvalidType):
            join(xs)


def test_concat_and_stack_on_the_last_axis(backend):
    def both(module, concat):
        return lambda a, b: (concat((a, b, a), -1), module.stack((a, a), -1))

    check(backend, both(F, F.concat), both(numpy, numpy.concat), uniform(2, 3), uniform(2, 1))


@pytest.mark.parametrize("cuts", [2, [1, 1, 3], [-1], [9], numpy.array([2])])
def test_split_axis(backend, cuts):
    x = uniform(2, 4)
    check(backend, lambda x: F.split_axis(x, cuts, 1), lambda x: numpy.split(x, cuts, 1), x)


def test_unused_pieces_have_zero_gradient(backend):
    def some(x):
        return F.separate(x, -1)[1], F.split_axis(x, 2, 0)[0], F.identity(x, x)[1]

    check(backend, some, lambda x: (x[:, 1], x[:1], x), uniform(2, 3))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("constant", {}),
        ("constant", {"constant_values": ((1, 2), (3, 4))}),
        ("edge", {}),
        ("wrap", {}),
        ("reflect", {}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {}),
        ("symmetric", {"reflect_type": "odd"}),
        ("linear_ramp", {"end_values": (1, -2)}),
        ("maximum", {}),
        ("minimum", {"stat_length": 2}),
        ("mean", {"stat_length": (1, 9)}),
        ("median", {}),
    ],
)
def test_pad(backend, mode, options):
    def padded(module):
        return lambda x: module.pad(x, ((1, 0), (2, 9)), mode, **options)

    check(backend, padded(F), padded(numpy), uniform(3, 4))


def test_pad_refuses_foreign_options_and_empty_edges():
    with pytest.raises(ValueError, match="takes no constant_values"):
        F.pad(uniform(2), 1, "edge", constant_values=1)
    with pytest.raises(InvalidType, match="elements on axis 0"):
        F.pad(uniform(0), 1, "wrap")
    assert_close(F.pad(uniform(0), 1, "constant"), [0, 0])


def test_cast_differentiates_twice(backend):
    x = kusari.Variable(backend.get_array(numpy.array([1, 2], "f")))
    (gx,) = kusari.grad([F.sum(F.cast(x, "d") ** 3)], [x], enable_double_backprop=True)
    (ggx,) = kusari.grad([F.sum(gx)], [x])
    assert ggx.dtype == "f"
    assert_close(ggx, [6.0, 12.0])
