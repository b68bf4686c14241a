"""Routines that join arrays, in their common dtype, or cut one into views."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy

from kusari.extend import Array, as_int, as_ints, normalize_axis
from kusari_chainerx import ndarray
from kusari_chainerx.api.errors import checks_shapes, mismatch
from kusari_chainerx.api.operands import one, promoted
from kusari_chainerx.api.shapes import atleast_1d, atleast_2d, atleast_3d, ravel
from kusari_chainerx.api.tracking import result

__all__ = [
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "split",
    "stack",
    "vsplit",
    "vstack",
]


def _several(operation: str, arrays: Iterable[Array]) -> tuple[Any, list[Any]]:
    k, xs = promoted(operation, list(arrays))
    if not xs:
        raise mismatch(operation, "at least one array")
    if any(x is None for x in xs):
        raise TypeError(f"{operation}: expected arrays, got None")
    return k, xs


@checks_shapes
def concatenate(arrays: Iterable[Array], axis: int | None = 0) -> Array:
    """Join arrays along an existing axis; with ``None``, flatten them first."""
    k, xs = _several("concatenate", map(ravel, arrays) if axis is None else arrays)
    axis = normalize_axis("concatenate", axis or 0, xs[0])
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        raise mismatch("concatenate", f"shapes that differ on axis {axis} only", *xs)
    return result(k.concat(xs, axis))


@checks_shapes
def stack(arrays: Iterable[Array], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis, which is ``axis`` of the result."""
    k, xs = _several("stack", arrays)
    shape, axis = xs[0].shape, normalize_axis("stack", axis, xs[0], xs[0].ndim + 1)
    if any(x.shape != shape for x in xs):
        raise mismatch("stack", "arrays of one shape", *xs)
    return result(k.concat([k.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in xs], axis))


def hstack(arrays: Iterable[Array]) -> Array:
    """Join arrays along axis 1; vectors and scalars are joined into one vector."""
    xs = [atleast_1d(x) for x in arrays]
    return concatenate(xs, 1 if xs and xs[0].ndim > 1 else 0)


def vstack(arrays: Iterable[Array]) -> Array:
    """Join arrays along axis 0, after :func:`atleast_2d`."""
    return concatenate(map(atleast_2d, arrays), 0)


def dstack(arrays: Iterable[Array]) -> Array:
    """Join arrays along axis 2, after :func:`atleast_3d`."""
    return concatenate(map(atleast_3d, arrays), 2)


@checks_shapes
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut along ``axis`` into so many equal pieces, or at the given positions."""
    (k, x), cuts = one("split", ary), indices_or_sections
    axis = normalize_axis("split", axis, x)
    length = x.shape[axis]
    if isinstance(cuts, (ndarray, numpy.ndarray, numpy.generic)):
        cuts = cuts.tolist()
    if isinstance(cuts, Iterable):
        positions = as_ints("split", "position", cuts)
        edges = [0, *(slice(position).indices(length)[1] for position in positions), length]
        sizes = tuple(stop - start for start, stop in pairwise(edges))
        if min(sizes) < 0:  # the pieces overlap
            spans = [(*[slice(None)] * axis, slice(*ends)) for ends in pairwise(edges)]
            return result([k.get_item(x, span) for span in spans])
    else:
        whole = isinstance(cuts, float) and cuts.is_integer()
        count = as_int("split", "number of pieces", int(cuts) if whole else cuts)
        if count < 1 or length % count:
            raise mismatch("split", f"axis {axis} to divide into {count} equal pieces", x)
        sizes = (length // count,) * count
    return result(list(k.split(x, sizes, axis)))


def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    """:func:`split` along axis 1, or along a vector."""
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    """:func:`split` of at least a matrix along axis 0."""
    if ary.ndim < 2:
        raise mismatch("vsplit", "at least two axes", ary)
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    """:func:`split` along axis 2."""
    return split(ary, indices_or_sections, 2)
