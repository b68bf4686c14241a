"""Sliding windows as users describe them, and the two operations that gather and scatter them."""

from __future__ import annotations

from typing import Any

from kusari.autograd.graph_kernels import graph_kernel
from kusari.autograd.op import Op
from kusari.errors import InvalidType, invalid_type
from kusari.kernels import Kernels, Window
from kusari.shapes import as_ints
from kusari.types import Array, Shape

__all__: list[str] = []


class EmptyOutput(InvalidType, RuntimeError):
    """A window is larger than the padded image."""


def per_axis(operation: str, name: str, value: Any, ndim: int, least: int) -> Shape:
    """An integer, or one for each of ``ndim`` axes, as a tuple."""
    values = (value,) if type(value) is int else as_ints(operation, name, value)
    if len(values) not in (1, ndim) or min(values) < least:
        expected = f"one or {ndim} integers of at least {least}"
        raise ValueError(f"{operation}: expected {expected} for {name}, got {value!r}")
    return values if len(values) == ndim else values * ndim


def make_window(
    operation: str,
    x: Any,
    ksize: Any,
    stride: Any,
    pad: Any,
    dilate: Any = 1,
    cover_all: bool = False,
) -> Window:
    """The window over an ``x`` (N, C, *size).

    With ``cover_all``, the end is padded further until the last pixel is in some patch.
    """
    size = x.shape[2:]
    ksize = per_axis(operation, "ksize", ksize, len(size), 1)
    stride = per_axis(operation, "stride", stride, len(size), 1)
    pad = per_axis(operation, "pad", pad, len(size), 0)
    dilate = per_axis(operation, "dilate", dilate, len(size), 1)
    after = pad
    if cover_all:
        axes = zip(size, ksize, stride, pad, dilate, strict=True)
        after = tuple([p + -(n + 2 * p - (k - 1) * d - 1) % s for n, k, s, p, d in axes])
    window = Window(ksize, stride, pad, after, dilate)
    if min(window.output_size(size)) < 1:
        error = invalid_type(operation, f"an image that holds a {ksize} window with pad {pad}", x)
        raise EmptyOutput(error.expect, error.actual, str(error))
    return window


class GatherPatches(Op):
    def __init__(self, window: Window, fill: float) -> None:
        self.window, self.fill = window, fill

    def run(self, k: Kernels, x: Array) -> Array:
        self.shape = x.shape
        return k.im2col(x, self.window, self.fill)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        return k.col2im(gy, self.shape, self.window)


class ScatterPatches(Op):
    def __init__(self, shape: Shape, window: Window) -> None:
        self.shape, self.window = shape, window

    def run(self, k: Kernels, col: Array) -> Array:
        return k.col2im(col, self.shape, self.window)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        return k.im2col(gy, self.window, 0)


graph_kernel("im2col")(lambda x, window, fill: GatherPatches(window, fill)(x))
graph_kernel("col2im")(lambda col, shape, window: ScatterPatches(shape, window)(col))
