"""Where the elements of an array lie in memory, worked out on the host from its strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from kusari.extend import Array, KernelTable, Shape


def _addresses(shape: Shape, strides: Sequence[int]) -> Array:
    addresses = numpy.zeros((), numpy.int64)
    for length, stride in zip(shape, strides, strict=True):
        addresses = numpy.add.outer(addresses, numpy.arange(length) * stride)
    return addresses


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernel to ``table``."""

    @table.kernel
    def strided_positions(x: Array, shape: Shape, strides: Shape, offset: int | None) -> Array:
        held = _addresses(x.shape, [stride // x.dtype.itemsize for stride in x.strides]).ravel()
        wanted = _addresses(shape, strides) + (0 if offset is None else held.min() + offset)
        order = held.argsort(stable=True)
        nearest = order.take(held[order].searchsorted(wanted), mode="clip")
        return xp.asarray(numpy.where(held[nearest] == wanted, nearest, -1))
