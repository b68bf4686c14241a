"""Saving a run on several ranks, and resuming it from a point that all of them reached."""

from __future__ import annotations

import contextlib
import glob
import math
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from kusari import serializers, storage
from kusari.distributed import sharding
from kusari.distributed.communicator import Communicator
from kusari.protocols.serializer import AbstractSerializer
from kusari.runtime.shapes import as_int
from kusari.training import ledger, resuming, stored
from kusari.training.extension import Checkpointer
from kusari.training.extensions.snapshot_writers import SimpleWriter
from kusari.training.extensions.snapshots import try_resuming
from kusari.training.trainer import Trainer


def _load_newest_common(
    comm: Communicator, files: dict[Any, storage.Location] | None, subject: Any
) -> Any:
    """Load the last point whose file is whole on every rank, and return it; else ``None``.

    Args:
        files: This rank's by point, oldest first; ``None`` if it writes none.
    """
    listed = comm.allgather_obj(None if files is None else list(files))
    points = {rank: each for rank, each in enumerate(listed) if each is not None}
    common = [at for at in points[min(points)] if all(at in each for each in points.values())]
    for point in reversed(common):
        whole = files is None or try_resuming(files[point], subject) is None
        if all(comm.allgather_obj(whole)):
            if files is not None and comm.rank == min(points):
                print(f"Resuming from {files[point]}", file=sys.stderr)
            return point
    if common:
        raise serializers.FileFormatError(
            "no checkpoint is whole on every rank; remove the files to start anew"
        )
    if any(len(each) > 1 for each in points.values()):  # a kill leaves a rank at most one ahead
        poorest = min(points, key=lambda rank: len(points[rank]))
        raise FileNotFoundError(
            f"rank {poorest} has no checkpoint in common with the others; restart with as many "
            "ranks and the same folders, or remove the files to start anew"
        )
    return None


class _OnRanks:
    """Saves the number of ranks with an object, whose shards are of no use to another number."""

    def __init__(self, target: Any, size: int, files: ledger.Ledger) -> None:
        self._target, self._size, self._files = target, size, files

    def serialize(self, serializer: AbstractSerializer) -> None:
        if (size := stored.optional(serializer, "_ranks", self._size)) != self._size:
            raise ValueError(f"the checkpoint is of {size} ranks, and this job has {self._size}")
        if self._target is not None:
            with sharding.in_parts():
                self._target.serialize(serializer)
            self._files.serialize(serializer)


