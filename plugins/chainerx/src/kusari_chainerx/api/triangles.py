"""Diagonals and triangles of matrices. ``k`` counts diagonals above the main one."""

from __future__ import annotations

from typing import Any

import numpy

from kusari import extend
from kusari.extend import Array, as_int, kernels_of
from kusari_chainerx.api.contexts import get_device
from kusari_chainerx.api.creation import as_shape
from kusari_chainerx.api.dtypes import FLOAT32, as_dtype, as_number
from kusari_chainerx.api.errors import checks_shapes, mismatch
from kusari_chainerx.api.operands import one
from kusari_chainerx.api.shapes import ravel
from kusari_chainerx.api.tracking import result

__all__ = ["diag", "diagflat", "diagonal", "eye", "identity", "tri", "tril", "triu"]


def diagonal_numbers(k: Any, rows: int, columns: int) -> Array:
    """For each element of a matrix, how far it is above the main diagonal."""
    return k.sub(k.arange(columns), k.reshape(k.arange(rows), (rows, 1)))


def _pattern(name: str, test: str, N: int, M: int | None, k: int, dtype: Any, device: Any) -> Array:
    table, shape = kernels_of(get_device(device)), as_shape(name, (N, N if M is None else M))
    mask = getattr(table, test)(diagonal_numbers(table, *shape), as_int(name, "k", k))
    return table.astype(mask, as_dtype(name, dtype))


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = numpy.float64, device: Any = None
) -> Array:
    """An (N, M) matrix with ones on diagonal ``k``."""
    return _pattern("eye", "equal", N, M, k, dtype, device)


def identity(n: int, dtype: Any = FLOAT32, device: Any = None) -> Array:
    """The (n, n) identity matrix."""
    return _pattern("identity", "equal", n, n, 0, dtype, device)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: Any = FLOAT32, device: Any = None
) -> Array:
    """An (N, M) matrix with ones on and below diagonal ``k``."""
    return _pattern("tri", "less_equal", N, M, k, dtype, device)


def _masked(name: str, test: str, m: Any, k: int) -> Array:
    table, m = one(name, m)
    if not m.ndim:
        raise mismatch(name, "at least one axis", m)
    numbers = diagonal_numbers(table, *(m.shape * 2)[-2:])
    mask = getattr(table, test)(numbers, as_int(name, "k", k))
    return result(table.where(mask, m, as_number(name, 0, m.dtype)))


def tril(m: Array, k: int = 0) -> Array:
    """A copy with zeros above diagonal ``k`` of the last two axes."""
    return _masked("tril", "less_equal", m, k)


def triu(m: Array, k: int = 0) -> Array:
    """A copy with zeros below diagonal ``k`` of the last two axes."""
    return _masked("triu", "greater_equal", m, k)


@checks_shapes
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A copy of the elements at row ``i`` and column ``i + offset``, along a new last axis."""
    return result(extend.functions.diagonal(one("diagonal", a)[1], offset, axis1, axis2))


def diag(v: Array, k: int = 0, device: Any = None) -> Array:
    """Diagonal ``k`` of a matrix, or a square matrix with the vector ``v`` on that diagonal."""
    table, values = one("diag", v)
    if values.ndim == 2:
        y = diagonal(v, k)
    elif values.ndim == 1:
        k, steps = as_int("diag", "k", k), table.arange(values.size)
        places = table.add(steps, max(-k, 0)), table.add(steps, max(k, 0))
        y = result(table.scatter(values, places, (values.size + abs(k),) * 2))
    else:
        raise mismatch("diag", "a vector or a matrix", values)
    return y if device is None else y.to_device(device)


def diagflat(v: Array, k: int = 0, device: Any = None) -> Array:
    """A square matrix with all elements of ``v`` on diagonal ``k``."""
    return diag(ravel(v), k, device)
