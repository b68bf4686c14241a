"""Inputs and weights that depend on nothing but their names and shapes."""

from __future__ import annotations

import zlib
from typing import Any

import numpy

Array = Any


def _generator(name: str) -> numpy.random.Generator:
    return numpy.random.default_rng(zlib.crc32(name.encode()))


def values(name: str, *shape: int, scale: float = 1) -> Array:
    """Uniform float32 values with the standard deviation ``scale``."""
    array = _generator(name).random(shape, numpy.float32)
    array -= 0.5
    array *= scale * 12**0.5
    return array


def labels(name: str, classes: int, *shape: int) -> Array:
    """int32 values below ``classes``."""
    return (_generator(name).random(shape) * classes).astype(numpy.int32)


def weight(name: str, *shape: int) -> Array:
    """A parameter's first values. Its name is spelled as in PyTorch: ``blocks.0.norm.bias``."""
    if len(shape) > 1:
        return values(name, *shape, scale=numpy.prod(shape[1:]) ** -0.5)
    return values(name, *shape, scale=0.01) + numpy.float32(name.endswith("weight"))


def sequences(count: int, longest: int, units: int) -> list[Array]:
    """Sequences of 1 to ``longest`` steps, in no order."""
    lengths = labels("lengths", longest, count) + 1
    return numpy.split(values("x", lengths.sum(), units), lengths.cumsum()[:-1])
