import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, check, uniform

from kusari import functions as F
from kusari.errors import IndexOutOfRange, InvalidType


def test_transpose_sequence(backend):
    check(
        backend,
        lambda *xs: F.transpose_sequence(xs),
        lambda *xs: [numpy.stack([x[t] for x in xs if len(x) > t]) for t in range(3)],
        *(uniform(n, 2) for n in (3, 3, 1, 0)),
    )


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 6), max_size=6), st.sampled_from([(), (2,), (1, 3)]))
def test_transposing_twice_changes_nothing(lengths, rest):
    xs = [numpy.random.randint(0, 99, (n, *rest)) for n in sorted(lengths, reverse=True)]
    for again, x in zip(F.transpose_sequence(F.transpose_sequence(xs)), xs, strict=True):
        assert_close(again, x)


def test_transpose_sequence_edges():
    assert F.transpose_sequence([uniform(0, 2)]) == ()
    with pytest.raises(InvalidType, match=r"transpose_sequence: .* never rise \(see entry 2\)"):
        F.transpose_sequence([uniform(2), uniform(1), uniform(2)])


@pytest.mark.parametrize("length", [None, 5])
def test_pad_sequence(backend, length):
    def reference(*xs):
        widths = [((0, (length or 3) - len(x)), (0, 0)) for x in xs]
        return numpy.stack(
            [numpy.pad(x, w, constant_values=-1) for x, w in zip(xs, widths, strict=True)]
        )

    xs = [uniform(n, 2) for n in (1, 3, 0, 1)]
    check(backend, lambda *xs: F.pad_sequence(xs, length, -1), reference, *xs)


@pytest.mark.parametrize("xs", [[], [uniform(3)], [uniform(1), uniform(1, 1)], [uniform()]])
def test_pad_sequence_refuses(xs):
    with pytest.raises(InvalidType, match="pad_sequence"):
        F.pad_sequence(xs, 2)


@pytest.mark.parametrize("inv", [False, True])
def test_permutate(backend, inv):
    check(
        backend,
        lambda x, order: F.permutate(x, order, -1, inv),
        lambda x, order: x[:, order.argsort() if inv else order],
        uniform(2, 4),
        numpy.array([2, 0, 3, 1], "b"),
    )


@pytest.mark.parametrize(("order", "message"), [([1, 1], "repeated"), ([0, -1], "index -1 ")])
def test_permutate_wants_each_position_once(backend, order, message):
    with pytest.raises(IndexOutOfRange, match=message):
        F.permutate(backend.get_array(uniform(2)), backend.get_array(numpy.array(order)))
        backend.device.synchronize()


@pytest.mark.parametrize("padding", [0.5, numpy.nan, numpy.inf, -1])
def test_integers_never_truncate_their_padding(padding):
    with pytest.raises(InvalidType, match=r"pad_sequence.*holds the number"):
        F.pad_sequence([numpy.arange(2, dtype="B")], 3, padding)
