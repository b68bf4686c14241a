"""The eigendecomposition over ``xp``."""

from __future__ import annotations

from typing import Any

from kusari.extend import Array, KernelTable
from kusari_native.structure import narrow, widen


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernel to ``table``."""

    @table.kernel
    def eigh(a: Array) -> tuple[Array, Array]:
        values, vectors = xp.linalg.eigh(widen(a))
        vectors = xp.where(vectors[..., :1, :] < 0, -vectors, vectors)
        return narrow(values, a.dtype), narrow(vectors, a.dtype)
