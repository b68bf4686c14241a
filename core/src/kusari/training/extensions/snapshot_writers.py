"""Ways to write a snapshot: at once, or in the background while training goes on.

A writer is called as ``writer(filename, outdir, target)``, where ``target`` is a dictionary of
copied arrays. If a session has a ``snapshot_fs``, ``outdir`` is a ``storage.Location`` there.
A background write that fails raises at the next call, or in ``finalize``.
"""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable
from typing import Any

from kusari import storage
from kusari.serializers.npz import save_npz

__all__ = [
    "ProcessQueueWriter",
    "ProcessWriter",
    "QueueWriter",
    "SimpleWriter",
    "StandardWriter",
    "ThreadQueueWriter",
    "ThreadWriter",
    "Writer",
]

#: Each waiting snapshot is a copy of the model, so training waits rather than queue up more.
_QUEUE_SIZE = 4

SaveFunction = Callable[..., Any]


class Writer:
    """Decides where and when a save function runs."""

    def __call__(self, filename: str, outdir: Any, target: Any) -> None:
        raise NotImplementedError

    def finalize(self) -> None:
        """Wait until all snapshots are on disk."""

    def save(
        self, filename: str, outdir: Any, target: Any, savefun: SaveFunction, **kwds: Any
    ) -> None:
        """Have ``savefun(path, target, **kwds)`` write the file, whole or not at all."""
        with (storage.snapshots(outdir) / filename).replacing() as partial:
            savefun(partial, target, **kwds)


class SimpleWriter(Writer):
    """Writes before training goes on. ``kwds`` are passed to ``savefun``."""

    def __init__(self, savefun: SaveFunction = save_npz, **kwds: Any) -> None:
        self._savefun, self._kwds = savefun, kwds

    def __call__(self, filename: str, outdir: Any, target: Any) -> None:
        self.save(filename, outdir, target, self._savefun, **self._kwds)


class _Background(Writer):
    """Has a worker, which is a thread or a process, and hears of its failures."""

    _worker: Any = None
    _failures: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """For a process that is spawned, not forked."""
        return {**vars(self), "_worker": None}

    def _thread(self, function: Callable[..., None], *args: Any) -> threading.Thread:
        self._failures = queue.SimpleQueue()
        return threading.Thread(target=function, args=args)

    def _process(self, function: Callable[..., None], *args: Any) -> multiprocessing.Process:
        self._failures = multiprocessing.SimpleQueue()
        return multiprocessing.Process(target=_in_child, args=(function, *args))

    def _attempt(self, task: Callable[..., None], filename: str, *args: Any) -> None:
        try:
            task(filename, *args)
        except Exception as error:
            if self._failures is None:  # a subclass has made the worker in its own way
                raise
            self._failures.put(f"cannot write the snapshot {filename!r}: {error!r}"[:1000])

    def _raise_failure(self, worker: Any) -> None:
        if self._failures is not None and not self._failures.empty():
            raise RuntimeError(self._failures.get())
        if isinstance(worker, multiprocessing.process.BaseProcess) and worker.exitcode:
            raise RuntimeError(f"the snapshot writer's process ended with code {worker.exitcode}")


def _in_child(function: Callable[..., None], *args: Any) -> None:
    """Outlast a signal to the whole process group, but not the parent."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    function(*args)


class StandardWriter(_Background):
    """Starts a worker for each snapshot, once the one before is done."""

    def __init__(self, savefun: SaveFunction = save_npz, **kwds: Any) -> None:
        self._savefun, self._kwds = savefun, kwds

    def __call__(self, filename: str, outdir: Any, target: Any) -> None:
        self.finalize()
        worker = self.create_worker(filename, outdir, target, **self._kwds)
        worker.start()
        self._worker = worker

    def create_worker(self, filename: str, outdir: Any, target: Any, **kwds: Any) -> Any:
        """Something with ``start`` and ``join`` that writes the file."""
        raise NotImplementedError

    def _write(self, filename: str, outdir: Any, target: Any, kwds: dict[str, Any]) -> None:
        self.save(filename, outdir, target, self._savefun, **kwds)

    def finalize(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.join()
            self._raise_failure(worker)


class ThreadWriter(StandardWriter):
    """Writes each snapshot in a new thread."""

    def create_worker(self, filename: str, outdir: Any, target: Any, **kwds: Any) -> Any:
        return self._thread(self._attempt, self._write, filename, outdir, target, kwds)


class ProcessWriter(StandardWriter):
    """Writes each snapshot in a new process."""

    def create_worker(self, filename: str, outdir: Any, target: Any, **kwds: Any) -> Any:
        return self._process(self._attempt, self._write, filename, outdir, target, kwds)


class QueueWriter(_Background):
    """Hands snapshots to one worker through a queue. ``task`` is a writer for it to call."""

    def __init__(self, savefun: SaveFunction = save_npz, task: Any = None) -> None:
        self._task = self.create_task(savefun) if task is None else task
        self._queue = self.create_queue()

    def create_task(self, savefun: SaveFunction) -> Any:
        """The writer that the worker calls."""
        return SimpleWriter(savefun)

    def create_queue(self) -> Any:
        """A queue that has ``task_done`` and ``join``."""
        raise NotImplementedError

    def create_consumer(self, q: Any) -> Any:
        """Something with ``start``, ``is_alive`` and ``join`` that runs :meth:`consume`."""
        raise NotImplementedError

    def consume(self, q: Any) -> None:
        """Write what comes from the queue, until ``None`` does."""
        while (job := q.get()) is not None:
            self._attempt(job[0], job[1], job[2], job[3])
            q.task_done()
        q.task_done()

    def __call__(self, filename: str, outdir: Any, target: Any) -> None:
        if self._worker is None:
            worker = self.create_consumer(self._queue)
            worker.daemon = True  # else Python would wait for it, and never get to atexit
            worker.start()
            self._worker = worker
            atexit.register(self.finalize)
        self._raise_failure(self._worker)
        self._put(self._worker, (self._task, filename, outdir, target))

    def _put(self, worker: Any, job: Any) -> None:
        while worker.is_alive():
            with contextlib.suppress(queue.Full):
                self._queue.put(job, timeout=1)
                return

    def finalize(self) -> None:
        worker, self._worker = self._worker, None
        if worker is None:
            return
        atexit.unregister(self.finalize)
        self._put(worker, None)
        worker.join()
        if isinstance(worker, multiprocessing.process.BaseProcess) and worker.exitcode:
            self._queue.cancel_join_thread()
        else:
            self._queue.join()
        self._raise_failure(worker)


class ThreadQueueWriter(QueueWriter):
    """Writes all snapshots in one background thread."""

    def create_queue(self) -> Any:
        return queue.Queue(_QUEUE_SIZE)

    def create_consumer(self, q: Any) -> Any:
        return self._thread(self.consume, q)


class ProcessQueueWriter(QueueWriter):
    """Writes all snapshots in one background process. The save function must be picklable."""

    def __init__(self, savefun: SaveFunction = save_npz, task: Any = None) -> None:
        super().__init__(savefun, task)
        pickle.dumps(self._task)  # a queue would drop what it cannot pickle, and raise nothing

    def create_queue(self) -> Any:
        return multiprocessing.JoinableQueue(_QUEUE_SIZE)

    def create_consumer(self, q: Any) -> Any:
        return self._process(self.consume, q)
