"""Shows users' array code the arrays of a device's ``fallback_device``, on the same memory."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy

from kusari.autograd.late import late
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


def wrap_values(device: Device, values: MutableMapping[str, Any]) -> None:
    """The inverse of :func:`unwrap_values`."""
    below = device.fallback_device
    assert below is not None
    for name, value in list(values.items()):
        if any(map(below.is_array_supported, value if type(value) in (tuple, list) else (value,))):
            values[name] = wrapped(device, value)


class _Mixing(threading.local):
    device: Any = None


_mixing = _Mixing()


@contextlib.contextmanager
def mixing(device: Device) -> Iterator[None]:
    """A block on ``device`` whose functions also take operands on its fallback device."""
    previous, _mixing.device = _mixing.device, device
    try:
        with device.create_context():
            yield
    finally:
        _mixing.device = previous


def mix(first: Device, second: Device) -> bool:
    """Whether these are the two devices of the :func:`mixing` block that this thread is in."""
    device = _mixing.device
    return device is not None and {first.memory, second.memory} == {device, device.fallback_device}


def raised(operand: Any) -> Any:
    """An array or a Variable on the fallback device of the :func:`mixing` block, on its device."""
    device = _mixing.device
    if as_array(operand) is None:
        return Variable._wrap(None, device)
    if not isinstance(operand, Variable):
        return wrapped(
            device, numpy.asarray(operand) if isinstance(operand, numpy.generic) else operand
        )
    return (
        late.copy(operand, device) if operand._device.memory is device.fallback_device else operand
    )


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
