"""The members of ``ndarray`` that describe its memory, and hand that to other libraries."""

from __future__ import annotations

from typing import Any

import numpy

from kusari.extend import Array, Shape, get_device, kernels_of
from kusari_chainerx._runtime import ndarray
from kusari_chainerx.devices import ChainerxDevice, default_device

__all__ = ["from_dlpack", "ndarray"]

_DLPACK_CPU = 1


def from_dlpack(source: Any, device: Any = None) -> ndarray:
    """An array on the memory of a DLPack exporter, such as a PyTorch tensor.

    Args:
        source: The exporter.
        device: A device of ChainerX on that memory; by default 'native:0' or 'cuda:N'.
    """
    if not hasattr(source, "__dlpack_device__"):
        raise TypeError(f"from_dlpack: expected a DLPack exporter, got {type(source).__name__}")
    if device is None and isinstance(source, ndarray):
        device = source.device
    kind, index = source.__dlpack_device__()
    target = get_device(device or ("native:0" if kind == _DLPACK_CPU else f"cuda:{index}"))
    if not isinstance(target, ChainerxDevice):
        raise ValueError(f"from_dlpack: expected a device of ChainerX, got {target}")
    with target.fallback_device.create_context():
        return target.wrap(target.fallback_device.xp.from_dlpack(source))


def _below(array: Any) -> Array:
    return array.device.unwrap(array)


def _restore(values: Array, device: ChainerxDevice) -> ndarray:
    return device.from_host(values)


class _Members:
    """Each of these becomes a member of ``ndarray``."""

    # NumPy leaves ``its_array + this`` to the reflected methods. A Variable ranks higher still.
    __array_priority__ = 100

    @staticmethod
    def _create(shape: Any, dtype: Any, device: Any = None) -> ndarray:
        target = default_device() if device is None else get_device(device)
        if not isinstance(target, ChainerxDevice):
            raise ValueError(f"ndarray: expected a device of ChainerX, got {target}")
        return kernels_of(target).full(shape, 0, numpy.dtype(dtype))

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next along each axis."""
        return _below(self).strides

    @property
    def itemsize(self: Any) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> int:
        """The bytes of all elements."""
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie in C order without gaps."""
        return _below(self).flags.c_contiguous

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and self.device.kind != "cpu":
            raise ValueError(f"numpy.asarray: an array on {self.device} must be copied")
        return numpy.array(self.device.to_host(self), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return _below(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _below(self).__dlpack_device__()

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """Copies and pickles have the values and the device, not the autograd state."""
        return _restore, (self.device.to_host(self), self.device)

    def __copy__(self: Any) -> ndarray:
        return kernels_of(self.device).copy(self)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> ndarray:
        return kernels_of(self.device).copy(self)


for _name, _member in vars(_Members).items():
    if _name == "__array_priority__" or isinstance(_member, property) or callable(_member):
        setattr(ndarray, _name, _member)