class MultiNodeCheckpointer(Checkpointer):
    """See :func:`create_multi_node_checkpointer`."""

    trigger = 1, "epoch"
    priority = -100

    def __init__(
        self, name: str, comm: Communicator, cp_interval: int, gc_interval: int, path: Any
    ) -> None:
        where = "create_multi_node_checkpointer"
        if not isinstance(name, str) or not name or os.path.basename(name) != name:
            raise ValueError(f"{where}: expected a name without a folder, got {name!r}")
        self.cp_interval = as_int(where, "cp_interval", cp_interval)
        self.gc_interval = as_int(where, "gc_interval", gc_interval)
        if min(self.cp_interval, self.gc_interval) < 1:
            raise ValueError(f"{where}: cp_interval and gc_interval must be 1 or more")
        self.comm, self.path = comm, path
        self._prefix = f"{name}.{comm.rank}."  # `name` is the trainer's to set
        self._ledger = ledger.Ledger("_checkpoints")
        self._saves = 0
        self._latest: int | None = None

    def _folder(self, owner: Any = None) -> storage.Location:
        if self.path is None:
            if not hasattr(owner, "out"):
                raise ValueError("MultiNodeCheckpointer: without a trainer, it needs a path")
            self.path = owner.out
        return storage.snapshots(self.path)

    def _files(self) -> dict[int, storage.Location]:
        folder = self._folder()
        ends = (name[len(self._prefix) :] for name in folder.find(glob.escape(self._prefix) + "*"))
        return {
            at: folder / f"{self._prefix}{at}" for at in sorted(map(int, filter(_is_count, ends)))
        }

    def maybe_load(self, trainer: Any, optimizer: Any = None, path: Any = None) -> None:
        """Load the last checkpoint that every rank completed, if there is one.

        Later ones of the same run are dropped, and any others are set aside.

        Args:
            trainer: What was saved. A trainer must have its extensions by now.
            optimizer: Not needed.
            path: The folder, if the checkpointer was given none.
        """
        self.path = path if self.path is None else self.path
        self._folder(trainer).discard_partial(glob.escape(self._prefix) + "[0-9]*")
        files = self._files()
        positions = {str(file): self._ledger.position_of(file) for file in files.values()}
        ledger.require_one_run({name: at[1] for name, at in positions.items() if at})
        subject = _OnRanks(trainer, self.comm.size, self._ledger)
        self._latest = _load_newest_common(self.comm, files, subject)
        for file in files.values() if self._latest is None else ():  # perhaps of fewer ranks
            with file.local() as local, contextlib.suppress(serializers.FileFormatError):
                only_size = _OnRanks(None, self.comm.size, self._ledger)
                serializers.load(local, only_size, ignore_names=lambda key: key != "_ranks")
        for iteration, file in files.items():  # or two runs' files might later pass for one's
            if self._latest is None or iteration > self._latest:
                if self._ledger.leads_to(file):
                    file.remove()
                else:
                    ledger.move_aside(file)
        if self._latest is not None:
            self._ledger.adopt(self._folder(), f"{self._prefix}{self._latest}", self._prefix)
            if isinstance(trainer, Trainer):
                trainer._from_furthest = True
        self.comm.barrier()

    def restore(self, trainer: Any) -> None:
        ledger.require_writable(self._folder(trainer))

    def _write(self, target: Any, iteration: int) -> None:
        folder, name = self._folder(target), f"{self._prefix}{iteration}"
        arrays = serializers.npz.serialize(_OnRanks(target, self.comm.size, self._ledger))
        with self._ledger.writing(folder, name, self._prefix, arrays):
            SimpleWriter(compression=False)(name, folder, arrays)
        self._latest = iteration

    def save(self, target: Any, iteration: int) -> None:
        """Write a checkpoint of any object that can be serialized. All ranks call this."""
        self._write(target, as_int("save", "iteration", iteration))
        self._saves += 1
        if self._saves % self.gc_interval == 0:
            # The old ones are needed until every rank has written this one.
            folder = self._folder()
            own = self._ledger.flaws(folder, self._prefix)
            ranks = self.comm.allgather_obj({_count(name): n for name, n in own.items()})
            flaws = {name: sum(each.get(_count(name), math.inf) for each in ranks) for name in own}
            self._ledger.prune(folder, flaws, self.cp_interval)

    def __call__(self, trainer: Any) -> None:
        name = f"{self._prefix}{trainer.updater.iteration}"
        self._ledger.make_way(self._folder(trainer) / name, name)
        self.comm.barrier()  # or a kill could leave two runs' files, which would pass for one's
        self.save(trainer, trainer.updater.iteration)

    def rescue(self, trainer: Any) -> None:
        """It counts only if the signal reached all ranks within the same iteration."""
        iteration = trainer.updater.iteration
        if not (self._folder(trainer) / f"{self._prefix}{iteration}").exists():
            self._write(trainer, iteration)

    def finalize(self) -> None:
        """Remove this run's checkpoints, once all ranks have finished without an error.

        If its weights have ceased to be finite, the last good one is set aside instead.
        """
        if sys.exception() is None and self.path is not None:
            self.comm._meet("the checkpointer's finalize")
            folder = self._folder()
            flaws = self._ledger.flaws(folder, self._prefix)
            self._ledger.prune(folder, flaws, 1)
            for position, name in enumerate(
                reversed(list(self._ledger.flaws(folder, self._prefix)))
            ):
                if position:
                    ledger.copy_aside(folder / name)
                self._ledger.remove(folder, name)


def _count(name: str) -> str:
    return name.rpartition(".")[2]


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit()


def create_multi_node_checkpointer(
    name: str, comm: Communicator, cp_interval: int = 5, gc_interval: int = 5, path: Any = None
) -> MultiNodeCheckpointer:
    """An extension with which each rank saves its trainer, as ``NAME.RANK.ITERATION``.

    Call its ``maybe_load(trainer)`` just before ``run``. A run that finishes removes its files.

    Args:
        name: The run's name.
        cp_interval: How many of the newest checkpoints to keep.
        gc_interval: After how many saves it removes older ones.
        path: The folder, on the session's ``snapshot_fs``; by default the trainer's ``out``.
    """
    return MultiNodeCheckpointer(name, comm, cp_interval, gc_interval, path)


def parse_replica_sets(replica_sets: Iterable[Any], size: int) -> list[set[int]]:
    """The sets of ranks, with one more for those that are in none."""
    sets: list[set[Any]] = [
        {each} if isinstance(each, numbers.Integral) else set(each) for each in replica_sets
    ]
    rest = set(range(size))
    for each in sets:
        if not each <= rest:
            raise ValueError(
                f"multi_node_snapshot: expected disjoint sets of the ranks below {size}, got {sets}"
            )
        rest -= each
    return [each for each in (*sets, rest) if each]


