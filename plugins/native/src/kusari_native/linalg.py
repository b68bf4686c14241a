"""Matrix products, decompositions and the Fourier transform over ``xp``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.extend import Array, KernelTable
from kusari_native.precision import narrow, widen


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernels to ``table``."""

    def from_linalg(name: str) -> Callable[[Array], Array]:
        return lambda a: narrow(xp.asarray(getattr(xp.linalg, name)(widen(a))), a.dtype)

    for name in ("det", "inv", "cholesky"):
        table[name] = from_linalg(name)

    @table.kernel
    def matmul(a: Array, b: Array) -> Array:
        return narrow(xp.matmul(widen(a), widen(b)), a.dtype)

    @table.kernel
    def eigh(a: Array) -> tuple[Array, Array]:
        values, vectors = xp.linalg.eigh(widen(a))
        vectors = xp.where(vectors[..., :1, :] < 0, -vectors, vectors)
        return narrow(values, a.dtype), narrow(vectors, a.dtype)

    @table.kernel
    def fft(real: Array, imag: Array) -> tuple[Array, Array]:
        spectrum = xp.fft.fft(widen(real) + 1j * widen(imag))
        return spectrum.real.astype(real.dtype), spectrum.imag.astype(real.dtype)
