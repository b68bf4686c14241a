"""Reductions. ``axis`` is an integer, several, or ``None`` for all; ``keepdims`` is NumPy's."""

from __future__ import annotations

import math
from typing import Any

from kusari.autograd.graph_kernels import graph_kernel
from kusari.autograd.late import late
from kusari.autograd.op import Op
from kusari.autograd.variable import Variable, as_variable
from kusari.errors import invalid_type
from kusari.functions.shape import reshape
from kusari.kernels import Kernels
from kusari.kernels.compose import INT32
from kusari.shapes import AxisLike, as_int, normalize_axes
from kusari.types import Array

__all__ = ["argmax", "argmin", "average", "max", "mean", "min", "sum"]


class Reduction(Op):
    """Reduces with the kernel named ``kernel``."""

    kernel: str

    def __init__(self, axis: AxisLike = None, keepdims: bool = False) -> None:
        self.axis, self.keepdims = axis, keepdims

    def check(self, x: Array) -> None:
        """Refuse an unsuitable ``x``; ``self.axes`` is set."""
        self.expect_float(x)

    def run(self, k: Kernels, x: Array) -> Array:
        self.axes, self.shape = normalize_axes(type(self).__name__, self.axis, x), x.shape
        self.check(x)
        y = getattr(k, self.kernel)(x, self.axes)
        self.kept_shape = y.shape
        if self.keepdims:
            return y
        return k.reshape(y, tuple([n for axis, n in enumerate(x.shape) if axis not in self.axes]))


class Sum(Reduction):
    kernel = "sum"

    def check(self, x: Array) -> None:
        if x.dtype.kind == "b":
            raise self.invalid("numbers", x)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        return k.broadcast_to(k.reshape(gy, self.kept_shape), self.shape)


def sum(x: Any, axis: AxisLike = None, keepdims: bool = False) -> Variable:
    """The sum over ``axis``. float16 is added up in float32."""
    return Sum(axis, keepdims)(x)


class Mean(Reduction):
    kernel = "mean"

    def vjp(self, k: Kernels, gy: Array) -> Array:
        share = k.mul(gy, 1 / (math.prod(self.shape[axis] for axis in self.axes) or 1))
        return k.broadcast_to(k.reshape(share, self.kept_shape), self.shape)


def average(x: Any, axis: AxisLike = None, weights: Any = None, keepdims: bool = False) -> Variable:
    """The mean over ``axis``, or ``sum(x * weights) / sum(weights)``.

    ``weights`` is a vector along ``axis``, or has the shape of ``x`` if that is ``None``.
    """
    if weights is None:
        return Mean(axis, keepdims)(x)
    if isinstance(axis, (tuple, list)):
        raise ValueError(f"average: expected one axis or None beside weights, got {axis}")
    axes = normalize_axes("average", axis, x)
    if weights.shape != tuple(x.shape[each] for each in axes):
        raise invalid_type("average", "one weight for each averaged element", x, weights)
    weights = reshape(weights, [n if each in axes else 1 for each, n in enumerate(x.shape)])
    return sum(as_variable(x) * (weights / sum(weights)), axis, keepdims)


mean = late.mean = average


class Extreme(Reduction):
    def check(self, x: Array) -> None:
        self.expect_float(x)
        if any(x.shape[axis] == 0 for axis in self.axes):
            raise self.invalid("at least one element to choose from", x)
        self.retain_inputs((0,))
        self.retain_outputs((0,))

    def vjp(self, k: Kernels, gy: Array) -> Array:
        (x,), (y,) = self.retained_inputs(k), self.retained_outputs(k)
        return k.where(k.equal(x, k.reshape(y, self.kept_shape)), k.reshape(gy, self.kept_shape), 0)


class Max(Extreme):
    kernel = "max"


class Min(Extreme):
    kernel = "min"


def max(x: Any, axis: AxisLike = None, keepdims: bool = False) -> Variable:
    """The maximum over ``axis``. Every element that ties for it gets the full gradient."""
    return Max(axis, keepdims)(x)


def min(x: Any, axis: AxisLike = None, keepdims: bool = False) -> Variable:
    """The minimum over ``axis``. Every element that ties for it gets the full gradient."""
    return Min(axis, keepdims)(x)


class ArgExtreme(Op):
    def __init__(self, kernel: str, axis: int | None) -> None:
        self.kernel, self.axis = kernel, None if axis is None else as_int(kernel, "axis", axis)

    def run(self, k: Kernels, x: Array) -> Array:
        self.expect_float(x)
        if self.axis is None:
            x = k.reshape(x, (x.size,))
        (axis,) = normalize_axes(self.kernel, self.axis, x)
        if x.shape[axis] == 0:
            raise invalid_type(self.kernel, "at least one element to choose from", x)
        positions = k.astype(getattr(k, self.kernel)(x, axis), INT32)
        return k.reshape(positions, x.shape[:axis] + x.shape[axis + 1 :])

    def vjp(self, k: Kernels, gy: Array) -> None:
        return None


def argmax(x: Any, axis: int | None = None) -> Variable:
    """The int32 position of the first maximum along ``axis``, or in the flattened array."""
    return ArgExtreme("argmax", axis)(x)


def argmin(x: Any, axis: int | None = None) -> Variable:
    """The int32 position of the first minimum along ``axis``, or in the flattened array."""
    return ArgExtreme("argmin", axis)(x)


graph_kernel("sum")(lambda x, axes: Sum(axes, keepdims=True)(x))
graph_kernel("max")(lambda x, axes: Max(axes, keepdims=True)(x))
graph_kernel("min")(lambda x, axes: Min(axes, keepdims=True)(x))