class _MultiNodeSnapshot(Checkpointer):
    def __init__(self, comm: Communicator, snapshot: Any, replica_sets: Sequence[Any]) -> None:
        sets = parse_replica_sets(replica_sets, comm.size)
        master = next(min(each) for each in sets if comm.rank in each)
        self.comm, self.snapshot, self.is_master = comm, snapshot, comm.rank == master
        self.trigger, self.priority = snapshot.trigger, snapshot.priority
        self.saves_trainer = snapshot.saves_trainer
        self._replicas, self._suffix = comm.split(master, comm.rank), f".{master}"
        self._all_stop = False
        self._autoload, snapshot.autoload = snapshot.autoload, False
        if snapshot.n_retains > 0 and len(sets) > 1:
            snapshot.n_retains += 1  # another set may not have finished the newest
        name, suffix = snapshot.filename, self._suffix
        snapshot.filename = (lambda each: name(each) + suffix) if callable(name) else name + suffix

    def restore(self, trainer: Any) -> None:
        if self.snapshot._snapshot_on_error and self._shards(trainer):
            raise ValueError(
                "multi_node_snapshot: snapshot_on_error cannot go with shard_state, as a rank "
                "that fails has only a part of the state"
            )
        self.snapshot.periodic = self.periodic
        if self.is_master:
            self.snapshot.restore(trainer)
        autoload, self._autoload, files = self._autoload, False, None
        if not autoload:
            return
        subject, folder = self.snapshot._subject(trainer), storage.snapshots(trainer.out)
        if self.is_master:
            names = self.snapshot.candidates(trainer)
            files = {name.removesuffix(self._suffix): folder / name for name in names}
        apart = self._generators_apart(trainer) if self.saves_trainer else set()
        point = _load_newest_common(self.comm, files, subject)
        if point is not None and self.is_master:
            self.snapshot.resumed_from(trainer, names, point + self._suffix)
        if point is not None and self._replicas.size > 1:
            own = serializers.npz.serialize(subject) if self.is_master else None
            arrays = self._replicas.bcast_obj(own)
            if not self.is_master:
                self._load_masters(subject, arrays, apart)

    def _generators_apart(self, trainer: Any) -> set[str]:
        """Those that start from another state than the master's, and so must not get its."""
        states = resuming.random_states(trainer.updater, trainer._private_generators())
        own = {name: stored.encode(state) for name, state in states.items()}
        masters = self._replicas.bcast_obj(own)
        return {name for name in masters if own.get(name) != masters[name]}

    def _load_masters(self, subject: Any, arrays: dict[str, Any], apart: set[str]) -> None:
        if apart:  # workers' seeds come from those generators
            arrays = {key: x for key, x in arrays.items() if not key.endswith("/dataset_seeds")}
        with warnings.catch_warnings():  # the master may have extensions that this rank lacks
            warnings.filterwarnings("ignore", ".* has keys that were not loaded")
            serializers.NpzDeserializer(arrays).load(subject)
        if self.saves_trainer:
            subject._recurrent = None  # it belongs to the master's batches
            for name in apart if subject._loaded else ():
                subject._loaded["random"].pop(name, None)

    initialize = restore

    def _shards(self, trainer: Any) -> list[sharding.Shards]:
        optimizers: Any = getattr(trainer.updater, "get_all_optimizers", dict)().values()
        saved = optimizers if self.saves_trainer else [self.snapshot._subject(trainer)]
        return [each._shards for each in saved if getattr(each, "_shards", None) is not None]

    def __call__(self, trainer: Any) -> None:
        for shards in self._shards(trainer):
            shards.gather(self.is_master)
        if self.is_master:
            self.snapshot(trainer)

    def agree(self, trainer: Any, signal: int | None) -> int | None:
        if not self._shards(trainer):
            return signal
        (highest,) = self.comm._sums.numbers("the look for a signal", [signal or 0], highest=True)
        self._all_stop = bool(highest)
        return int(highest) or None

    def rescue(self, trainer: Any) -> None:
        for shards in self._shards(trainer) if self._all_stop else ():
            shards.gather(self.is_master)
        if self.is_master:
            self.snapshot.rescue(trainer)

    def on_error(self, trainer: Any, exc: Exception, tb: Any) -> None:
        if self.is_master:
            self.snapshot.on_error(trainer, exc, tb)

    def finalize(self) -> None:
        self.snapshot.finalize()


def multi_node_snapshot(comm: Communicator, snapshot: Any, replica_sets: Sequence[Any]) -> Any:
    """Have one rank of each set of replicas write a snapshot, with its rank appended to the name.

    With ``autoload``, each set resumes from the furthest snapshot that all sets completed, and its
    ranks all get the same state, but for recurrent links and for generators that they seeded
    differently. Those start anew. With several sets, ``n_retains`` keeps one file more.

    The files hold the whole state of a sharded optimizer. Those of one set resume on any number of
    ranks, at the same fraction of the epoch.

    Args:
        snapshot: What ``extensions.snapshot`` returned.
        replica_sets: Ranks, or iterables of ranks, whose state is the same. The rest form one more.
    """
    return _MultiNodeSnapshot(comm, snapshot, replica_sets)
