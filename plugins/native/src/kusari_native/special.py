"""Special functions of NumPy arrays, from SciPy, which loads on use."""

from __future__ import annotations

from collections.abc import Callable

import numpy

from kusari.extend import Array, KernelTable
from kusari_native.structure import narrow, widen

_NAMES = "erfc erfcx erfinv erfcinv ndtr ndtri log_ndtr gammaln digamma polygamma zeta"


def _from_scipy(name: str) -> Callable[..., Array]:
    def kernel(*operands: Array) -> Array:
        try:
            from scipy import special
        except ImportError as error:
            raise ImportError(f'{name} needs SciPy here: pip install "./core[scipy]"') from error
        result = getattr(special, name)(*map(widen, operands))
        return narrow(numpy.asarray(result), operands[-1].dtype)

    return kernel


def register(table: KernelTable) -> None:
    """Add the kernels to ``table``."""
    for name in _NAMES.split():
        table[name] = _from_scipy(name)
