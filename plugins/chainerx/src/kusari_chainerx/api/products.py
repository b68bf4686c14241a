"""Matrix products, in the operands' common dtype."""

from __future__ import annotations

import math
from typing import Any

from kusari.extend import Array, broadcast_shapes
from kusari_chainerx.api.errors import mismatch
from kusari_chainerx.api.operands import promoted
from kusari_chainerx.api.shapes import ravel
from kusari_chainerx.api.tracking import result

__all__ = ["dot", "matmul", "outer"]


def _factors(operation: str, a: Any, b: Any) -> tuple[Any, Any, Any]:
    if a is None or b is None:
        raise TypeError(f"{operation}: expected two arrays, got None")
    k, (a, b) = promoted(operation, (a, b))
    if a.ndim and b.ndim and a.shape[-1] != b.shape[-2:][0]:
        raise mismatch(operation, "equal inner lengths", a, b)
    return k, a, b


def dot(a: Array, b: Array) -> Array:
    """The sums of products over the last axis of ``a`` and the last but one, or only, of ``b``.

    If either is a scalar, it is ``a * b``.
    """
    k, a, b = _factors("dot", a, b)
    if a.ndim == b.ndim == 2:
        return result(k.matmul(a, b))
    if not (a.ndim and b.ndim):
        return result(k.mul(a, b))
    if b.ndim > 2:
        b = k.transpose(b, (b.ndim - 2, *range(b.ndim - 2), b.ndim - 1))
    rows, inner, columns = a.shape[:-1], a.shape[-1], b.shape[1:]
    y = k.matmul(k.reshape(a, (math.prod(rows), inner)), k.reshape(b, (inner, math.prod(columns))))
    return result(k.reshape(y, rows + columns))


def matmul(x1: Array, x2: Array) -> Array:
    """``x1 @ x2`` by NumPy's rules for vectors and stacks."""
    k, a, b = _factors("matmul", x1, x2)
    if not (a.ndim and b.ndim) or broadcast_shapes(a.shape[:-2], b.shape[:-2]) is None:
        raise mismatch("matmul", "vectors, or stacks of matrices that broadcast", a, b)
    return result(k.matmul(a, b)) if a.ndim > 1 and b.ndim > 1 else dot(x1, x2)


def outer(a: Array, b: Array) -> Array:
    """The product of each element of ``a`` with each of ``b``, as a matrix."""
    return ravel(a)[:, None] * ravel(b)
