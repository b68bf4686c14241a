"""Routines that show the same elements in another shape or order: views, where possible."""

from __future__ import annotations

import math
from typing import Any

from kusari import extend
from kusari.extend import Array, Shape, as_ints, broadcast_shapes, normalize_axes, normalize_axis
from kusari_chainerx import ndarray
from kusari_chainerx.api.errors import checks_shapes, expect_choice, mismatch
from kusari_chainerx.api.operands import one
from kusari_chainerx.api.tracking import result

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_to",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "meshgrid",
    "moveaxis",
    "ravel",
    "repeat",
    "reshape",
    "rollaxis",
    "squeeze",
    "swapaxes",
    "tile",
    "transpose",
]


def reshape(a: Array, newshape: Any) -> Array:
    """The elements in C order in another shape, of which one negative length is inferred."""
    (k, a), shape = one("reshape", a), as_ints("reshape", "shape", newshape)
    known = [length for length in shape if length >= 0]
    if len(known) == len(shape) - 1 and (size := math.prod(known)):
        shape = tuple([a.size // size if length < 0 else length for length in shape])
    if math.prod(shape) != a.size or min(shape, default=0) < 0:
        raise mismatch("reshape", f"as many elements as the shape {newshape} has", a)
    return result(k.reshape(a, shape))


def ravel(a: Array) -> Array:
    """All elements as one vector, in C order."""
    k, a = one("ravel", a)
    return result(k.reshape(a, (a.size,)))


@checks_shapes
def transpose(a: Array, axes: Any = None) -> Array:
    """Permute the axes: axis ``i`` of the result is ``axes[i]``. By default, reverse them."""
    k, a = one("transpose", a)
    if axes is None:
        return result(k.transpose(a, tuple(range(a.ndim))[::-1]))
    order = tuple([normalize_axis("transpose", n, a) for n in as_ints("transpose", "axis", axes)])
    if sorted(order) != list(range(a.ndim)):
        raise mismatch("transpose", f"an array of which {axes} names each axis once", a)
    return result(k.transpose(a, order))


def broadcast_to(array: Array, shape: Any) -> Array:
    """A view that repeats ``array`` along new leading axes and axes of length 1."""
    (k, a), shape = one("broadcast_to", array), as_ints("broadcast_to", "shape", shape)
    if broadcast_shapes(a.shape, shape) != shape or min(shape, default=0) < 0:
        raise mismatch("broadcast_to", f"an array that broadcasts to {shape}", a)
    return result(k.broadcast_to(a, shape))


@checks_shapes
def _function(name: str, a: Array, *options: Any) -> Array:
    return result(getattr(extend.functions, name)(one(name, a)[1], *options))


def squeeze(a: Array, axis: Any = None) -> Array:
    """``a`` without the given axes, whose length is 1; by default without all such axes."""
    return _function("squeeze", a, axis)


def expand_dims(a: Array, axis: int) -> Array:
    """``a`` with a new axis of length 1, which is ``axis`` of the result."""
    return _function("expand_dims", a, axis)


def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    """``a`` with two axes exchanged."""
    return _function("swapaxes", a, axis1, axis2)


def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    """Move each ``source`` axis to its ``destination``; the other axes keep their order."""
    return _function("moveaxis", a, source, destination)


def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    """Move ``axis`` to just before the axis that is now ``start``."""
    return _function("rollaxis", a, axis, start)


def repeat(a: Array, repeats: Any, axis: Any = None) -> Array:
    """A copy with each element repeated along ``axis``, or each of the flattened ``a``.

    ``repeats`` is one count for all, or one for each position.
    """
    counts = repeats.tolist() if type(repeats) is ndarray else repeats
    return _function("repeat", a, counts, axis)


def tile(A: Array, reps: Any) -> Array:
    """``reps[i]`` copies of ``A`` side by side along each axis ``i``."""
    return _function("tile", A, reps)


@checks_shapes
def flip(m: Array, axis: Any = None) -> Array:
    """``m`` in reverse order along one axis, several, or by default all."""
    k, m = one("flip", m)
    axes = normalize_axes("flip", axis, m)
    steps = tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))
    return result(k.get_item(m, steps))


def fliplr(m: Array) -> Array:
    """``m[:, ::-1]``"""
    return flip(m, 1)


def flipud(m: Array) -> Array:
    """``m[::-1]``"""
    return flip(m, 0)


def _padded(x: Array, *shapes: Any) -> Array:
    """``x`` in the shape listed for its number of axes, where ``...`` stands for its own."""
    k, x = one("atleast_nd", x)
    shape: Shape = x.shape
    if x.ndim < len(shapes):
        shape = sum((shape if each is ... else (each,) for each in shapes[x.ndim]), ())
    return result(k.reshape(x, shape))


def atleast_1d(x: Array) -> Array:
    """A scalar as (1,); any other array as it is."""
    return _padded(x, (1,))


def atleast_2d(x: Array) -> Array:
    """A scalar as (1, 1) and a vector as (1, N); any other array as it is."""
    return _padded(x, (1, 1), (1, ...))


def atleast_3d(x: Array) -> Array:
    """A scalar as (1, 1, 1), a vector as (1, N, 1) and a matrix as (M, N, 1)."""
    return _padded(x, (1, 1, 1), (1, ..., 1), (..., 1))


def meshgrid(*xi: Array, indexing: str = "xy") -> list[Array]:
    """For each vector, its values along one axis of a grid. ``'xy'`` swaps the first two axes."""
    expect_choice("meshgrid", "indexing", indexing, "xy", "ij")
    vectors, axes = [ravel(x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].size for axis in axes]
    return [
        broadcast_to(reshape(x, [x.size if n == axis else 1 for n in range(len(xi))]), shape).copy()
        for x, axis in zip(vectors, axes, strict=True)
    ]
