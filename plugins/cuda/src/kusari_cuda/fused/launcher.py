"""What the kernels' Python halves need from a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from kusari.extend import Array, Shape
from kusari_cuda.fused import layout
from kusari_cuda.fused.index_report import IndexReport

FLOAT32 = numpy.dtype(numpy.float32)
THREADS = 256
Function = Callable[[Shape, Shape, tuple[Any, ...]], None]


def accumulator(dtype: numpy.dtype[Any]) -> numpy.dtype[Any]:
    """The dtype that the CUDA sources call ``A``."""
    return FLOAT32 if dtype.itemsize == 2 else dtype


class Matrices(NamedTuple):
    """An operand of a product: row-major matrices, with their distances in elements."""

    transposed: bool
    row_step: int
    batch_step: int


class Gemm(NamedTuple):
    """``batch`` products of (m, k) by (k, n) matrices, into dense ones that lie ``step`` apart."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrices
    b: Matrices
    step: int = 0
    accumulates: bool = False


class Launcher:
    """Memory and launches. CuPy supplies the abstract methods; so does the tests' emulator."""

    xp: Any
    index_report: IndexReport

    def __init__(self) -> None:
        self._functions: dict[tuple[str, int], Function] = {}

    def empty(self, shape: Shape, dtype: Any, strides: Shape | None = None) -> Array:
        """A new array with dense strides; C order by default."""
        raise NotImplementedError

    def allocate(self, size: int) -> Any:
        """So many bytes that only kernels will see, which come cheaper than an array."""
        raise NotImplementedError

    def address(self, array: Array) -> int:
        """Where an array's first element lies."""
        raise NotImplementedError

    def compile(self, module: str, name: str, bits: int) -> Function:
        """A kernel as a function of the grid, the block and the arguments."""
        raise NotImplementedError

    def next_seed(self) -> int:
        """A new non-negative 63-bit key for a random kernel."""
        raise NotImplementedError

    def gemm(self, gemm: Gemm, c: Array, a: Array, b: Array, scale: float, tf32: bool) -> None:
        """Store ``scale`` times the products in the memory of ``c``, or add them to it."""
        raise NotImplementedError

    def function(self, name: str, itemsize: int) -> Function:
        """The kernel ``'module.name'`` for floats of ``itemsize`` bytes."""
        function = self._functions.get((name, itemsize))
        if function is None:
            module, kernel = name.split(".")
            function = self._functions[name, itemsize] = self.compile(module, kernel, 8 * itemsize)
        return function

    def flat(self, name: str, itemsize: int, threads: int, *args: Any) -> None:
        """Launch at least so many threads in one dimension."""
        if threads:
            self.function(name, itemsize)((-(-threads // THREADS),), (THREADS,), args)

    def pairs(self, count: int, itemsize: int) -> Any:
        """Memory for so many pairs of the ``A`` that goes with floats of ``itemsize`` bytes."""
        return self.allocate(count * (16 if itemsize == 8 else 8))

    def copy(self, x: Array, strides: Shape) -> Array:
        """A copy with these dense strides."""
        y = self.empty(x.shape, x.dtype, strides)
        if x.size:
            plan = layout.walk(x.shape, x.strides, strides, x.itemsize, self.address(x) % 16)
            if plan is None:
                y[...] = x
            else:
                self.flat("copy.strided_copy", 4, plan[1], y, x, *plan)
        return y

    def fits(self, x: Array, strides: Shape) -> bool:
        """Whether ``x`` is aligned and laid out by these strides."""
        own = x.strides
        laid_out = own == strides or layout.equivalent(x.shape, own, strides)
        return laid_out and not self.address(x) % 16

    def conform(self, x: Array, strides: Shape) -> Array:
        """``x``, copied unless it :meth:`fits`."""
        return x if self.fits(x, strides) else self.copy(x, strides)

    def packed(self, x: Array, axis: int = -1) -> Array:
        """``x`` aligned and in C order, but for ``axis``, which is innermost."""
        strides = layout.innermost(x.shape, axis, x.itemsize)
        return x if self.fits(x, strides) else self.copy(x, strides)

    def with_aligned_rows(self, x: Array) -> Array:
        """``x``, copied into C order unless each of its rows is dense, aligned and its own."""
        *outer, inner = x.strides
        aligned = math.gcd(16, self.address(x), *outer) == 16
        if aligned and inner == x.itemsize and min(outer) > 0:
            return x
        return self.copy(x, layout.innermost(x.shape, -1, x.itemsize))

    def empty_packed(self, shape: Shape, dtype: Any, axis: int) -> Array:
        """A new array that is laid out as :meth:`packed` would have it."""
        return self.empty(shape, dtype, layout.innermost(shape, axis, dtype.itemsize))
