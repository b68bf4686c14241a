"""Loading examples in threads."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kusari.iterators import seeding
from kusari.iterators.base import Sampler, positive
from kusari.iterators.prefetching import PrefetchingIterator, Task, explain


class _ThreadPool:
    def __init__(self, dataset: Any, size: int) -> None:
        self.size, self._dataset, self._closed = size, dataset, threading.Event()
        self._executor = ThreadPoolExecutor(size, "kusari-loader")

    def _load(self, task: Task) -> list[Any]:
        examples = []
        with seeding.own_streams():
            for count, index in enumerate(task.indices, task.start):
                if self._closed.is_set():
                    break
                seeding.seed_thread((task.seed, seeding.EXAMPLE, count))
                try:
                    examples.append(self._dataset[index])
                except BaseException as error:
                    raise explain(error, index)  # noqa: B904
        return examples

    def submit(self, task: Task) -> Future[list[Any]]:
        return self._executor.submit(self._load, task)

    def collect(self, ticket: Future[list[Any]]) -> list[Any]:
        return ticket.result()

    def close(self) -> None:
        self._closed.set()
        self._executor.shutdown(wait=False, cancel_futures=True)  # each ends after its example


class MultithreadIterator(PrefetchingIterator):
    """Loads the next batch in ``n_threads`` threads. See :class:`SerialIterator` for the rest.

    It suits datasets that wait for files or spend their time in code that releases the GIL.
    """

    _order_key = "_order"

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_threads: int = 1,
        order_sampler: Sampler | None = None,
    ) -> None:
        self.n_threads = positive(self, "n_threads", n_threads)
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def _start_pool(self) -> _ThreadPool:
        return _ThreadPool(self.dataset, self.n_threads)
