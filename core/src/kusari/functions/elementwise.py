"""The elementwise functions that have kernels of their own."""

from __future__ import annotations

import math
from typing import Any

from kusari.autograd.graph_kernels import graph_kernel
from kusari.autograd.late import late
from kusari.autograd.op import Op
from kusari.autograd.variable import Variable
from kusari.functions.arithmetic import Binary, as_operands
from kusari.kernels import Kernels
from kusari.types import Array

__all__ = [
    "absolute",
    "cos",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sin",
    "sqrt",
    "where",
]


class Unary(Op):
    """A floating-point function whose derivative is a function of its input or of its output."""

    fresh_gradients = True
    uses_output = False

    def value(self, k: Kernels, x: Array) -> Array:
        """The function."""
        raise NotImplementedError

    def slope(self, k: Kernels, kept: Array) -> Array:
        """Its derivative, from the output if ``uses_output``, else from the input."""
        raise NotImplementedError

    def run(self, k: Kernels, x: Array) -> Array:
        self.expect_float(x)
        (self.retain_outputs if self.uses_output else self.retain_inputs)((0,))
        return self.value(k, x)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        (kept,) = self.retained_outputs(k) if self.uses_output else self.retained_inputs(k)
        return k.mul(gy, self.slope(k, kept))


class Absolute(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.abs(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.sign(x)


@graph_kernel("abs")
def absolute(self: Any) -> Variable:
    """``|x|``. Its derivative at 0 is 0."""
    return Absolute()(self)


late.absolute = absolute


class Exp(Unary):
    uses_output = True

    def value(self, k: Kernels, x: Array) -> Array:
        return k.exp(x)

    def slope(self, k: Kernels, y: Array) -> Array:
        return y


@graph_kernel("exp")
def exp(x: Any) -> Variable:
    """``e ** x``"""
    return Exp()(x)


class Expm1(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.expm1(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.exp(x)


@graph_kernel("expm1")
def expm1(x: Any) -> Variable:
    """``exp(x) - 1``, accurate near 0."""
    return Expm1()(x)


class Log(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.log(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.div(1, x)


@graph_kernel("log")
def log(x: Any) -> Variable:
    """The natural logarithm."""
    return Log()(x)


class Log1p(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.log1p(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.div(1, k.add(x, 1))


@graph_kernel("log1p")
def log1p(x: Any) -> Variable:
    """``log(1 + x)``, accurate near 0."""
    return Log1p()(x)


class Sqrt(Unary):
    uses_output = True

    def value(self, k: Kernels, x: Array) -> Array:
        return k.sqrt(x)

    def slope(self, k: Kernels, y: Array) -> Array:
        return k.div(0.5, y)


@graph_kernel("sqrt")
def sqrt(x: Any) -> Variable:
    """The square root; NaN for a negative ``x``."""
    return Sqrt()(x)


class Sin(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.sin(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.cos(x)


@graph_kernel("sin")
def sin(x: Any) -> Variable:
    """The sine of ``x`` in radians."""
    return Sin()(x)


class Cos(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.cos(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.neg(k.sin(x))


@graph_kernel("cos")
def cos(x: Any) -> Variable:
    """The cosine of ``x`` in radians."""
    return Cos()(x)


class Erf(Unary):
    def value(self, k: Kernels, x: Array) -> Array:
        return k.erf(x)

    def slope(self, k: Kernels, x: Array) -> Array:
        return k.mul(k.exp(k.neg(k.mul(x, x))), 2 / math.sqrt(math.pi))


@graph_kernel("erf")
def erf(x: Any) -> Variable:
    """The error function: the integral of ``2 * exp(-t * t) / sqrt(pi)`` from 0 to ``x``."""
    return Erf()(x)


class Extremum(Binary):
    """The larger or the smaller of two operands. At a tie the first gets the gradient."""

    kernel: str
    first_wins: str

    @property
    def label(self) -> str:
        return type(self).__name__

    def run(self, k: Kernels, a: Array, b: Array) -> Array:
        self.expect_float(a)
        self.check(a, b)
        self.retain_inputs((0, 1))
        return getattr(k, self.kernel)(a, b)

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, Array]:
        first = getattr(k, self.first_wins)(*self.retained_inputs(k))
        return k.where(first, gy, 0), k.where(first, 0, gy) if self.needs_grad[1] else None


class Maximum(Extremum):
    kernel, first_wins = "maximum", "greater_equal"


class Minimum(Extremum):
    kernel, first_wins = "minimum", "less_equal"


@graph_kernel("maximum")
def maximum(x1: Any, x2: Any) -> Variable:
    """The larger of two operands, which broadcast. At a tie ``x1`` gets the gradient."""
    return Maximum()(*as_operands(x1, x2))


@graph_kernel("minimum")
def minimum(x1: Any, x2: Any) -> Variable:
    """The smaller of two operands, which broadcast. At a tie ``x1`` gets the gradient."""
    return Minimum()(*as_operands(x1, x2))


class Where(Op):
    def run(self, k: Kernels, condition: Array, a: Array, b: Array) -> Array:
        if condition.dtype.kind != "b" or a.dtype != b.dtype:
            raise self.invalid("a boolean condition and two inputs of one dtype", condition, a, b)
        self.expect_broadcast(condition, a, b)
        self.retain_inputs((0,))
        return k.where(condition, a, b)

    def vjp(self, k: Kernels, gy: Array) -> tuple[None, Array, Array]:
        (condition,), (_, need_a, need_b) = self.retained_inputs(k), self.needs_grad
        return (
            None,
            k.where(condition, gy, 0) if need_a else None,
            k.where(condition, 0, gy) if need_b else None,
        )


@graph_kernel("where")
def where(condition: Any, x: Any, y: Any) -> Variable:
    """``x`` where the boolean ``condition`` holds, else ``y``. All three broadcast."""
    return Where()(condition, *as_operands(x, y))
