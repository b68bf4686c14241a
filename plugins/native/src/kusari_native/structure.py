"""Creation, rearrangement, indexing, reductions and scans over ``xp``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from kusari.extend import Array, Axes, IndexOutOfRange, KernelTable, Shape
from kusari_native.precision import narrow, widen

_BASIC_INDEX = (int, slice, type(None), type(Ellipsis))


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernels to ``table``."""
    _register_arrays(table, xp)
    _register_indexing(table, xp)
    _register_reductions(table, xp)


def _register_arrays(table: KernelTable, xp: Any) -> None:
    table["full"] = lambda shape, value, dtype: xp.full(shape, value, dtype=dtype)
    table["arange"] = lambda stop: xp.arange(stop, dtype=numpy.int64)
    table["copy"] = lambda x: x.copy()
    table["astype"] = lambda x, dtype: x.astype(dtype)
    table["reshape"] = lambda x, shape: x.reshape(shape)
    table["transpose"] = lambda x, axes: x.transpose(axes)
    table["broadcast_to"] = xp.broadcast_to

    @table.kernel
    def concat(xs: Sequence[Array], axis: int) -> Array:
        return xp.concatenate(xs, axis=axis)

    @table.kernel
    def assign(target: Array, source: Array) -> None:
        target[...] = source


def _register_indexing(table: KernelTable, xp: Any) -> None:
    @table.kernel
    def get_item(x: Array, index: tuple[Any, ...]) -> Array:
        return xp.asarray(x[index])

    @table.kernel
    def scatter(values: Array, index: tuple[Any, ...], shape: Shape) -> Array:
        if all(isinstance(each, _BASIC_INDEX) for each in index):
            result = xp.zeros(shape, dtype=values.dtype)
            result[index] = values
            return result
        wide = widen(values)
        result = xp.zeros(shape, dtype=wide.dtype)
        xp.add.at(result, index, wide)
        return narrow(result, values.dtype)

    @table.kernel
    def check_indices(indices: Array, low: int, high: int, ignore: int | None, what: str) -> None:
        bad = (indices < low) | (indices >= high)
        if ignore is not None:
            bad = bad & (indices != ignore)
        if bad.any():
            raise IndexOutOfRange.of(what, int(indices[bad][0]), low, high)


def _register_reductions(table: KernelTable, xp: Any) -> None:
    table["max"] = lambda x, axes: xp.asarray(x.max(axis=axes, keepdims=True))
    table["min"] = lambda x, axes: xp.asarray(x.min(axis=axes, keepdims=True))
    table["argmax"] = lambda x, axis: x.argmax(axis=axis, keepdims=True)
    table["argmin"] = lambda x, axis: x.argmin(axis=axis, keepdims=True)
    table["cumsum"] = lambda x, axis: narrow(xp.cumsum(widen(x), axis=axis), x.dtype)
    table["cumprod"] = lambda x, axis: narrow(xp.cumprod(widen(x), axis=axis), x.dtype)
    table["argsort"] = lambda x, axis: xp.argsort(x, axis=axis, kind="stable")

    @table.kernel
    def sum(x: Array, axes: Axes) -> Array:
        dtype = numpy.float32 if x.dtype == numpy.float16 else x.dtype
        return narrow(xp.asarray(x.sum(axis=axes, dtype=dtype, keepdims=True)), x.dtype)
