"""Sliding-window kernels over ``xp``: one array operation per tap, on channels-last data."""

from __future__ import annotations

import math
from typing import Any

from kusari.extend import Array, Cache, KernelTable, Shape, Window
from kusari_native.precision import narrow, widen

_ALL = slice(None)


def _channels_last(x: Array) -> Array:
    return x.transpose((0, *range(2, x.ndim), 1))


def _channels_first(x: Array) -> Array:
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernels to ``table``."""

    def padded(x: Array, window: Window, fill: float) -> Array:
        size = x.shape[2:]
        if window.padded_size(size) == size:
            return _channels_last(x)
        image = xp.full((x.shape[0], *window.padded_size(size), x.shape[1]), fill, dtype=x.dtype)
        image[_ALL, *window.interior(size)] = _channels_last(x)
        return image

    @table.kernel
    def im2col(x: Array, window: Window, fill: float) -> Array:
        size, image = x.shape[2:], padded(x, window, fill)
        shape = (x.shape[0], *window.output_size(size), *window.ksize, x.shape[1])
        col, leading = xp.empty(shape, dtype=x.dtype), (_ALL,) * (1 + len(size))
        for offset, pixels in window.taps(size):
            col[leading + offset] = image[_ALL, *pixels]
        return col

    @table.kernel
    def col2im(col: Array, shape: Shape, window: Window) -> Array:
        size, wide = shape[2:], widen(col)
        image = xp.zeros((shape[0], *window.padded_size(size), shape[1]), dtype=wide.dtype)
        leading = (_ALL,) * (1 + len(size))
        for offset, pixels in window.taps(size):
            image[_ALL, *pixels] += wide[leading + offset]
        return _channels_first(narrow(image[_ALL, *window.interior(size)], col.dtype))

    @table.kernel
    def max_pool(x: Array, window: Window) -> tuple[Array, Cache]:
        image, y = padded(x, window, -math.inf), None
        for _, pixels in window.taps(x.shape[2:]):
            tap = image[_ALL, *pixels]
            y = tap.copy() if y is None else xp.maximum(y, tap)
        return _channels_first(y), None
