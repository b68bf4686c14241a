"""Shows users' array code the arrays of a device's ``fallback_device``, on the same memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, MutableMapping
from typing import Any

from kusari.autograd.variable import Variable, as_array
from kusari.devices.device import Device


def unwrapped(device: Device, value: Any) -> Any:
    """``value`` with views in the place of the device's arrays, in lists and tuples too."""
    if device.is_array_supported(value):
        return device.unwrap(value)
    if type(value) in (tuple, list) and any(map(device.is_array_supported, value)):
        return type(value)(unwrapped(device, each) for each in value)
    return value


def wrapped(device: Device, value: Any) -> Any:
    """The inverse of :func:`unwrapped`, which also looks into dictionaries."""
    if type(value) in (tuple, list):
        return type(value)(wrapped(device, each) for each in value)
    if type(value) is dict:
        return {key: wrapped(device, each) for key, each in value.items()}
    below = device.fallback_device
    return device.wrap(value) if below and below.is_array_supported(value) else value


def unwrap_values(device: Device, values: MutableMapping[str, Any]) -> None:
    """Put views in the place of the device's arrays among ``values``."""
    for name, value in list(values.items()):
        if (view := unwrapped(device, value)) is not value:
            values[name] = view


@contextlib.contextmanager
def viewing(param: Variable, state: MutableMapping[str, Any]) -> Iterator[None]:
    """Have a parameter and an update rule's ``state`` on the fallback device for a block."""
    device, below = param._device, param._device.fallback_device
    assert below is not None
    array, grad, held = param._array, param._grad, dict(state)
    array_view, grad_view = unwrapped(device, array), unwrapped(device, as_array(grad))
    unwrap_values(device, state)
    views = dict(state)
    param._device, param._array, param._grad = below, array_view, grad_view
    try:
        with below.create_context():
            yield
    finally:
        for name, value in list(state.items()):
            state[name] = (
                held[name] if name in views and value is views[name] else wrapped(device, value)
            )
        new_grad = param._grad
        param._grad = grad if new_grad is grad_view else wrapped(device, as_array(new_grad))
        param._device = device
        param.array = array if param._array is array_view else wrapped(device, param._array)
