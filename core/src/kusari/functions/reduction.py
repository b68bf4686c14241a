"""Reductions. ``axis`` is an integer, a tuple, or ``None`` for all; ``keepdims`` is NumPy's."""

from __future__ import annotations

import math
from typing import Any

import numpy

from kusari.autograd.graph_kernels import graph_kernel
from kusari.autograd.late import late
from kusari.autograd.op import Op
from kusari.autograd.precision import computing
from kusari.autograd.variable import Variable
from kusari.dtypes import INT32, INT64, accumulator_dtype, is_float, promote_floats
from kusari.errors import invalid_type
from kusari.functions._checks import expect_floats
from kusari.functions.elementwise import square
from kusari.functions.shape import cast as convert
from kusari.functions.shape import reshape, widened
from kusari.kernels import Kernels
from kusari.kernels.compose import cast, widen
from kusari.shapes import AxisLike, as_int, as_ints, broadcast_shapes, normalize_axes
from kusari.types import Array, Shape

__all__ = [
    "argmax",
    "argmin",
    "average",
    "batch_l2_norm_squared",
    "logsumexp",
    "max",
    "mean",
    "min",
    "sum",
    "sum_to",
]


class Reduction(Op):
    """The handling of ``axis`` and ``keepdims`` around :meth:`reduce`."""

    kernel: str

    def __init__(self, axis: AxisLike = None, keepdims: bool = False) -> None:
        if type(axis) is list:
            raise TypeError(f"{type(self).__name__}: expected an axis or a tuple, got {axis}")
        self.axis, self.keepdims = axis, keepdims

    def check(self, x: Array) -> None:
        """Refuse an unsuitable ``x``; ``self.axes`` is set."""
        self.expect_float(x)

    def reduce(self, k: Kernels, x: Array) -> Array:
        """The result with all its axes; by default from the kernel named ``kernel``."""
        return getattr(k, self.kernel)(x, self.axes)

    def reduced_shape(self) -> Shape:
        """The shape of what :meth:`reduce` returns."""
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape))

    def run(self, k: Kernels, x: Array) -> Array:
        self.axes, self.shape = normalize_axes(type(self).__name__, self.axis, x), x.shape
        self.check(x)
        y = self.reduce(k, x)
        self.kept_shape = y.shape
        if self.keepdims:
            return y
        return k.reshape(y, tuple([n for axis, n in enumerate(x.shape) if axis not in self.axes]))


class Sum(Reduction):
    kernel = "sum"

    def check(self, x: Array) -> None:
        if x.dtype.kind == "b":
            raise self.invalid("numbers", x)

    def reduce(self, k: Kernels, x: Array) -> Array:
        self.dtype = dtype = x.dtype
        narrow = dtype.kind in "iu" and dtype.itemsize < INT64.itemsize
        return k.sum(k.astype(x, INT64) if narrow else x, self.axes)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        return k.broadcast_to(k.reshape(cast(k, gy, self.dtype), self.kept_shape), self.shape)


def sum(x: Any, axis: AxisLike = None, keepdims: bool = False) -> Variable:
    """The sum over ``axis``. 16-bit floats are added up in float32; narrow integers give int64."""
    return Sum(axis, keepdims)(x)


def sum_to(x: Any, shape: Any) -> Variable:
    """Undo a broadcast: sum over the axes along which ``shape`` broadcasts to ``x``."""
    shape = as_ints("sum_to", "shape", shape)
    if broadcast_shapes(shape, x.shape) != x.shape:
        raise invalid_type("sum_to", f"an array to which {shape} broadcasts", x)
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, n in enumerate(padded) if n != x.shape[axis])
    return reshape(Sum(axes)(x) if axes else x, shape)


class Mean(Reduction):
    kernel = "mean"

    def vjp(self, k: Kernels, gy: Array) -> Array:
        count = math.prod([self.shape[axis] for axis in self.axes]) or 1
        share = cast(k, k.div(widen(k, gy), count), gy.dtype)
        return k.broadcast_to(k.reshape(share, self.kept_shape), self.shape)


