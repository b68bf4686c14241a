"""Running one test on many backends."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, Self

from kusari.configuration import using_config
from kusari.devices.device import Device
from kusari.devices.registry import get_device
from kusari.plugins.loader import plugins


class BackendConfig:
    """A device and config flags, which are in force inside a ``with`` block."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._flags = {"use_overlays": False, **params}
        self._spec = self._flags.pop("device", -1)
        self._blocks: list[contextlib.ExitStack] = []

    @property
    def device(self) -> Device:
        """Where the test's arrays go."""
        return get_device(self._spec)

    @property
    def xp(self) -> Any:
        """The device's array module."""
        return self.device.xp

    def get_array(self, np_array: Any) -> Any:
        """Send a NumPy array, or nested lists and tuples of them, to the device."""
        return self.device.send(np_array)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            for name, value in self._flags.items():
                stack.enter_context(using_config(name, value))
            stack.enter_context(self.device.create_context())
            self._blocks.append(stack.pop_all())
        return self

    def __exit__(self, *_: object) -> None:
        self._blocks.pop().close()


def all_backends() -> list[dict[str, Any]]:
    """The configurations that the installed plugins want tested."""
    return [dict(each) for offers in plugins().hook.kusari_test_backends()[::-1] for each in offers]
