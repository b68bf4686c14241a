"""Comparisons and truth values. The results are booleans, and track nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from kusari.extend import Array
from kusari_chainerx import ndarray
from kusari_chainerx.api.arithmetic import binary
from kusari_chainerx.api.dtypes import BOOL, FLOAT64, NUMBERS, Dtype, holds
from kusari_chainerx.api.elementwise import unary
from kusari_chainerx.api.operands import filled, pair, real, truth
from kusari_chainerx.api.tracking import values_of
from kusari_chainerx.api.writing import store

__all__ = [
    "equal",
    "greater",
    "greater_equal",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
]


def _comparison(name: str, symbol: str) -> Callable[..., Array]:
    def routine(x1: Any, x2: Any, out: Array = None) -> Array:
        def roomy(operation: str, dtype: Dtype) -> Dtype:
            fits = all(holds(dtype, x) for x in (x1, x2) if isinstance(x, NUMBERS))
            return dtype if fits else FLOAT64

        a, b = (values_of(x) if type(x) is ndarray else x for x in (x1, x2))
        k, a, b = pair(name, a, b, roomy)
        y = getattr(k, name)(a, b)
        return y if out is None else store(name, out, y)

    routine.__name__ = routine.__qualname__ = name
    routine.__doc__ = f"``x1 {symbol} x2``"
    return routine


equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")


def _logical(name: str, combine: Callable[..., Any], doc: str) -> Callable[..., Array]:
    return binary(name, lambda k, a, b: combine(k, *filled(k, a, b)), lambda *_: BOOL, doc)


logical_and = _logical("logical_and", lambda k, a, b: k.where(a, b, False), "Whether both hold.")
logical_or = _logical("logical_or", lambda k, a, b: k.where(a, True, b), "Whether either holds.")
logical_xor = _logical("logical_xor", lambda k, a, b: k.not_equal(a, b), "Whether only one holds.")
logical_not = unary("logical_not", lambda k, x: k.equal(truth(k, x), False), None, "``x == 0``")
isnan = unary("isnan", lambda k, x: k.not_equal(x, x), None, "Where ``x`` is NaN.")
isinf = unary("isinf", lambda k, x: k.equal(k.abs(x), math.inf), real, "Where ``x`` is infinite.")
isfinite = unary("isfinite", "isfinite", real, "Where ``x`` is neither infinite nor NaN.")
