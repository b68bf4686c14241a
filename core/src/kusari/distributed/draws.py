"""Has a step that draws random numbers, as ``GradientNoise`` does, draw the same on all ranks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy

from kusari.distributed.communicator import Communicator
from kusari.optimizer.base import Optimizer
from kusari.optimizer.settings import is_built_in
from kusari.optimizer_hooks import GradientNoise
from kusari.protocols.parameter import Parameter
from kusari.runtime.registry import host_device
from kusari.training import stored


def _any_may_draw(hooks: Any) -> bool:
    kinds = (type(hook) for _, hook in hooks.values())
    return any(
        kind.__module__ != GradientNoise.__module__ or kind is GradientNoise for kind in kinds
    )


def may_draw(optimizer: Optimizer, params: Iterable[Parameter]) -> bool:
    """Whether its step runs ``GradientNoise``, or any code of the program's."""
    rules = (getattr(param, "update_rule", None) for param in params)
    return any(
        not is_built_in(each) or _any_may_draw(each._hooks)
        for each in (optimizer, *rules)
        if each is not None
    )


class CommonDraws:
    """A block in which the host and the model's device draw from rank 0's generators.

    Entering is collective. A generator that was in another state gets that back afterwards.
    """

    def __init__(self, comm: Communicator, optimizer: Optimizer) -> None:
        self._comm, self._devices = comm, (host_device(), optimizer.target.device)
        self._apart: list[tuple[Any, Any]] = []

    def __enter__(self) -> None:
        own = [device.random_state() for device in self._devices]
        kinds = [type(device).__name__ for device in self._devices]
        self._apart, firsts = [], self._comm.bcast_obj(list(zip(kinds, own, strict=True)))
        for device, state, (kind, first) in zip(self._devices, own, firsts, strict=True):
            if kind == type(device).__name__ and stored.encode(state) != stored.encode(first):
                device.set_random_state(first)
                self._apart.append((device, state))

    def __exit__(self, *exception: object) -> None:
        while self._apart:
            device, state = self._apart.pop()
            device.set_random_state(state)

    @contextlib.contextmanager
    def apart(self, step: int) -> Iterator[None]:
        """A part of the block in which each rank has a stream of its own, anew for each step."""
        common = [device.random_state() for device in self._devices]
        entropy = numpy.random.randint(2**31), self._comm.rank, step
        seeds = numpy.random.SeedSequence(entropy).generate_state(len(common)).tolist()
        try:
            for device, seed in zip(self._devices, seeds, strict=True):
                device.seed(seed)
            yield
        finally:
            for device, state in zip(self._devices, common, strict=True):
                device.set_random_state(state)
