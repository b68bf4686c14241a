"""Resuming an iterator in a process whose shard of the data is not the one that was saved."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from kusari.iterators.base import IndexIterator
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.training import stored


class _Moved(Deserializer):
    """Gives another position, and of the file only the random splits, which make the shards."""

    def __init__(self, source: Deserializer, values: dict[str, Any]) -> None:
        self._source, self._values = source, values

    def __getitem__(self, key: str) -> Any:
        return self._source[key] if key == "split" else _Moved(self._source, {})

    def __call__(self, key: str, value: Any) -> Any:
        return self._values.get(key, value)

    def restore_on_failure(self, obj: object) -> None:
        self._source.restore_on_failure(obj)


def _count(epochs: float, length: int) -> int:
    """The examples in so many epochs; rounded up, so that no trigger passes a point twice."""
    return math.ceil(round(epochs * length, 4))


def serialize(iterator: Any, serializer: AbstractSerializer, comm: Any) -> bool:
    """Save or load an iterator. Return whether it goes on at the same fraction of another shard.

    ``comm`` has the ranks that share the data out, or is ``None``.
    """
    is_paced = getattr(type(iterator), "_is_paced", False)
    inner = iterator.actual_iterator if is_paced else iterator
    if not (isinstance(inner, IndexIterator) and hasattr(inner, "_orders")):
        iterator.serialize(serializer)
        return False
    size, own = inner._epoch_size, (1, 0) if comm is None else (comm.size, comm.rank)
    shard = [*own, size, iterator.epoch_detail, iterator.previous_epoch_detail]
    with contextlib.suppress(KeyError):  # format version 1 lacks it
        shard = stored.document(serializer, "_shard", shard)
    ranks, rank, length, now, before = shard
    if ranks == own[0] and (rank == own[1] or length == size):
        iterator.serialize(serializer)
        return False

    assert isinstance(serializer, Deserializer)
    for key, is_readable in serializer.stored_keys().items():
        if is_readable and not key.startswith("split/"):
            serializer(key, None)  # so that none is reported as left over
    values = {"epoch": int(now), "current_position": _count(now % 1, size)}
    if before is not None:
        values |= {"previous_epoch_detail": before, "is_new_epoch": int(now) > int(before)}
    if is_paced:
        values["seen_by_all"] = _count(now, iterator.total)
        values["previously_seen_by_all"] = (
            -1 if before is None else int(round(before * iterator.total, 4))
        )
    iterator.serialize(_Moved(serializer, values))
    return True
