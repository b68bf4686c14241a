"""Dealing a dataset out to the ranks."""

from __future__ import annotations

from typing import Any

import numpy

from kusari.datasets import SubDataset, TransformDataset
from kusari.datasets.splits import note_drawn
from kusari.distributed.communicator import Communicator

__all__ = ["DataSizeError", "create_empty_dataset", "scatter_dataset", "scatter_index"]


class DataSizeError(RuntimeError):
    """For code that catches it. No dataset is too large to scatter."""


def shard(total: int, rank: int, size: int, equal: bool) -> tuple[int, int]:
    """The run of ``total`` examples that falls to a rank."""
    if equal:
        start = total * rank // size
        return start, start - (-total // size)
    each, extra = divmod(total, size)
    start = rank * each + min(rank, extra)
    return start, start + each + (rank < extra)


def _communicator(comm: Any) -> Communicator:
    return comm if isinstance(comm, Communicator) else Communicator(comm)


def scatter_index(
    n_total_samples: int, comm: Any, root: int = 0, *, force_equal_length: bool = True
) -> tuple[int, int]:
    """Where this rank's shard begins and ends, among so many examples as ``root`` says."""
    comm = _communicator(comm)
    total = comm.bcast_obj(n_total_samples, root=root)
    if not isinstance(total, (int, numpy.integer)) or total < 0:
        raise ValueError(f"scatter_index: expected a number of examples, got {total!r}")
    return shard(int(total), comm.rank, comm.size, force_equal_length)


def scatter_dataset(
    dataset: Any,
    comm: Any,
    root: int = 0,
    shuffle: bool = False,
    seed: int | None = None,
    max_buf_len: int = 2**28,
    *,
    force_equal_length: bool = True,
) -> SubDataset:
    """This rank's shard of the dataset of ``root``, which is pickled and sent whole to every rank.

    Args:
        dataset: Ignored except on ``root``.
        comm: A communicator, or one of mpi4py's.
        shuffle: Whether to deal the examples out in a random order.
        seed: For that order; by default it comes from ``numpy.random``.
        max_buf_len: Has no effect.
        force_equal_length: Whether shards overlap by an example where that makes them equally
            long. If not, each example is in exactly one.
    """
    comm, own = _communicator(comm), None
    if comm.rank == root:
        if dataset is None:
            raise TypeError(f"scatter_dataset: rank {root} must pass the dataset, and passed None")
        generator = numpy.random if seed is None else numpy.random.RandomState(seed)
        own = dataset, generator.permutation(len(dataset)) if shuffle else None, seed
    sent = comm.bcast_obj(own, root=root)
    dataset, order, seed = own or sent
    start, stop = shard(len(dataset), comm.rank, comm.size, force_equal_length)
    part = SubDataset(dataset, start, stop, None if order is None else order.copy())
    note_drawn([part], seed)
    return part


def _nothing(_: Any) -> tuple[()]:
    return ()


def create_empty_dataset(dataset: Any) -> TransformDataset:
    """As many examples as ``dataset`` has, each ``()``: for a rank whose model takes no input."""
    return TransformDataset(range(len(dataset)), _nothing)
