"""Batch normalization, bias gradients and other sums down the columns of a matrix."""

from __future__ import annotations

from typing import Any

from kusari.extend import Array, Axes, Cache, KernelTable, Shape
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import THREADS, Launcher, accumulator

_SUMMING_BLOCKS = 512  # about four for each multiprocessor of a large GPU
_UPDATING_BLOCKS = 2048
_TOTALS_BLOCK = (8, THREADS // 8)


@layout.cached
def _geometry(size: int, columns: int, itemsize: int, blocks: int) -> tuple[Shape, Shape, Any]:
    rows, lanes = size // columns, layout.lanes(columns, itemsize)
    packs = columns // lanes
    across = min(32, 1 << (packs - 1).bit_length())
    down, strips = THREADS // across, -(-packs // across)
    splits = max(1, min(blocks // strips, rows // (4 * down)))
    return (strips, splits), (across, down), layout.struct([rows, columns, lanes])


def update(gpu: Launcher, name: str, columns: int, y: Array, *args: Any) -> Array:
    """Run a kernel that sets each element of ``y``, whose innermost axis has ``columns``."""
    if y.size:
        grid, block, matrix = _geometry(y.size, columns, y.itemsize, _UPDATING_BLOCKS)
        gpu.function(name, y.itemsize)(grid, block, (matrix, y, *args))
    return y


def add_bias(gpu: Launcher, y: Array, b: Array | None) -> Array:
    """Add ``b`` in place along the innermost axis of a packed ``y``."""
    return y if b is None else update(gpu, "columns.add_bias", b.size, y, gpu.packed(b))


class Sums:
    """Launches a kernel that leaves partial sums over the rows of a packed, non-empty ``x``."""

    def __init__(self, gpu: Launcher, name: str, columns: int, x: Array, *args: Any) -> None:
        self._gpu, self._itemsize = gpu, x.itemsize
        grid, block, matrix = _geometry(x.size, columns, x.itemsize, _SUMMING_BLOCKS)
        partial = gpu.empty((grid[1], 2, columns), accumulator(x.dtype))
        gpu.function(name, x.itemsize)(grid, block, (matrix, partial, x, *args))
        self._described = partial, grid[1], columns

    def finish(self, name: str, *args: Any) -> None:
        """Launch the kernel that adds them up."""
        grid = (-(-self._described[2] // _TOTALS_BLOCK[0]),)
        self._gpu.function(name, self._itemsize)(grid, _TOTALS_BLOCK, (*self._described, *args))


def sum_rows(gpu: Launcher, x: Array, shape: Shape) -> Array:
    """The sum of a packed, non-empty ``x`` over all but its innermost axes, those of ``shape``."""
    y = gpu.empty(shape, x.dtype)
    Sums(gpu, "columns.column_sums", y.size, x).finish("columns.column_totals", y, None, 0, None)
    return y


def register(table: KernelTable, gpu: Launcher) -> None:
    """Add the kernels to ``table``."""

    @table.kernel
    def sum(x: Array, axes: Axes) -> Any:
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        if x.dtype.kind != "f" or not (x.size and axes and kept):
            return NotImplemented
        strides = layout.innermost(x.shape, kept[0] if len(kept) == 1 else -1, x.itemsize)
        if (len(kept) > 1 and kept[0] < axes[-1]) or not gpu.fits(x, strides):
            return NotImplemented
        return sum_rows(gpu, x, tuple([1 if i in axes else n for i, n in enumerate(x.shape)]))

    def moments(x: Array, running: tuple[Array, Array], eps: float, decay: float) -> Array:
        channels = x.shape[1]
        saved = gpu.empty((2, channels), accumulator(x.dtype))
        wide = int(running[0] is not None and running[0].dtype != x.dtype)
        args = saved, x, x.size // channels, *running, wide, float(eps), float(decay)
        Sums(gpu, "columns.batch_norm_sums", channels, x).finish(
            "columns.batch_norm_moments", *args
        )
        return saved

    def normalize(x: Array, gamma: Array, beta: Array, statistics: Any, eps: float) -> Array:
        args = x, gpu.packed(gamma), gpu.packed(beta), *statistics, int(gamma.dtype != x.dtype)
        y = gpu.empty_packed(x.shape, x.dtype, 1)
        return update(gpu, "columns.batch_norm", x.shape[1], y, *args, float(eps))

    @table.kernel
    def batch_norm(
        x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float, decay: float
    ) -> Any:
        if not x.size or not (mean is None or mean.strides == var.strides == (mean.itemsize,)):
            return NotImplemented
        x = gpu.packed(x, 1)
        saved = moments(x, (mean, var), eps, decay)
        return normalize(x, gamma, beta, (saved, None, None), eps), saved

    @table.kernel
    def fixed_batch_norm(
        x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float
    ) -> Array:
        return normalize(
            gpu.packed(x, 1), gamma, beta, (None, gpu.packed(mean), gpu.packed(var)), eps
        )

    @table.kernel
    def batch_norm_grad(x: Array, gamma: Array, gy: Array, eps: float, cache: Cache) -> Any:
        if not x.size:
            return NotImplemented
        x, gy, channels, wide = (
            gpu.packed(x, 1),
            gpu.packed(gy, 1),
            gamma.size,
            int(gamma.dtype != x.dtype),
        )
        saved = moments(x, (None, None), eps, 0) if cache is None else cache
        ggamma, gbeta = gpu.empty(gamma.shape, gamma.dtype), gpu.empty(gamma.shape, gamma.dtype)
        exact = gpu.empty(saved.shape, saved.dtype)
        sums = Sums(gpu, "columns.batch_norm_grad_sums", channels, x, gy, saved)
        sums.finish("columns.column_totals", ggamma, gbeta, wide, exact)
        args = gpu.empty_packed(x.shape, x.dtype, 1), x, gy, gpu.packed(gamma), wide, saved, exact
        return update(gpu, "columns.batch_norm_grad", channels, *args), ggamma, gbeta
