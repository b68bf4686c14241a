"""Softmax, cross entropy and layer normalization: reductions along rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.extend import Array, Cache, KernelTable, Shape, accumulator_dtype
from kusari_cuda.fused import columns, layout
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.fused.lookup import label_arguments

_ROWS_PER_BLOCK = 4


@layout.cached
def _geometry(rows: int, length: int, itemsize: int) -> tuple[Shape, Shape, Any]:
    lanes = layout.lanes(length, itemsize)
    matrix, packs = layout.struct([rows, length, lanes]), length // lanes
    if packs <= 512:
        return (-(-rows // _ROWS_PER_BLOCK),), (32, _ROWS_PER_BLOCK), matrix
    return (rows,), (256 if packs <= 4096 else 512,), matrix


def launch(gpu: Launcher, name: str, like: Array, length: int, *args: Any) -> None:
    """Run a kernel over the rows, of ``length`` elements each, that make up ``like``."""
    if like.size:
        grid, block, matrix = _geometry(like.size // length, length, like.itemsize)
        gpu.function(name, like.dtype)(grid, block, (matrix, *args))


def register(table: KernelTable, gpu: Launcher) -> None:
    """Add the kernels to ``table``."""

    def along_axis(name: str) -> Callable[..., Array]:
        def kernel(*args: Any) -> Array:
            *inputs, axis = args
            like = inputs[0]
            y = gpu.empty_packed(like.shape, like.dtype, axis)
            launch(gpu, name, y, like.shape[axis], y, *[gpu.packed(x, axis) for x in inputs])
            return y

        return kernel

    for name in ("softmax", "softmax_grad", "log_softmax", "log_softmax_grad"):
        table[name] = along_axis(f"rows.{name}")

    def row_pairs(x: Array) -> Cache:
        return gpu.pairs(x.shape[0], x.itemsize)

    @table.kernel
    def cross_entropy(x: Array, t: Array, ignore: int | None) -> Any:
        if not x.shape[1]:
            return NotImplemented
        saved, labels = row_pairs(x), label_arguments(gpu, t, ignore)
        loss = gpu.empty(t.shape, accumulator_dtype(x.dtype))
        launch(gpu, "rows.cross_entropy", x, x.shape[1], loss, saved, gpu.packed(x), *labels)
        return loss, saved

    @table.kernel
    def cross_entropy_grad(
        x: Array, t: Array, gy: Array, ignore: int | None, cache: Cache
    ) -> Array:
        gx, labels = gpu.empty(x.shape, x.dtype), label_arguments(gpu, t, ignore)
        args = gx, cache, gpu.packed(x), *labels, gy, gy.strides[0] // gy.itemsize
        launch(gpu, "rows.cross_entropy_grad", x, x.shape[1], *args)
        return gx

    @table.kernel
    def layer_norm(x: Array, gamma: Array, beta: Array, eps: float) -> tuple[Array, Cache]:
        y, saved = gpu.empty(x.shape, x.dtype), row_pairs(x)
        args = y, saved, gpu.packed(x), gpu.packed(gamma), gpu.packed(beta), float(eps)
        launch(gpu, "rows.layer_norm", x, x.shape[1], *args)
        return y, saved

    @table.kernel
    def layer_norm_grad(x: Array, gamma: Array, gy: Array, eps: float, cache: Cache) -> Any:
        if not x.size:
            return NotImplemented
        x, gy, gx = gpu.packed(x), gpu.packed(gy), gpu.empty(x.shape, x.dtype)
        if cache is None:
            cache = row_pairs(x)
            launch(gpu, "rows.layer_norm", x, x.shape[1], None, cache, x, None, None, float(eps))
        launch(gpu, "rows.layer_norm_grad", x, x.shape[1], gx, cache, x, gpu.packed(gamma), gy)
        ggamma, gbeta = gpu.empty(gamma.shape, x.dtype), gpu.empty(gamma.shape, x.dtype)
        columns.sum_down(gpu, "columns.layer_norm_sums", x.shape[1], x, gy, cache, ggamma, gbeta)
        return gx, ggamma, gbeta
