"""Strides: which ones a kernel wants, and how to walk from any others. All of it is cached."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy

from kusari.extend import Shape

cached = functools.lru_cache(maxsize=4096)
_MAX_AXES = 8  # as in copy.cu


def struct(fields: Sequence[int]) -> Any:
    """64-bit integers as one by-value kernel argument."""
    return numpy.array(fields, numpy.int64).view(f"V{8 * len(fields)}")


@cached
def in_order(shape: Shape, order: Shape, itemsize: int) -> Shape:
    """Dense strides for axes in this order, from the outermost to the innermost."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


@cached
def innermost(shape: Shape, axis: int, itemsize: int) -> Shape:
    """Dense strides in C order, but with ``axis`` moved last: -1 is C order, 1 is channels-last."""
    axes = list(range(len(shape)))
    return in_order(shape, tuple(sorted(axes, key=lambda each: each == axis)), itemsize)


@cached
def heads_together(shape: Shape, itemsize: int) -> Shape:
    """Dense strides for attention's (B, H, L, E) as the layers around it have it: (B, L, H, E)."""
    return in_order(shape, (0, 2, 1, 3), itemsize)


@cached
def same_order(shape: Shape, strides: Shape, itemsize: int) -> Shape:
    """Dense strides that order the axes as ``strides`` do; C order for a broadcast array."""
    if any(stride == 0 and length > 1 for length, stride in zip(shape, strides, strict=True)):
        return innermost(shape, -1, itemsize)
    return in_order(shape, order_of(shape, strides), itemsize)


def order_of(shape: Shape, strides: Shape) -> Shape:
    """The axes, from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(shape)), key=lambda a: (-abs(strides[a]), shape[a] == 1)))


@cached
def equivalent(shape: Shape, first: Shape, second: Shape) -> bool:
    """Whether two sets of strides address the same elements."""
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, first, second, strict=True))


@cached
def walk(
    shape: Shape, source: Shape, target: Shape, itemsize: int, misalignment: int
) -> tuple[Any, int] | None:
    """The ``Walk`` and the thread count of ``strided_copy``, or ``None`` if it cannot do it."""
    runs = [[itemsize, 1]]  # lengths and source strides in bytes, innermost first
    for axis in sorted(range(len(shape)), key=target.__getitem__):
        if shape[axis] > 1 and source[axis] == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= shape[axis]
        elif shape[axis] > 1:
            runs.append([shape[axis], source[axis]])
    unit = math.gcd(16, misalignment, runs[0][0], *(stride for _, stride in runs[1:]))
    runs[0] = [runs[0][0] // unit, unit]
    runs = [run for run in runs if run[0] > 1]
    threads, padding = math.prod(length for length, _ in runs), [0] * (_MAX_AXES - len(runs))
    if len(runs) > _MAX_AXES or threads >= 2**32:
        return None
    lengths, strides = [run[0] for run in runs], [run[1] for run in runs]
    return struct([len(runs), unit, *lengths, *padding, *strides, *padding]), threads


def lanes(length: int, itemsize: int) -> int:
    """How many elements a thread can move at a time along an innermost axis of ``length``."""
    widest = 16 // itemsize
    return 1 if length % widest else widest
