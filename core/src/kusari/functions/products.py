"""Matrix products."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

from kusari.autograd.graph_kernels import graph_kernel
from kusari.autograd.late import late
from kusari.autograd.op import Op
from kusari.autograd.postponed import Postponed, may_postpone
from kusari.autograd.variable import Variable
from kusari.dtypes import FLOAT32, DType, promote_floats
from kusari.errors import invalid_type
from kusari.functions.arithmetic import as_operands, like_variable
from kusari.functions.shape import reshape
from kusari.kernels import Kernels
from kusari.kernels.compose import cast, swap_last
from kusari.shapes import broadcast_shapes
from kusari.types import Array

__all__ = ["batch_matmul", "linear", "matmul"]


def _piled(k: Kernels, stack: Array) -> Array:
    """The rows of all matrices of a stack, as one matrix."""
    return k.reshape(stack, (math.prod(stack.shape[:-1]), stack.shape[-1]))


class MatMul(Op):
    """The product of two stacks of matrices, either of which may be transposed first."""

    kernel = "matmul"
    fresh_gradients = True

    def __init__(self, transa: bool = False, transb: bool = False) -> None:
        self.transa, self.transb = transa, transb

    def _factors(self, k: Kernels, a: Array, b: Array) -> tuple[Array, Array]:
        dtype = promote_floats(a.dtype, b.dtype)
        a, b = cast(k, a, dtype), cast(k, b, dtype)
        return swap_last(k, a) if self.transa else a, swap_last(k, b) if self.transb else b

    def run(self, k: Kernels, a: Array, b: Array) -> Array:
        self.expect_float(a)
        self.expect_float(b)
        left, right = self._factors(k, a, b)
        stacks = a.shape[:-2], b.shape[:-2]
        if left.shape[-1] != right.shape[-2] or (all(stacks) and broadcast_shapes(*stacks) is None):
            raise self.invalid("equal inner lengths and leading axes that broadcast", left, right)
        self.retain_inputs((0, 1))
        return k.matmul(left, right)

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, Array]:
        a, b = self.retained_inputs(k)
        left, right = self._factors(k, a, b)

        def gradient(of: Array, transposed: bool, first: Array, second: Array) -> Array:
            if transposed:
                first, second = swap_last(k, second), swap_last(k, first)
            if of.ndim == 2 < first.ndim:  # one product for the whole stack, not one for each
                first, second = swap_last(k, _piled(k, swap_last(k, first))), _piled(k, second)
            return cast(k, k.sum_to(k.matmul(first, second), of.shape), of.dtype)

        return (
            gradient(a, self.transa, gy, swap_last(k, right)) if self.needs_grad[0] else None,
            gradient(b, self.transb, swap_last(k, left), gy) if self.needs_grad[1] else None,
        )


@graph_kernel("matmul")
def matmul(a: Any, b: Any, transa: bool = False, transb: bool = False) -> Variable:
    """``a @ b`` by NumPy's rules for vectors and stacks, in the wider of the two dtypes.

    ``transa`` and ``transb`` first swap the last two axes of an operand that has them.
    """
    if a.ndim > 1 and b.ndim > 1:
        return MatMul(transa, transb)(a, b)
    if a.ndim == 0 or b.ndim == 0:
        raise invalid_type("matmul", "operands of at least one axis", a, b)
    row, column = a.ndim == 1, b.ndim == 1
    y = MatMul(transa and not row, transb and not column)(
        reshape(a, (1, a.size)) if row else a, reshape(b, (b.size, 1)) if column else b
    )
    return reshape(y, y.shape[:-2] + y.shape[-2:][row : 2 - column])


def _operator(a: Any, b: Any) -> Variable:
    """``a @ b``. As with the other operators, an array takes the dtype of the Variable."""
    if not isinstance(b, Variable):
        b = like_variable(a, b, "@")
    elif not isinstance(a, Variable):
        a = like_variable(b, a, "@")
    return matmul(*as_operands("@", a, b))


late.matmul = _operator


def batch_matmul(a: Any, b: Any, transa: bool = False, transb: bool = False) -> Variable:
    """``matmul`` for stacks (B, M, N), where (B, N) means (B, N, 1). Deprecated."""
    warnings.warn("batch_matmul is deprecated: use matmul", DeprecationWarning, stacklevel=2)
    if not {a.ndim, b.ndim} <= {2, 3} or a.shape[0] != b.shape[0]:
        raise invalid_type("batch_matmul", "two equally long stacks of matrices or vectors", a, b)
    return MatMul(transa, transb)(*(reshape(x, (*x.shape, 1)[:3]) for x in (a, b)))


class Weighted(Op):
    """A map of ``x`` by weights, which it brings into the dtype of ``x`` itself."""

    def _autocast(self, inputs: Sequence[Any], half: DType) -> Sequence[Any]:
        x, *weights = inputs
        if all(getattr(each, "dtype", None) == FLOAT32 for each in weights):
            return *super()._autocast((x,), half), *weights  # so no copy of them is retained
        return super()._autocast(inputs, half)


def _weight_gradient(k: Kernels, x: Array, gy: Array, dtype: DType) -> Array:
    return cast(k, k.matmul(swap_last(k, gy), x), dtype)


class LinearFunction(Weighted):
    kernel = "linear"
    fresh_gradients = True

    def __init__(self, n_batch_axes: int = 1) -> None:
        self.n_batch_axes = n_batch_axes

    def run(self, k: Kernels, x: Array, W: Array, b: Array = None) -> Array:
        self.expect_float(x)
        if W.dtype is not x.dtype:
            self.expect_float(W)
        batch, features = x.shape[: self.n_batch_axes], x.shape[self.n_batch_axes :]
        if not features or W.ndim != 2 or math.prod(features) != W.shape[1]:
            raise self.invalid("x (batch axes, then I values) and W (O, I)", x, W)
        if b is not None:
            if b.shape != W.shape[:1] or (b.dtype != W.dtype and b.dtype != x.dtype):
                raise self.invalid("x, W (O, I), and b (O,) in the dtype of either", x, W, b)
            self.bias_dtype = b.dtype
        self._input_indexes = 0, 1
        if x.ndim == 2 and x.dtype == W.dtype:
            return k.linear(x, W, b)
        y = k.linear(
            self._rows(k, x, W), cast(k, W, x.dtype), b if b is None else cast(k, b, x.dtype)
        )
        return k.reshape(y, (*batch, W.shape[0]))

    def _rows(self, k: Kernels, x: Array, W: Array) -> Array:
        return k.reshape(x, (math.prod(x.shape[: self.n_batch_axes]), W.shape[1]))

    def _backpropagate(
        self, k: Kernels, needed: list[bool], gys: list[Any], pending: dict[Any, Any]
    ) -> Sequence[Any]:
        (gy,), weight = gys, self.inputs[1]  # type: ignore[index]
        if weight in pending and needed[1] and may_postpone(k, weight):
            x, W = self._kept_inputs
            if x.ndim == 2 and 2 * (x.size + gy.size) <= W.size:
                self.needs_grad = [needed[0], False, *needed[2:]]
                gx, _, *gb = self.vjp(k, gy)
                return gx, Postponed(_weight_gradient, (x, gy), (W.dtype,)), *gb
        self.needs_grad = needed
        return self.vjp(k, gy)

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, ...]:
        x, W = self.retained_inputs(k) if k.builds_graph else self._kept_inputs
        count = len(self.needs_grad)
        needed = (*self.needs_grad, False)[:3]
        if x.ndim == 2 and x.dtype == W.dtype:
            return k.linear_grad(x, W, gy, needed)[:count]
        rows = self._rows(k, x, W)
        gy = k.reshape(gy, (rows.shape[0], W.shape[0]))
        gx, gW, gb = k.linear_grad(rows, cast(k, W, x.dtype), gy, needed)
        return (
            None if gx is None else k.reshape(gx, x.shape),
            None if gW is None else cast(k, gW, W.dtype),
            None if gb is None else cast(k, gb, self.bias_dtype),
        )[:count]


def linear(x: Any, W: Any, b: Any = None, n_batch_axes: int = 1) -> Variable:
    """The affine map ``x @ W.T + b``, in the dtype of ``x``.

    Args:
        x: ``n_batch_axes`` leading axes, then any number that hold I values together.
        W: (O, I), in any floating-point dtype.
        b: (O,) in the dtype of ``x`` or ``W``, or ``None``.
        n_batch_axes: How many leading axes of ``x`` the result keeps before its last, O.
    """
    if n_batch_axes < 1:
        raise ValueError(f"linear: expected n_batch_axes of at least 1, got {n_batch_axes}")
    return LinearFunction(n_batch_axes).apply((x, W) if b is None else (x, W, b))[0]
