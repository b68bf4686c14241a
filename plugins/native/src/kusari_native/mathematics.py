"""Rarer elementwise functions and scans over ``xp``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.extend import Array, KernelTable
from kusari_native.structure import narrow, widen

_ELEMENTWISE = "floor fmod log2 log10 tan arcsin arccos arctan arctan2 sinh cosh arctanh"


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernels to ``table``."""

    def elementwise(name: str) -> Callable[..., Array]:
        return lambda *operands: xp.asarray(getattr(xp, name)(*operands))

    for name in _ELEMENTWISE.split():
        table[name] = elementwise(name)

    table["cumsum"] = lambda x, axis: narrow(xp.cumsum(widen(x), axis=axis), x.dtype)
    table["cumprod"] = lambda x, axis: narrow(xp.cumprod(widen(x), axis=axis), x.dtype)
    table["argsort"] = lambda x, axis: xp.argsort(x, axis=axis, kind="stable")
