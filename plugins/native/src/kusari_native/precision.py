"""float16 and bfloat16 are computed in float32, and rounded once at the end."""

from __future__ import annotations

from typing import Any

import numpy

from kusari.extend import Array, Operand, is_bfloat16, is_half


def widen(x: Array) -> Array:
    """``x`` in at least float32."""
    return x.astype(numpy.float32) if is_half(x.dtype) else x


def widen_operand(x: Operand) -> Operand:
    """:func:`widen` for an array, or a number as it is."""
    return widen(x) if hasattr(x, "dtype") else x


def ordinary(x: Array) -> Array:
    """The same values in a dtype of NumPy's own, since libraries order no other rightly."""
    return x.astype(numpy.float32) if is_bfloat16(x.dtype) else x


def narrow(x: Array, dtype: Any) -> Array:
    """``x`` in ``dtype``."""
    return x if x.dtype == dtype else x.astype(dtype)
