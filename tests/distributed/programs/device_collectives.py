"""The route through a device's own collectives, with the CUDA plugin's NCCL code.

CuPy and NCCL are stand-ins here, made of MPI and the simulated accelerator. This shows that the
calls are routed and formed as CuPy documents them, and nothing about a GPU.
"""

import contextlib
import ctypes
import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import data_parallel
import numpy
import pytest

import kusari
from kusari import distributed

NCCL = Path(__file__).parents[3] / "plugins/cuda/src/kusari_cuda/nccl.py"


@contextlib.contextmanager
def stand_in(comm, available=True, bus=None):
    """Give the simulated devices NCCL; the block gets the dtypes that were summed."""
    from kusari_simulated import SimArray, SimDevice

    calls = []

    class NcclCommunicator:
        def __init__(self, ndev, commId, rank):
            assert (ndev, commId, rank) == (comm.size, b"from rank 0", comm.rank)

        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
            assert (sendbuf, op, stream) == (recvbuf, "sum", 77)
            memory = (ctypes.c_char * (count * numpy.dtype(datatype).itemsize)).from_address(
                recvbuf
            )
            values = numpy.frombuffer(memory, datatype)
            values[...] = sum(comm.mpi_comm.allgather(values))
            calls.append(datatype)

        def destroy(self):
            calls.append("destroyed")

    nccl = SimpleNamespace(NCCL_FLOAT16="e", NCCL_FLOAT32="f", NCCL_FLOAT64="d", NCCL_SUM="sum")
    nccl.available, nccl.NcclCommunicator, nccl.get_version = available, NcclCommunicator, lambda: 2
    nccl.get_unique_id = lambda: b"from rank %d" % comm.rank
    cuda = SimpleNamespace(nccl=nccl, get_current_stream=lambda: SimpleNamespace(ptr=77))
    cuda.Device = lambda: SimpleNamespace(pci_bus_id=bus or comm.rank)
    spec = importlib.util.spec_from_file_location("nccl", NCCL)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def data(array):
        assert array._values.flags.c_contiguous
        return SimpleNamespace(ptr=array._values.ctypes.data)

    with (
        mock.patch.dict(sys.modules, {"cupy": SimpleNamespace(cuda=cuda), "cupy.cuda": cuda}),
        mock.patch.object(SimDevice, "open_collectives", module.open_nccl, create=True),
        mock.patch.object(SimArray, "data", property(data), create=True),
    ):
        yield calls


def check_the_route_through_a_stand_in_for_nccl(comm):
    if importlib.util.find_spec("kusari_simulated") is None:
        return
    device = kusari.get_device("@sim:1")

    def mean(group, device=device):
        link = kusari.links.Linear(1, 1, nobias=True).to_device(device)
        link.W.grad = device.send(numpy.float32([[2 * comm.rank]]))
        group.multi_node_mean_grad(link)
        assert device.to_host(link.W.grad).item() == comm.size - 1
        group.finalize()

    with stand_in(comm) as calls:
        group = distributed.create_communicator()
        optimizer, alone = data_parallel.pair(group, device)
        reference = data_parallel.uneven_steps(group, device, optimizer, alone)
        data_parallel.assert_alike(group, optimizer.target, reference.target)
        assert calls == ["d"] * 3 * 4  # each step: two moments, their gradients, and one bucket
        group.finalize(), calls.clear()
        mean(distributed.create_communicator(allreduce_grad_dtype="float16"))
        mean(distributed.create_communicator("naive"))
        mean(distributed.create_communicator(), device if comm.rank else kusari.get_device(-1))
        assert calls == ["e", "destroyed"]

    for reason, faults in [
        ("load on rank 1", {"available": comm.rank != 1}),
        ("a GPU", {"bus": 5}),
    ]:
        told = pytest.warns(match=reason) if comm.rank == 0 else contextlib.nullcontext()
        with stand_in(comm, **faults) as calls, told:
            mean(distributed.create_communicator())
        assert not calls
