"""ChainerX's names for Kusari's registry of devices."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from kusari import extend
from kusari.extend import Backend
from kusari_chainerx.api.errors import BackendError
from kusari_chainerx.devices import ChainerxDevice as Device
from kusari_chainerx.devices import default_device

__all__ = [
    "Backend",
    "Context",
    "Device",
    "get_backend",
    "get_default_context",
    "get_default_device",
    "get_device",
    "get_global_default_context",
    "set_default_device",
    "using_device",
]


def get_device(device: Any = None, index: int | None = None) -> Device:
    """The device of a name such as ``'native:0'``, or of a backend's name and an ``index``.

    A device is returned as it is, and ``None`` gives the default.
    """
    if device is None:
        return default_device()
    spec = device if index is None else f"{device}:{index}"
    try:
        found = extend.get_device(spec)
    except (ValueError, extend.BackendUnavailable) as error:
        raise BackendError(str(error)) from error
    if not isinstance(found, Device):
        raise BackendError(
            f"get_device: expected a ChainerX device such as 'native:0', got {found}"
        )
    return found


def get_default_device() -> Device:
    """Where this thread creates arrays if no device is named."""
    return default_device()


def set_default_device(device: Any, index: int | None = None) -> None:
    """Create this thread's arrays on that device from now on; ``None`` means ``'native:0'``."""
    get_device("native:0" if device is None else device, index).use()


class using_device:
    """A block in which this thread creates arrays on ``device``."""

    def __init__(self, device: Any, index: int | None = None) -> None:
        self.device = get_device(device, index)
        self._entered: list[contextlib.AbstractContextManager[Any]] = []

    def __enter__(self) -> using_device:
        self._entered.append(self.device.create_context())
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(None, None, None)


def get_backend(backend_name: str) -> Backend:
    """The backend ``'native'`` or ``'cuda'``."""
    return get_device(backend_name, 0).backend


class Context:
    """A way to the backends and devices. All contexts lead to the same ones."""

    get_backend = staticmethod(get_backend)
    get_device = staticmethod(get_device)


@functools.cache
def get_default_context() -> Context:
    """The context of all devices."""
    return Context()


get_global_default_context = get_default_context
