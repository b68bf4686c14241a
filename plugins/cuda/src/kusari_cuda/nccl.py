"""Sums over the GPUs of a job's ranks, through NCCL."""

from __future__ import annotations

import socket
import warnings
from collections.abc import Callable
from typing import Any

from kusari.extend import Array, Collectives, Device


class NcclCollectives(Collectives):
    """Queues each sum on CuPy's current stream, behind the kernels that computed its operand."""

    def __init__(self, cuda: Any, device: Device, rank: int, size: int, address: bytes) -> None:
        self._cuda, self._device = cuda, device
        with device.create_context():
            self._comm = cuda.nccl.NcclCommunicator(size, address, rank)

    def allreduce(self, vector: Array) -> None:
        nccl, pointer = self._cuda.nccl, vector.data.ptr
        dtype = getattr(nccl, f"NCCL_{vector.dtype.name.upper()}")
        with self._device.create_context():
            stream = self._cuda.get_current_stream().ptr
            self._comm.allReduce(pointer, pointer, vector.size, dtype, nccl.NCCL_SUM, stream)

    def close(self) -> None:
        self._device.synchronize()
        self._comm.destroy()


def open_nccl(
    device: Device, rank: int, size: int, allgather: Callable[[Any], list[Any]]
) -> Collectives | None:
    """``Device.open_collectives``; ``None``, with a warning, where NCCL cannot serve all ranks."""
    from cupy import cuda
    from cupy.cuda import nccl

    with device.create_context():
        gpu = socket.gethostname(), cuda.Device().pci_bus_id
    try:
        loads = bool(nccl.available and nccl.get_version())
    except (ImportError, OSError, RuntimeError):  # CuPy may look for the library only now
        loads = False
    gpus, loaded = zip(*allgather((gpu, loads)), strict=True)
    if not all(loaded):
        reason = f"NCCL does not load on rank {loaded.index(False)}"
    elif len(set(gpus)) < size:
        reason = "NCCL needs a GPU for each rank"
    else:
        address = allgather(nccl.get_unique_id() if rank == 0 else None)[0]
        return NcclCollectives(cuda, device, rank, size, address)
    if rank == 0:
        warnings.warn(f"{reason}, so MPI sums the gradients on the host", stacklevel=2)
    return None
