"""What ChainerMN's code names and ``kusari.distributed`` has no need of."""

from __future__ import annotations

from typing import Any

import kusari
from kusari.distributed import Communicator, CommunicatorBase, create_communicator
from kusari.distributed.launch import end_job_on_error

__all__ = [
    "CommunicatorBase",
    "DummyCommunicator",
    "FlatCommunicator",
    "MpiCommunicatorBase",
    "NaiveCommunicator",
    "NonCudaAwareCommunicator",
    "PureNcclCommunicator",
    "add_hook",
    "create_communicator",
    "get_build_version",
    "get_device",
]


class NaiveCommunicator(Communicator):
    """Leaves all sums to MPI."""

    _uses_device_collectives = False


FlatCommunicator = DummyCommunicator = NaiveCommunicator
MpiCommunicatorBase = PureNcclCommunicator = NonCudaAwareCommunicator = Communicator


def add_hook() -> None:
    """Have an uncaught error end all ranks, should another hook have replaced the one for that."""
    if kusari.distributed.launched():
        end_job_on_error()


def get_build_version() -> int:
    """The version of NCCL that CuPy was built with, or 0."""
    try:
        from cupy.cuda import nccl

        return nccl.get_build_version()
    except (ImportError, AttributeError):
        return 0


def get_device(device_id: int | None = None, use_chainerx: bool = False) -> Any:
    """That GPU or else the host, as a device of ChainerX or of CuPy and NumPy."""
    if use_chainerx:
        return kusari.get_device("native:0" if device_id is None else f"cuda:{device_id}")
    return kusari.get_device(-1 if device_id is None else device_id)
