"""Giving a block of code random streams of its own in place of the global ones.

Datasets and order samplers call ``numpy.random.rand`` or ``random.random`` wherever they like. For
a run to repeat, what they get must not depend on which worker ran them, or when.
"""

from __future__ import annotations

import contextlib
import os
import random
import threading
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy

#: A seed, what the stream is for, and a count.
Key = tuple[int, int, int]
ORDER, EXAMPLE, PRIVATE = 0, 1, 2

_NUMPY_GLOBAL, _PYTHON_GLOBAL = numpy.random.rand.__self__, random.random.__self__  # type: ignore[attr-defined]
_DRAWS = {
    module.__name__: {
        name for name, value in vars(module).items() if getattr(value, "__self__", None) is shared
    }
    | {"seed"}
    for module, shared in ((numpy.random, _NUMPY_GLOBAL), (random, _PYTHON_GLOBAL))
}


def draw_seed(consume: bool) -> int:
    """A seed that follows from ``numpy.random``'s state, which moves on only if ``consume``."""
    before = numpy.random.get_state(legacy=False)
    seed = int(numpy.random.randint(2**63, dtype=numpy.int64))
    if not consume:
        numpy.random.set_state(before)
    return seed


def private(generators: Iterable[Any]) -> list[Any]:
    """Those that are not behind ``numpy.random`` and ``random``."""
    return [each for each in generators if each is not _NUMPY_GLOBAL and each is not _PYTHON_GLOBAL]


def seed_from(generator: Any) -> int:
    """Draw a seed from a ``Random``, a ``RandomState`` or a ``BitGenerator``."""
    if isinstance(generator, random.Random):
        return generator.getrandbits(63)
    if isinstance(generator, numpy.random.BitGenerator):
        return int(generator.random_raw()) >> 1
    return int(generator.randint(2**63, dtype=numpy.int64))


def reseed(generator: Any, key: Key) -> None:
    """Put a generator at the start of the stream ``key``."""
    seed, purpose, count = key
    words = [purpose, *divmod(seed, 2**32), *divmod(count, 2**32)]
    if generator is random or isinstance(generator, random.Random):
        generator.seed((seed << 72) | (count << 8) | (purpose + 2))
    elif isinstance(generator, numpy.random.BitGenerator):
        generator.state = type(generator)(words).state
    else:
        generator.seed(words)


def seed_process(key: Key) -> None:
    """Seed the global generators. This is for a worker that has a process to itself."""
    reseed(numpy.random, key)
    reseed(random, key)


class _ThreadStreams(threading.local):
    key: Key | None = None

    def __init__(self) -> None:
        self.generators: dict[str, Any] = {}
        self.seeded: set[str] = set()

    def generator(self, module: str, key: Key) -> Any:
        if module not in self.generators:
            self.generators[module] = (
                random.Random(0) if module == "random" else numpy.random.RandomState(0)
            )
        if module not in self.seeded:  # on first use, as most examples draw nothing
            self.seeded.add(module)
            reseed(self.generators[module], key)
        return self.generators[module]


_streams = _ThreadStreams()


class _Routed(ModuleType):
    """A module whose random functions are, inside :func:`own_streams`, those of the thread."""

    def __getattribute__(self, name: str) -> Any:
        if (key := _streams.key) is not None:
            module = super().__getattribute__("__name__")
            if name in _DRAWS[module]:
                return getattr(_streams.generator(module, key), name)
        return super().__getattribute__(name)


_lock = threading.Lock()
_users = 0


@contextlib.contextmanager
def own_streams() -> Iterator[None]:
    """Let this thread call :func:`seed_thread`. Other threads keep the global generators."""
    global _users
    outer = _streams.key, _streams.generators, _streams.seeded
    if _streams.key is not None:
        _streams.generators, _streams.seeded = {}, set()
    with _lock:
        _users += 1
        numpy.random.__class__ = random.__class__ = _Routed
    try:
        yield
    finally:
        _streams.key, _streams.generators, _streams.seeded = outer
        with _lock:
            _users -= 1
            if not _users:
                numpy.random.__class__ = random.__class__ = ModuleType


def seed_thread(key: Key) -> None:
    """Have ``numpy.random.f`` and ``random.f`` draw from the stream ``key`` in this thread."""
    _streams.key = key
    _streams.seeded.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()  # a loading thread may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
