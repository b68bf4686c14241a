"""Kernels that only NumPy and SciPy can run. Other devices reach them through the host."""

from __future__ import annotations

from collections.abc import Callable

import numpy

from kusari.extend import Array, KernelTable, Shape
from kusari_native.precision import narrow, widen

_SPECIAL = "erf erfc erfcx erfinv erfcinv ndtr ndtri log_ndtr gammaln digamma polygamma zeta"


def random_uniform(shape: Shape) -> Array:
    # The stream behind numpy.random.seed, through the interface that can draw float32.
    stream = numpy.random.get_bit_generator()  # type: ignore[attr-defined]
    return numpy.random.Generator(stream).random(shape, numpy.float32)


def _from_scipy(name: str) -> Callable[..., Array]:
    def kernel(*operands: Array) -> Array:
        try:
            from scipy import special
        except ImportError as error:
            raise ImportError(f"{name} needs SciPy here: install kusari[scipy]") from error
        result = getattr(special, name)(*map(widen, operands))
        return narrow(numpy.asarray(result), operands[-1].dtype)

    return kernel


def register(table: KernelTable) -> None:
    """Add the kernels to ``table``."""
    table.kernel(random_uniform)
    for name in _SPECIAL.split():
        table[name] = _from_scipy(name)
