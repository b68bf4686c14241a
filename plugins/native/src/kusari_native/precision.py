"""float16 is computed in float32, and rounded once at the end."""

from __future__ import annotations

from typing import Any

import numpy

from kusari.extend import Array


def widen(x: Array) -> Array:
    """``x`` in at least float32."""
    return x.astype(numpy.float32) if x.dtype == numpy.float16 else x


def narrow(x: Array, dtype: Any) -> Array:
    """``x`` in ``dtype``."""
    return x if x.dtype == dtype else x.astype(dtype)
