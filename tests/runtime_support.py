"""For the tests of ChainerX's runtime: the host device, and random arrays of any layout."""

import os

import numpy
import pytest

import kusari
from kusari.errors import BackendUnavailable

try:
    HOST = kusari.get_device("native:0")
except BackendUnavailable as reason:
    pytest.skip(str(reason), allow_module_level=True)

DTYPES = [numpy.dtype(code) for code in "?bhilBefd"]
#: RUNTIME_TEST_EFFORT multiplies the number of random cases.
EFFORT = int(os.environ.get("RUNTIME_TEST_EFFORT", "1"))


class Draw:
    """Seeded choices of dtypes, shapes, arrays and indices."""

    def __init__(self, seed):
        self.rng = numpy.random.default_rng(seed)

    def below(self, stop):
        return int(self.rng.integers(stop))

    def one_of(self, *choices):
        return choices[self.below(len(choices))]

    def dtype(self):
        return self.one_of(*DTYPES)

    def order(self, ndim):
        return tuple(map(int, self.rng.permutation(ndim)))

    def shape(self, least_axes=0):
        """Mostly small; sometimes empty, longer than a block of the loops, or worth threads."""
        lengths = [self.one_of(1, 2, 3, 4, 5) for _ in range(max(self.below(5), least_axes))]
        if lengths and not self.below(3):
            lengths[self.below(len(lengths))] = self.one_of(0, 17, 70, 300, 300, 1100)
        return tuple(lengths)

    def narrowed(self, shape):
        """A shape that broadcasts to ``shape``."""
        if self.below(2):
            return shape
        return tuple(self.one_of(n, n, 1) for n in shape[self.below(len(shape) + 1) :])

    def values(self, shape, dtype, wild):
        if dtype.kind != "f":
            high = 2 if dtype.kind == "b" else self.one_of(4, 2**63) if wild else 4
            return self.rng.integers(0 if dtype.kind == "b" else -high, high, shape).astype(dtype)
        values = numpy.array(self.rng.integers(-24, 24, shape) / self.one_of(4, 7), dtype)
        if wild and not self.below(3):
            special = self.rng.choice([numpy.nan, numpy.inf, -numpy.inf, 1e-6], shape)
            values = numpy.where(self.rng.random(shape) < 0.1, special.astype(dtype), values)
        return values

    def array(self, shape, dtype, wild=True, writeable=False):
        """In memory of any axis order, with steps, reversals and, unless writeable, repeats."""
        plain = self.below(2)
        steps = [1 if plain else self.one_of(1, 1, 2, -1, int(writeable)) for _ in shape]
        order = self.one_of(tuple(range(len(shape))), self.order(len(shape)))
        stored = [n * abs(step) if step else 1 for n, step in zip(shape, steps, strict=True)]
        base = numpy.array(self.values([stored[axis] for axis in order], dtype, wild))
        view = base.transpose([order.index(axis) for axis in range(len(shape))])
        view = view[(*(slice(None, None, step or 1) for step in steps), ...)]
        return view if view.shape == shape else numpy.broadcast_to(view, shape)

    def index(self, shape):
        """Integers, slices, None and an ellipsis; now and then out of range or one too many."""

        def bound(length):
            return self.one_of(None, self.below(2 * length + 5) - length - 2, 2**63 - 1, -(2**63))

        entries = []
        for length in (*shape, 1)[: self.below(len(shape) + 2)]:
            step = self.one_of(None, None, 1, 2, -1, -3, 2**63 - 1, -(2**63))
            position = self.below(2 * length + 1) - length
            entries.append(self.one_of(position, *[slice(bound(length), bound(length), step)] * 2))
        for extra in (None, ..., None):
            if not self.below(3):
                entries.insert(self.below(len(entries) + 1), extra)
        return tuple(entries)
