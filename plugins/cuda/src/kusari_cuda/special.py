"""Special functions, from CuPy's counterpart of SciPy, which loads on use."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from kusari.extend import Array, KernelTable
from kusari_cuda.fused.launcher import accumulator

_NAMES = "erfc erfcx erfinv erfcinv ndtr ndtri log_ndtr gammaln digamma polygamma zeta"


def _from_cupyx(name: str) -> Callable[..., Array]:
    def kernel(*operands: Array) -> Array:
        function = getattr(importlib.import_module("cupyx.scipy.special"), name)
        dtype = operands[-1].dtype
        wide = [x.astype(accumulator(dtype), copy=False) for x in operands]
        return function(*wide).astype(dtype, copy=False)

    return kernel


def register(table: KernelTable) -> None:
    """Add the kernels to ``table``."""
    for name in _NAMES.split():
        table[name] = _from_cupyx(name)
