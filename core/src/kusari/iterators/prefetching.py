"""Having workers load the next batches while the caller uses the current one."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from kusari.iterators import seeding
from kusari.iterators.base import Cursor, IndexIterator


class Task(NamedTuple):
    """A run of examples for one worker."""

    indices: list[int]
    seed: int
    #: How many examples the iterator gives before these. With the seed, it decides their draws.
    start: int
    #: What stands in for ``seed`` in each generator that the dataset owns.
    own_seeds: tuple[int, ...]


class Pool(Protocol):
    """Workers. Results are collected in the order in which the tasks were submitted."""

    size: int

    @property
    def copied_generators(self) -> Sequence[Any]:
        """The dataset's own generators, if the workers have copies of them."""

    def submit(self, task: Task) -> Any:
        """Start on a task, and return a ticket for it."""

    def collect(self, ticket: Any) -> list[Any]:
        """Wait for a task's examples, or raise what stopped it."""

    def is_stale(self, new_epoch: bool) -> bool:
        """Whether the workers may have another dataset than the caller has by now."""

    def close(self) -> None:
        """End the workers."""


def explain(error: BaseException, index: int) -> BaseException:
    """The error to raise in the caller when loading example ``index`` raised ``error``."""
    if isinstance(error, StopIteration) or not isinstance(error, Exception):
        cause, error = error, RuntimeError(f"the dataset raised {error!r}")  # not the end of a loop
        error.__cause__ = cause
    error.add_note(f"while loading example {index} of the dataset")
    return error


class _Batch(NamedTuple):
    before: Cursor
    after: Cursor
    settings: tuple[Any, ...]
    tickets: Sequence[Any]


class PrefetchingIterator(IndexIterator):
    """Splits each batch among a pool's workers. The saved position is that of the caller."""

    _has_workers = True
    _pool: Pool | None = None
    _ahead: deque[_Batch]
    _served: Any
    _owner: int
    n_prefetch = 1

    def _start_pool(self) -> Pool:
        raise NotImplementedError

    def __next__(self) -> list[Any]:
        self._follow_dataset()
        settings = (self.batch_size, self._repeat, self._seed)
        new_epoch = self._cursor.is_new_epoch or self._cursor.position == 0
        if not self._repeat and self._cursor.epoch > 0:
            raise StopIteration
        if self._pool is not None:
            head = self._ahead[0] if self._ahead else None
            moved = head is not None and head.before is not self._cursor  # by a reset or a load
            changed = (head and head.settings != settings) or self._served is not self.dataset
            forked = self._owner != os.getpid()  # a fork needs workers of its own
            if moved or changed or forked or self._pool.is_stale(new_epoch):
                self._stop_pool()
        try:
            self._submit_ahead(settings)
            if self._pool is None or not self._ahead:
                raise StopIteration
            batch = self._ahead.popleft()
            try:
                examples = [each for task in batch.tickets for each in self._pool.collect(task)]
            except Exception:
                self._move_to(batch.after)  # a caller that goes on gets the next batch
                raise
        except StopIteration:
            raise
        except BaseException:
            self._stop_pool()
            raise
        self._move_to(batch.after)
        return examples

    def _submit_ahead(self, settings: tuple[Any, ...]) -> None:
        while True:
            cursor = self._cursor
            if self._pool is not None and self._ahead:
                if len(self._ahead) > self.n_prefetch * -(-self._pool.size // self.batch_size):
                    return
                cursor = self._ahead[-1].after
            if (plan := self._plan(cursor)) is None:
                return
            if self._pool is None:
                self._ahead, self._served, self._owner = deque(), self.dataset, os.getpid()
                self._pool = self._start_pool()
            if len(self._pool.copied_generators) != len(self._own_seeds):
                self._own_seeds = tuple(map(seeding.seed_from, self._pool.copied_generators))
            indices, after = plan
            count = cursor.epoch * self._epoch_size + cursor.position
            share = -(-len(indices) // self._pool.size)
            tickets = [
                self._pool.submit(
                    Task(indices[at : at + share], self._seed, count + at, self._own_seeds)
                )
                for at in range(0, len(indices), share)
            ]
            self._ahead.append(_Batch(cursor, after, settings, tickets))

    def _stop_pool(self) -> None:
        pool, self._pool, self._ahead = self._pool, None, deque()
        if pool is not None:
            pool.close()

    def finalize(self) -> None:
        """End the workers. The batches that it has given stay valid."""
        self._stop_pool()

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from the same position, with workers of its own."""
        return {**vars(self), "_pool": None, "_ahead": deque(), "_orders": dict(self._orders)}
