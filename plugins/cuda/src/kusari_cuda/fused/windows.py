"""im2col, col2im and pooling, over up to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from kusari.extend import Array, Cache, KernelTable, Shape, Window, is_float
from kusari_cuda.declining import Unsupported, declining
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import Launcher

_TAP = numpy.dtype(numpy.uint16)


@layout.cached
def _geometry(shape: Shape, window: Window, itemsize: int, over_input: bool) -> tuple[int, Any]:
    """The thread count and the ``Geometry`` of a launch over an image's pixels or its outputs."""
    (batch, channels), size = shape[:2], shape[2:]
    output, lanes = window.output_size(size), layout.lanes(channels, itemsize)
    threads = batch * math.prod(size if over_input else output) * channels // lanes
    if len(size) > 3:
        raise Unsupported("more than three spatial axes")
    if (
        max(threads, *window.padded_size(size), *window.stride) >= 2**31
        or math.prod(window.ksize) >= 2**16
    ):
        raise Unsupported("too large for 32-bit indices")
    fields, missing = [threads, channels, lanes], 3 - len(size)
    for values in (size, output, window.ksize, window.stride, window.pad_before, window.dilate):
        fields += [1] * missing + list(values)
    fields[15 : 15 + missing] = [0] * missing  # no padding on the added axes
    return threads, layout.struct(fields)


def register(table: KernelTable, gpu: Launcher) -> None:
    """Add the kernels to ``table``."""

    def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
        table.kernel(declining(function))
        return function

    def outward(
        name: str, x: Array, window: Window, results: tuple[Array, ...], *args: Any
    ) -> None:
        threads, geometry = _geometry(x.shape, window, x.itemsize, False)
        gpu.flat(name, x.dtype, threads, geometry, *results, gpu.packed(x, 1), *args)

    def inward(name: str, shape: Shape, window: Window, source: Array, *args: Any) -> Array:
        threads, geometry = _geometry(shape, window, source.itemsize, True)
        x = gpu.empty_packed(shape, source.dtype, 1)
        gpu.flat(name, x.dtype, threads, geometry, x, source, *args)
        return x

    def pooled(x: Array, window: Window, dtype: Any) -> Array:
        return gpu.empty_packed((*x.shape[:2], *window.output_size(x.shape[2:])), dtype, 1)

    @kernel
    def im2col(x: Array, window: Window, fill: float) -> Any:
        if not is_float(x.dtype):
            return NotImplemented
        shape = (x.shape[0], *window.output_size(x.shape[2:]), *window.ksize, x.shape[1])
        col = gpu.empty(shape, x.dtype)
        outward("windows.im2col", x, window, (col,), float(fill))
        return col

    @kernel
    def col2im(col: Array, shape: Shape, window: Window) -> Any:
        if not is_float(col.dtype):
            return NotImplemented
        return inward("windows.col2im", shape, window, gpu.packed(col))

    @kernel
    def max_pool(x: Array, window: Window) -> tuple[Array, Cache]:
        results = pooled(x, window, x.dtype), pooled(x, window, _TAP)
        outward("windows.max_pool", x, window, results)
        return results

    @kernel
    def max_pool_grad(x: Array, gy: Array, window: Window, cache: Cache) -> Array:
        winners = max_pool(x, window)[1] if cache is None else cache
        return inward("windows.max_pool_grad", x.shape, window, gpu.packed(gy, 1), winners)

    @kernel
    def average_pool(x: Array, window: Window) -> Array:
        y = pooled(x, window, x.dtype)
        outward("windows.average_pool", x, window, (y,))
        return y

    @kernel
    def average_pool_grad(gy: Array, shape: Shape, window: Window) -> Array:
        return inward("windows.average_pool_grad", shape, window, gpu.packed(gy, 1))
