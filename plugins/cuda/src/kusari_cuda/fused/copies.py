"""Copies and joins. CuPy's move an element at a time, and launch once for each strided part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.extend import Array, KernelTable, Shape
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import THREADS, Launcher

_MAX_PARTS = 32  # as in copy.cu


def register(table: KernelTable, gpu: Launcher) -> None:
    """Add the kernels to ``table``."""

    @table.kernel
    def copy(x: Array) -> Array:
        return gpu.copy(x, layout.innermost(x.shape, -1, x.itemsize))

    @table.kernel
    def full(shape: Shape, value: float, dtype: Any) -> Array:
        y = gpu.empty(shape, dtype)
        y.fill(value)  # cupy.full takes a longer way round
        return y

    @table.kernel
    def concat(xs: Sequence[Array], axis: int) -> Any:
        first, count = xs[0], len(xs)
        shape, strides, itemsize = first.shape, first.strides, first.itemsize
        if count > _MAX_PARTS or not first.size or len({(x.shape, x.strides) for x in xs}) > 1:
            return NotImplemented
        addresses, run = list(map(gpu.address, xs)), itemsize * math.prod(shape[axis:])
        dense = layout.innermost(shape, -1, itemsize)
        plan = layout.walk(shape, strides, dense, itemsize, math.gcd(16, run, *addresses))
        if plan is None:
            return NotImplemented
        y = gpu.empty((*shape[:axis], count * shape[axis], *shape[axis + 1 :]), first.dtype)
        parts = layout.struct(addresses + [0] * (_MAX_PARTS - count))
        args = y, parts, run * plan[1] // first.nbytes, *plan
        gpu.function("copy.interleave", 4)((-(-plan[1] // THREADS), count), (THREADS,), args)
        return y
