"""Objects of NVIDIA's libraries, which are destroyed with their owners."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Handle:
    """Holds the pointer ``value``, and is accepted by ctypes in its place."""

    def __init__(self, value: int, destroy: Callable[[int], object]) -> None:
        self.value = self._as_parameter_ = value
        weakref.finalize(self, destroy, value).atexit = False  # CUDA may have shut down by then


class PerThread(threading.local, Generic[_T]):
    """One ``value`` for each thread, made on first use: library handles are not thread-safe."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make

    @functools.cached_property
    def value(self) -> _T:
        return self._make()
