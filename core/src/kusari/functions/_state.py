"""Arrays that a function uses without their being inputs in the graph, such as statistics."""

from __future__ import annotations

from kusari.devices.device import Device
from kusari.devices.dispatch import kernels_of
from kusari.devices.registry import device_of
from kusari.errors import DeviceMismatch
from kusari.kernels import compose
from kusari.types import Array


def expect_on(operation: str, device: Device, *arrays: Array) -> None:
    """Require ``arrays`` to be on the inputs' ``device``."""
    for array in arrays:
        if not device.is_array_supported(array):
            raise DeviceMismatch(
                f"{operation}: expected arrays on one device, got {device} and {device_of(array)}"
            )


def store(device: Device, target: Array, source: Array) -> None:
    """Overwrite ``target`` with as many values of any shape and dtype."""
    k = kernels_of(device)
    k.assign(target, compose.cast(k, k.reshape(source, target.shape), target.dtype))
