"""Kernels that only NumPy itself can run. Other devices reach them through the host."""

from __future__ import annotations

import numpy

from kusari.extend import Array, KernelTable, Shape
from kusari_native.structure import narrow, widen


def random_uniform(shape: Shape) -> Array:
    # The stream behind numpy.random.seed, through the interface that can draw float32.
    stream = numpy.random.get_bit_generator()  # type: ignore[attr-defined]
    return numpy.random.Generator(stream).random(shape, numpy.float32)


def erf(x: Array) -> Array:
    try:
        from scipy import special
    except ImportError as error:
        raise ImportError('erf needs SciPy here: pip install "./core[scipy]"') from error
    return narrow(numpy.asarray(special.erf(widen(x))), x.dtype)


def register(table: KernelTable) -> None:
    """Add the kernels to ``table``."""
    table.kernel(random_uniform)
    table.kernel(erf)
