import numpy
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import check, uniform

from kusari import functions as F
from kusari.errors import InvalidType


def test_im2col(backend):
    def reference(x):
        padded = numpy.pad(x, [(0, 0), (0, 0), (1, 1), (0, 1)])
        patches = sliding_window_view(padded, (3, 2), (2, 3))[:, :, :, ::2, ::2]
        return patches.transpose(0, 1, 4, 5, 2, 3).reshape(2, 12, 4, 3)

    check(
        backend,
        lambda x: F.im2col(x, 2, (1, 2), (1, 0), True, (2, 1)),
        reference,
        uniform(2, 3, 4, 5),
    )


def test_depth2space_and_back(backend):
    def reference(x):
        y = numpy.empty((2, 3, 4, 6))
        for i, j, c in numpy.ndindex(2, 2, 3):
            y[:, c, i::2, j::2] = x[:, (i * 2 + j) * 3 + c]
        return y

    x = uniform(2, 12, 2, 3)
    check(backend, lambda x: F.depth2space(x, 2), reference, x)
    check(backend, lambda y: F.space2depth(y, 2), lambda _: x, reference(x))


@pytest.mark.parametrize(
    ("ksize", "dilate", "offsets"),
    [
        (3, 1, [(1, 1), (1, 0), (1, -1), (0, 1), (-1, -1), (0, -1), (-1, 1), (-1, 0), (0, 0)]),
        ((1, 3), 2, [(0, 2), (0, 2), (0, -2), (0, -2), (0, 0), (0, 0), (0, 0)]),
        ((3, 1), 5, [(5, 0), (-5, 0), (0, 0)]),
    ],
)
def test_shift(backend, ksize, dilate, offsets):
    def reference(x):
        x = numpy.pad(x, [(0, 0), (0, 0), (5, 5), (5, 5)])
        return numpy.stack(
            [x[:, c, 5 + i : 8 + i, 5 + j : 9 + j] for c, (i, j) in enumerate(offsets)], 1
        )

    check(backend, lambda x: F.shift(x, ksize, dilate), reference, uniform(2, len(offsets), 3, 4))


def test_bad_arguments_are_named():
    x = uniform(1, 6, 3, 4)
    with pytest.raises(InvalidType, match=r"depth2space.*2 \* 2 divides"):
        F.depth2space(x, 2)
    with pytest.raises(InvalidType, match=r"space2depth.*2 divides"):
        F.space2depth(x, 2)
    with pytest.raises(ValueError, match=r"space2depth.*at least 1"):
        F.space2depth(x, 0)
    with pytest.raises(ValueError, match="odd ksize"):
        F.shift(x, 2)
    with pytest.raises(InvalidType, match="a channel for each offset"):
        F.shift(x, 3)
