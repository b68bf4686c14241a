"""Lets a lazily shaped parameter get the same first values on every rank, with no message.

Its first values are used at once, in the midst of a forward pass that not every rank may take.
So the ranks agree beforehand on a random stream: rank 0's ``numpy.random`` as it then stands.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator
from typing import Any

import numpy

from kusari.distributed.communicator import Communicator
from kusari.link_hooks.spectral_normalization import SpectralNormalization
from kusari.protocols.initializer import fill
from kusari.protocols.link import Link
from kusari.runtime.registry import to_host
from kusari.runtime.types import Array
from kusari.training import stored


def _state() -> Any:
    return numpy.random.get_state(legacy=False)


class _Stream:
    """A state of ``numpy.random`` that all ranks share."""

    state: Any = None

    def fill(self, initializer: Any, array: Array) -> None:
        own = _state()
        in_step = stored.encode(own) == stored.encode(self.state)
        numpy.random.set_state(self.state)
        try:
            initializer(array)
            self.state = _state()
        finally:
            if not in_step:  # else it goes on as a process of its own would
                numpy.random.set_state(own)


class _SharedDraw:
    """Stands in for an initializer until that has been used once. A copy is the plain one."""

    def __init__(self, holder: Any, name: str, stream: _Stream) -> None:
        self._holder, self._name, self._stream = weakref.ref(holder), name, stream
        self._initializer = getattr(holder, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._initializer, name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return copy.copy, (self._initializer,)

    def __call__(self, array: Array) -> None:
        holder = self._holder()
        if getattr(holder, self._name, None) is self:
            setattr(holder, self._name, self._initializer)
            self._stream.fill(self._initializer, array)
        else:
            self._initializer(array)


_streams: weakref.WeakKeyDictionary[Communicator, _Stream] = weakref.WeakKeyDictionary()


def _spectral_hooks(model: Link) -> Iterator[tuple[Link, SpectralNormalization]]:
    for link in model.links():
        for hook in (link._local_link_hooks or {}).values():
            if isinstance(hook, SpectralNormalization):
                yield link, hook


def share_draws(comm: Communicator, model: Link) -> None:
    """Have the parameters and singular vectors that have no array yet draw it from the stream."""
    stream = _streams.setdefault(comm, _Stream())
    stream.state = comm.bcast_obj(_state())
    waiting: list[tuple[Any, str]] = [
        (p, "initializer") for p in model.params() if not p.is_initialized
    ]
    for link, hook in _spectral_hooks(model):
        waiting += [] if hasattr(link, hook.vector_name) else [(hook, "_initializer")]
    for holder, name in waiting:
        if not isinstance(getattr(holder, name), _SharedDraw):
            setattr(holder, name, _SharedDraw(holder, name, stream))


def _vectors(model: Link) -> list[Array]:
    return [getattr(link, hook.vector_name, None) for link, hook in _spectral_hooks(model)]


def vectors_of(model: Link) -> dict[int, Array]:
    """Those that spectral normalization has drawn, by ``id``."""
    return {id(u): u for u in _vectors(model) if u is not None}


def share_vectors(comm: Communicator, model: Link) -> dict[int, Array]:
    """Give those the values that they have on rank 0, and return them."""
    own = _vectors(model)
    firsts = comm.bcast_obj([None if u is None else to_host(u) for u in own])
    for u, first in zip(own, firsts, strict=False):
        if u is not None and first is not None:
            fill(u, first)
    return vectors_of(model)
