"""Iterators whose batches or epochs the ranks have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Sized
from typing import Any

import numpy

from kusari.dataset.iterator import Iterator
from kusari.distributed.communicator import Communicator
from kusari.iterators import seeding
from kusari.iterators.order_samplers import ShuffleOrderSampler
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.serializers import npz
from kusari.training import stored

__all__ = ["create_multi_node_iterator", "create_synchronized_iterator"]


class _Wrapper(Iterator):
    """What it does not answer itself, the actual iterator does."""

    def __init__(self, actual_iterator: Any, communicator: Communicator) -> None:
        self.actual_iterator, self.communicator = actual_iterator, communicator

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "actual_iterator"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("batch_size", "dataset", "repeat"):
            setattr(self.actual_iterator, name, value)
        else:
            super().__setattr__(name, value)

    def finalize(self) -> None:
        if hasattr(self.actual_iterator, "finalize"):
            self.actual_iterator.finalize()

    def __del__(self) -> None:
        """The actual iterator may still be in use."""


class Paced(_Wrapper):
    """Counts the epochs of all shards together, and goes on until every rank has run out."""

    _is_paced = True

    def __init__(self, iterator: Any, optimizer: Any, total: int) -> None:
        super().__init__(iterator, optimizer.communicator)
        self._optimizers, self.total = [optimizer], max(total, 1)
        self._seen, self._before = 0, -1

    @property
    def epoch(self) -> int:
        return self._seen // self.total

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self._seen % self.total / self.total

    @property
    def previous_epoch_detail(self) -> float | None:
        epoch, position = divmod(self._before, self.total)
        return None if self._before < 0 else epoch + position / self.total

    @property
    def is_new_epoch(self) -> bool:
        return self.epoch > max(self._before, 0) // self.total

    def __next__(self) -> Any:
        comm, iterator = self.communicator, self.actual_iterator
        batch = next(iterator, None) if len(iterator.dataset) else None
        own = 0 if batch is None else len(batch)
        size, idle = comm._sums.numbers("the next batch", [own, not own])
        if not size:
            raise StopIteration
        if idle:  # such a rank still makes the model's collective calls, on a batch without weight
            lender = comm.allgather_obj(own > 0).index(True)
            lent = comm.bcast_obj(batch, root=lender)
            batch = batch if own else lent
        for optimizer in self._optimizers:
            optimizer.batch_size = own
        self._seen, self._before = self._seen + int(size), self._seen
        return batch

    def reset(self) -> None:
        self.actual_iterator.reset()
        self._seen, self._before = 0, -1

    def serialize(self, serializer: AbstractSerializer) -> None:
        self.actual_iterator.serialize(serializer)
        if isinstance(serializer, Deserializer):  # for a file that lacks the next two
            stored.keep_for_undo(serializer, self)
            self._seen = self._before = self.actual_iterator.epoch * self.total
        self._seen = stored.optional(serializer, "seen_by_all", self._seen)
        self._before = stored.optional(serializer, "previously_seen_by_all", self._before)


def pace(iterator: Any, optimizer: Any) -> Any:
    """See ``MultiNodeOptimizer.pace``."""
    if isinstance(iterator, Paced):
        iterator._optimizers.append(optimizer)
        return iterator
    dataset, own = getattr(iterator, "dataset", None), None
    if isinstance(dataset, Sized) and not isinstance(iterator, _Broadcasting):
        length = getattr(iterator, "_epoch_size", len(dataset))
        own = length, getattr(iterator, "batch_size", None)
    shards = optimizer.communicator.allgather_obj(own)
    if None in shards:
        return iterator
    if len(set(shards)) > 1:
        return Paced(iterator, optimizer, sum(length for length, _ in shards))
    if optimizer.batch_size is None:
        optimizer.batch_size = shards[0][1]  # a short batch is as short on every rank
    return iterator


_PROGRESS = {
    "epoch": 0,
    "epoch_detail": 0.0,
    "previous_epoch_detail": None,
    "is_new_epoch": False,
    "current_position": 0,
}


class _Broadcasting(_Wrapper):
    """Passes on the master's batches, and how far it has come."""

    def __init__(self, iterator: Any, communicator: Communicator, master: int) -> None:
        super().__init__(iterator, communicator)
        self._master, self._is_master = master, communicator.rank == master
        self._progress: dict[str, Any] = {}
        self._hear(None)

    def __getattr__(self, name: str) -> Any:
        if name in _PROGRESS and not self._is_master:
            return self._progress[name]
        return super().__getattr__(name)

    def _hear(self, batch: Any) -> Any:
        own = None
        if self._is_master:
            own = batch, {key: getattr(self, key, first) for key, first in _PROGRESS.items()}
        heard, self._progress = self.communicator.bcast_obj(own, root=self._master)
        return batch if self._is_master else heard

    def __next__(self) -> Any:
        batch = self._hear(next(self.actual_iterator, None) if self._is_master else None)
        if batch is None:
            raise StopIteration
        return batch

    def reset(self) -> None:
        if self._is_master:
            self.actual_iterator.reset()
        self._progress = dict(_PROGRESS)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """No rank waits for another, so one may save alone."""
        if self._is_master:
            self.actual_iterator.serialize(serializer)
        else:
            stored.keep_for_undo(serializer, self)
        own = {key: getattr(self, key, first) for key, first in _PROGRESS.items()}
        with contextlib.suppress(KeyError):  # ChainerMN does not save it
            self._progress = stored.document(serializer, "progress", own)


def create_multi_node_iterator(
    actual_iterator: Any, communicator: Communicator, rank_master: int = 0
) -> Any:
    """An iterator that gives every rank the batches of ``rank_master``, for model parallelism.

    Taking a batch is collective. The other ranks' iterators are never advanced.
    """
    return _Broadcasting(actual_iterator, communicator, rank_master)


def create_synchronized_iterator(actual_iterator: Any, communicator: Communicator) -> Any:
    """Have an iterator go in the same order on all ranks, without further messages; return it."""
    if not hasattr(actual_iterator, "order_sampler"):
        got = type(actual_iterator).__name__
        raise ValueError(f"create_synchronized_iterator: {got} has no order_sampler")
    seeds, lengths = zip(
        *communicator.allgather_obj((seeding.draw_seed(True), len(actual_iterator.dataset))),
        strict=True,
    )
    if len(set(lengths)) > 1:
        raise ValueError(f"create_synchronized_iterator: the datasets' lengths differ: {lengths}")
    if type(actual_iterator.order_sampler) is ShuffleOrderSampler:  # also for later resets
        generator = numpy.random.RandomState(seeds[0] % 2**32)
        actual_iterator.order_sampler = ShuffleOrderSampler(generator)
    actual_iterator.reset()
    state = communicator.bcast_obj(npz.serialize(actual_iterator))
    state = {key: each for key, each in state.items() if not key.startswith("split/")}
    npz.NpzDeserializer(state).load(actual_iterator)
    return actual_iterator
