"""Who decides in which order an epoch visits the examples."""

from __future__ import annotations

from typing import Any

import numpy

from kusari.devices.device import HostArray
from kusari.serializer import Deserializer


class OrderSampler:
    """Called before each epoch. One that has state of its own may define ``serialize``."""

    def __call__(self, current_order: HostArray, current_position: int) -> HostArray:
        """The indices for the next epoch, as many each time."""
        raise NotImplementedError


class ShuffleOrderSampler(OrderSampler):
    """A random permutation, from a ``numpy.random.RandomState`` if one is given."""

    def __init__(self, random_state: Any = None) -> None:
        self._random = random_state

    def __call__(self, current_order: HostArray, current_position: int) -> HostArray:
        return (self._random or numpy.random).permutation(len(current_order))

    def serialize(self, serializer: Any) -> None:
        """Save or load the state of the given generator."""
        if not isinstance(self._random, numpy.random.RandomState):
            return
        state: Any = self._random.get_state(legacy=False)
        words = state["state"]
        if state["bit_generator"] == "MT19937":
            words["key"] = serializer("key", words["key"].copy())
            words["pos"] = serializer("position", words["pos"])
            if isinstance(serializer, Deserializer):
                if not 0 <= words["pos"] <= len(words["key"]):
                    raise ValueError(f"the shuffler's saved position {words['pos']} is impossible")
                self._random.set_state(state)
