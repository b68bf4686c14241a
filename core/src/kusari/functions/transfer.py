"""Functions that pass values on unchanged, on their device or to another."""

from __future__ import annotations

from typing import Any

from kusari.autograd.op import Op
from kusari.autograd.variable import Variable
from kusari.devices.device import Device
from kusari.devices.registry import get_device
from kusari.kernels import Kernels
from kusari.types import Array

__all__ = ["copy", "identity"]


class Identity(Op):
    def run(self, k: Kernels, *xs: Array) -> tuple[Array, ...]:
        return xs

    def vjp(self, k: Kernels, *gys: Array) -> tuple[Array, ...]:
        return gys


def identity(*inputs: Any) -> Any:
    """New Variables that hold the arrays of ``inputs``: one, or a tuple of several."""
    outputs = Identity().apply(inputs)
    return outputs[0] if len(outputs) == 1 else outputs


class Copy(Op):
    def __init__(self, destination: Device) -> None:
        self.destination = destination

    def run(self, k: Kernels, x: Array) -> Array:
        return self.destination.send_array(x)

    def _finish(self, outputs: list[Variable]) -> tuple[Variable, ...]:
        outputs[0]._device = self.destination
        return tuple(outputs)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        return Copy(self._device)(gy) if k.builds_graph else self._device.send_array(gy)


def copy(x: Any, dst: Any) -> Variable:
    """``x`` on the device ``dst``, sharing its memory if it is there already.

    The gradient goes back to the device of ``x``.
    """
    return Copy(get_device(dst))(x)
