"""``numpy.random``'s functions with the keywords ``dtype`` and ``device``.

They draw on the host from NumPy's global generator, so a seed gives the same values everywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from kusari.extend import Array
from kusari_chainerx import ndarray
from kusari_chainerx.api.creation import asarray, to_numpy

__all__ = ["normal", "shuffle", "uniform"]

_STATE = ("seed", "get_state", "set_state", "default_rng", "bytes")


def _sampler(name: str) -> Callable[..., Array]:
    def on_host(value: Any) -> Any:
        return to_numpy(value, copy=False) if type(value) is ndarray else value

    def draw(*args: Any, dtype: Any = None, device: Any = None, **kwargs: Any) -> Array:
        options = {key: on_host(value) for key, value in kwargs.items()}
        return asarray(getattr(numpy.random, name)(*map(on_host, args), **options), dtype, device)

    draw.__name__ = draw.__qualname__ = name
    draw.__doc__ = f"``numpy.random.{name}``, with the keywords ``dtype`` and ``device``."
    return draw


normal, uniform = _sampler("normal"), _sampler("uniform")


def shuffle(x: Any) -> None:
    """Put the rows of an array, or the items of a list, into random order in place."""
    if type(x) is ndarray:
        x[...] = x[numpy.random.permutation(len(x))]
    else:
        numpy.random.shuffle(x)


def __getattr__(name: str) -> Any:
    member = None if name.startswith("_") else getattr(numpy.random, name, None)
    if not callable(member):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return member if name in _STATE or isinstance(member, type) else _sampler(name)
