"""CuPy's global random generator, in a form whose whole state is one number.

cuRAND cannot tell where in its stream it is, so a snapshot could not restore CuPy's own generator.
This one seeds cuRAND anew for each draw, from the key that CuPy's other samplers count on.
"""

from __future__ import annotations

import functools
import os
import threading

import cupy

from kusari_cuda.handles import Handle

_PHILOX = 161  # CURAND_RNG_PSEUDO_PHILOX4_32_10, which costs nothing to seed
_KEY_STEP = 0x9E3779B97F4A7C15  # far from small numbers, so that seeds 1 and 2 share no keys


class KeyedState(cupy.random.RandomState):  # type: ignore[misc]
    """A ``RandomState`` that touches its GPU only at the first draw."""

    def __init__(self, key: int) -> None:
        self._lock = threading.RLock()
        self.method, self._rk_seed = _PHILOX, key

    @functools.cached_property
    def _handle(self) -> Handle:
        curand = cupy.cuda.curand
        return Handle(curand.createGenerator(self.method), curand.destroyGenerator)

    @property
    def _generator(self) -> int:
        generator, curand = self._handle.value, cupy.cuda.curand
        curand.setPseudoRandomGeneratorSeed(generator, next_key(self))
        curand.setGeneratorOffset(generator, 0)
        return generator


def next_key(state: cupy.random.RandomState) -> int:
    """A key for one draw."""
    return int(state._get_seed(_KEY_STEP))


def install(index: int) -> None:
    """Make it the generator of a GPU, with the seed that the one before it was given."""
    states = cupy.random._generator._random_states
    if index in states:
        states[index] = KeyedState(int(states[index]._rk_seed))
    else:
        seed = os.environ.get("CUPY_SEED")
        states[index] = KeyedState(int(seed) if seed else int.from_bytes(os.urandom(8)))