@computing("wide")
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
    expect_floats("average", x)
    dtype = promote_floats(x.dtype, weights.dtype) if is_float(weights.dtype) else x.dtype
    x, weights = (convert(each, accumulator_dtype(dtype)) for each in (x, weights))
    weights = reshape(weights, [n if each in axes else 1 for each, n in enumerate(x.shape)])
    return convert(sum(x * weights, axis, keepdims) / sum(weights), dtype)


mean = late.mean = average


class LogSumExp(Reduction):
    def _terms(self, k: Kernels, x: Array) -> tuple[Array, Array, Array]:
        """The maximum, ``exp(x - maximum)`` and its sum, with no NaN where ``x`` is infinite."""
        x = widen(k, x)
        top, limit = k.max(x, self.axes), float(numpy.finfo(x.dtype).max)
        shift = k.minimum(k.maximum(top, -limit), limit)
        powers = k.exp(k.sub(k.minimum(x, limit), shift))
        total = k.sum(powers, self.axes)
        return top, powers, k.where(k.equal(total, 0), 1, total)

    def reduce(self, k: Kernels, x: Array) -> Array:
        self.retain_inputs((0,))
        if not x.size:
            return k.full(self.reduced_shape(), -math.inf, x.dtype)
        top, _, total = self._terms(k, x)
        return cast(k, k.add(top, k.log(total)), x.dtype)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        (x,) = self.retained_inputs(k)
        if not x.size:
            return k.full(x.shape, 0, x.dtype)
        _, powers, total = self._terms(k, x)
        share = k.div(k.reshape(widen(k, gy), self.kept_shape), total)
        return cast(k, k.mul(powers, share), x.dtype)


def logsumexp(x: Any, axis: AxisLike = None) -> Variable:
    """``log(sum(exp(x)))`` over ``axis``, without overflow.

    Where all terms are minus infinity, so is the result, and their gradient is 0.
    """
    return LogSumExp(axis)(x)


@computing("wide")
def batch_l2_norm_squared(x: Any) -> Variable:
    """For ``x`` (N, ...), the sum of squares of each of the N examples."""
    if x.ndim < 2 or not is_float(x.dtype):
        raise invalid_type("batch_l2_norm_squared", "floating-point input (N, D, ...)", x)
    return convert(sum(square(widened(x)), tuple(range(1, x.ndim))), x.dtype)


class Extreme(Reduction):
    def check(self, x: Array) -> None:
        self.expect_float(x)
        if any(x.shape[axis] == 0 for axis in self.axes):
            raise self.invalid("at least one element to choose from", x)
        self.retain_inputs((0,))
        self.retain_outputs((0,))

    def vjp(self, k: Kernels, gy: Array) -> Array:
        (x,), (y,) = self.retained_inputs(k), self.retained_outputs(k)
        chosen, g = k.equal(x, k.reshape(y, self.kept_shape)), widen(k, gy)
        ties = k.maximum(k.sum(k.astype(chosen, g.dtype), self.axes), 1)
        return k.where(chosen, cast(k, k.div(k.reshape(g, self.kept_shape), ties), gy.dtype), 0)


class Max(Extreme):
    kernel = "max"


class Min(Extreme):
    kernel = "min"


def max(x: Any, axis: AxisLike = None, keepdims: bool = False) -> Variable:
    """The maximum over ``axis``. The elements that tie for it share the gradient equally."""
    return Max(axis, keepdims)(x)


def min(x: Any, axis: AxisLike = None, keepdims: bool = False) -> Variable:
    """The minimum over ``axis``. The elements that tie for it share the gradient equally."""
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


graph_kernel("sum")(lambda x, axes: convert(Sum(axes, keepdims=True)(x), x.dtype))
graph_kernel("max")(lambda x, axes: Max(axes, keepdims=True)(x))
graph_kernel("min")(lambda x, axes: Min(axes, keepdims=True)(x))
