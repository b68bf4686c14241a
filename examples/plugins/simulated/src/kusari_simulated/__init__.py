"""A simulated accelerator with two devices. Code that passes on it assumes nothing of the host."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from kusari.extend import Array, Backend, Device, KernelTable, Shape, array_kernels, hookimpl
from kusari_simulated.arrays import SimArray, current, require_device, xp

KUSARI_API = 1


class SimDevice(Device):
    kind = "gpu"
    array_type = SimArray
    xp = xp

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"@sim:{index}"

    def from_host(self, array: Array) -> Array:
        return SimArray(array.copy(), self.index)

    def to_host(self, array: Array) -> Array:
        return array.get()

    def is_array_supported(self, array: Any) -> bool:
        return isinstance(array, SimArray) and array.index == self.index

    def kernel_table(self) -> KernelTable:
        return _table()

    def use(self) -> None:
        current.index = self.index

    @contextlib.contextmanager
    def create_context(self) -> Iterator[None]:
        previous, current.index = current.index, self.index
        try:
            yield
        finally:
            current.index = previous

    def wrap_kernel(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def on_this_device(*args: Any) -> Any:
            require_device(self.index, args)
            with self.create_context():
                return kernel(*args)

        return on_this_device


class SimBackend(Backend):
    def get_device(self, index: int | None) -> Device:
        return super().get_device(current.index if index is None else index)


@functools.cache
def _table() -> KernelTable:
    table = KernelTable("simulated", parent=array_kernels(xp))

    @table.kernel
    def random_uniform(shape: Shape) -> Array:
        bits = xp.random.randint(0, 1 << 24, shape)
        return bits.astype(numpy.float32) / (1 << 24)

    return table


@hookimpl
def kusari_backends() -> list[Backend]:
    return [SimBackend("@sim", [SimDevice(0), SimDevice(1)])]


@hookimpl
def kusari_test_backends() -> list[dict[str, Any]]:
    return [{"device": "@sim:0"}]
