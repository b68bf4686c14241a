"""Objects that hold arrays, and the visitor that moves them all to another device."""

from __future__ import annotations

from typing import Any, Self

from kusari.autograd.variable import Variable
from kusari.devices.device import Device
from kusari.devices.movable import Movable
from kusari.devices.registry import get_device, host_device
from kusari.types import Array


class DeviceResidentsVisitor:
    """Is shown every array and Variable that a :class:`DeviceResident` holds."""

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        """See the holder itself."""
        raise NotImplementedError

    def visit_array(self, arr: Array) -> Array:
        """Return the array to hold in place of ``arr``."""
        raise NotImplementedError

    def visit_variable(self, param: Variable) -> None:
        """Change a Variable in place."""
        raise NotImplementedError


class DeviceResident(Movable):
    """Something whose arrays live on one device."""

    _device: Device | None = None  # the host, until it is moved

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        """Show ``visitor`` all that it holds. An override calls the base method too."""
        visitor.visit_device_resident(self)

    @property
    def device(self) -> Device:
        """Where it lives."""
        return self._device or host_device()

    @property
    def xp(self) -> Any:
        """The array module of its device."""
        return self.device.xp

    @property
    def _device_id(self) -> int | None:
        """The GPU's number, under the name that older Chainer code reads."""
        return int(self.device.name.partition(":")[2] or 0) if self.device.kind == "gpu" else None

    def to_device(self, device: Any) -> Self:
        """Move all that it holds to the device of that spec."""
        self.device_resident_accept(_Mover(get_device(device), self))
        return self


class _Mover(DeviceResidentsVisitor):
    """Also calls the ``to_gpu`` and ``to_cpu`` overrides of nested holders, which older code uses
    to move its own state."""

    def __init__(self, device: Device, root: DeviceResident) -> None:
        self._device, self._root = device, root

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        device_resident._device = device = self._device
        name = f"to_{device.kind}"
        if device_resident is self._root or (device.kind == "cpu" and device is not host_device()):
            return
        if getattr(type(device_resident), name) is not getattr(Movable, name):
            with device.create_context():
                getattr(device_resident, name)(*([device] if device.kind == "gpu" else []))

    def visit_array(self, arr: Array) -> Array:
        return self._device.send(arr)

    def visit_variable(self, param: Variable) -> None:
        param.to_device(self._device)
