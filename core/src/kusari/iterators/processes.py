"""Worker processes that report their failures, and that never outlive their parent."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import traceback
import warnings
import weakref
from multiprocessing import connection, reduction, util
from typing import Any, NamedTuple

from kusari.iterators import descriptors, seeding
from kusari.iterators.prefetching import Task, explain
from kusari.iterators.shared_memory import Receiver, Sender
from kusari.iterators.survey import Survey

#: A dataset's generators are seeded for each example; if it has more than these, for each task.
_FEW_GENERATORS = 16


class TimeoutWarning(RuntimeWarning):
    """The workers have taken longer than ``dataset_timeout`` over a batch."""


class WorkerTraceback(Exception):
    """Where in a worker an error was raised; it is that error's ``__cause__``."""


class _Failure(NamedTuple):
    pickled: bytes
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = pickle.dumps(error)
        summary = "".join(traceback.format_exception_only(error)).strip()
        return cls(pickled, summary, "\n" + "".join(traceback.format_exception(error)))

    def error(self) -> BaseException:
        try:
            return pickle.loads(self.pickled)
        except Exception:  # as for a class whose __init__ takes other arguments than its args
            return RuntimeError(self.summary)


def _listen(pipe: Any, tasks: queue.SimpleQueue[Any], parent: int) -> None:
    """Keep the pipe empty, so that the parent never waits; and end the process with the parent."""
    with contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:
            if pipe.poll(1):
                tasks.put(pipe.recv())
    os._exit(0)


class _Handover:
    """Takes the dataset to a worker: as it is through a fork, and else through the worker's pipe.

    ``Process.start`` would wait forever to write large arguments to a child that has died.
    """

    def __init__(self, dataset: Any = None) -> None:
        self.dataset = dataset
        self.pickled: bytes | memoryview = b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = reduction.ForkingPickler.dumps(self.dataset)  # locks allow it only now
        return _Handover, ()


def _seed_example(task: Task, count: int, generators: list[Any]) -> None:
    seeding.seed_process((task.seed, seeding.EXAMPLE, count))
    if count == task.start or len(generators) <= _FEW_GENERATORS:
        for i, generator in enumerate(generators):  # unpickling may have made more of them
            seed = task.own_seeds[i] if i < len(task.own_seeds) else task.seed ^ i
            seeding.reseed(generator, (seed, seeding.PRIVATE, count))


def _work(
    handover: _Handover,
    pipe: Any,
    parents_end: Any,
    block_size: int,
    files: list[descriptors.OpenFile],
) -> None:
    parents_end.close()
    for name in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the parent decides
        signal.signal(name, lambda *_: None)  # SIG_IGN would pass on to a dataset's subprocesses
    descriptors.reopen(files)
    dataset = pipe.recv() if handover.dataset is None else handover.dataset
    generators = seeding.private(Survey(dataset).generators)
    sender = Sender(pipe, block_size)
    tasks: queue.SimpleQueue[tuple[Task, dict[int, bool]]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, tasks, os.getppid()), daemon=True).start()
    with contextlib.suppress(ConnectionError):
        while True:
            task, released = tasks.get()
            sender.begin(released)
            for count, index in enumerate(task.indices, task.start):
                _seed_example(task, count, generators)
                try:
                    sender.add(dataset[index])
                except BaseException as error:
                    pipe.send(_Failure.of(explain(error, index)))
                    break
            else:
                print(end="", flush=True)  # what the dataset printed, before it is killed
                sender.send()


def _end(process: Any, pipe: Any) -> None:
    process.kill()
    process.join()
    pipe.close()


class _Worker:
    def __init__(self, dataset: Any, block_size: int, files: list[Any]) -> None:
        handover = _Handover(dataset)
        self._pipe, childs_end = multiprocessing.Pipe()
        self._receiver = Receiver(self._pipe)
        self._process = multiprocessing.Process(
            target=_work,
            args=(handover, childs_end, self._pipe, block_size, descriptors.open_files(files)),
            name="kusari-loader",
            daemon=True,
        )
        with childs_end:
            self._process.start()
        self.submitted = 0
        # Unlike weakref.finalize, this does nothing in a forked child, and runs before
        # multiprocessing's own exit handler waits for the process.
        self.end = util.Finalize(self, _end, (self._process, self._pipe), None, 0)
        if handover.pickled:
            with contextlib.suppress(ConnectionError):  # it has died, as collect will tell
                self._pipe.send_bytes(handover.pickled)

    def submit(self, task: Task) -> None:
        self.submitted += 1
        with contextlib.suppress(ConnectionError):  # it has died, as collect will tell
            self._pipe.send((task, self._receiver.released()))

    def ready(self, timeout: float | None) -> bool:
        return bool(connection.wait([self._pipe, self._process.sentinel], timeout))

    def collect(self, task: Task) -> list[Any]:
        try:
            if not self._pipe.poll():
                raise EOFError
            message = self._pipe.recv()
            if not isinstance(message, _Failure):
                return self._receiver.examples(message)
        except (EOFError, ConnectionError):
            raise RuntimeError(
                f"MultiprocessIterator: a worker {self._fate()} while loading the examples "
                f"{task.indices}"
            ) from None
        raise message.error() from WorkerTraceback(message.traceback)

    def _fate(self) -> str:
        self._process.join(5)
        code = self._process.exitcode
        if code is None or code >= 0:
            return f"exited with code {code}"
        hint = ", as when memory runs out," if code == -9 else ""
        return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


class ProcessPool:
    """Gives tasks to its workers in turn. Each has a pipe of its own, so no lock is shared."""

    def __init__(
        self, dataset: Any, size: int, block_size: int, timeout: float | None, max_tasks: int | None
    ) -> None:
        self.size, self._timeout, self._max_tasks = size, timeout, max_tasks
        self._survey = Survey(dataset)
        self.copied_generators = seeding.private(self._survey.generators)
        self._arguments = dataset, block_size, self._survey.files
        self._workers: dict[int, _Worker] = {}
        self._alive: weakref.WeakSet[_Worker] = weakref.WeakSet()
        self._turn = 0

    def submit(self, task: Task) -> tuple[_Worker, Task]:
        """Start on a task. A worker that has had its share lives on only in its tickets."""
        worker = self._workers.get(self._turn)
        if worker is None or worker.submitted == self._max_tasks:
            worker = self._workers[self._turn] = _Worker(*self._arguments)
            self._alive.add(worker)
        self._turn = (self._turn + 1) % self.size
        worker.submit(task)
        return worker, task

    def collect(self, ticket: tuple[_Worker, Task]) -> list[Any]:
        """Wait for a task's examples."""
        worker, task = ticket
        if not worker.ready(self._timeout):
            message = (
                f"MultiprocessIterator: still waiting for the examples {task.indices} after "
                f"{self._timeout} s; raise dataset_timeout, or pass None, if that is normal"
            )
            warnings.warn(message, TimeoutWarning, stacklevel=4)
            worker.ready(None)
        return worker.collect(task)

    def is_stale(self, new_epoch: bool) -> bool:
        """Whether the dataset has changed since the workers got their copies."""
        return self._survey.settings_changed() or (new_epoch and not self._survey.still_holds())

    def close(self) -> None:
        """End the workers at once, and wait until they are gone."""
        for worker in list(self._alive):
            worker.end()
        self._workers.clear()
