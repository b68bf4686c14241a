"""The log of a run, as TensorBoard's event files."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kusari.training.extension import DefaultInterval
from kusari.training.extensions.averaging import Averaging

_INTERVAL = DefaultInterval((100, "iteration"))


class TensorBoardReport(Averaging):
    """Writes the means of the reported scalars over each interval, for ``tensorboard --logdir``.

    The step is the iteration. A resumed run hides what the earlier one logged after its snapshot.

    Args:
        keys: Those to write; by default all.
        trigger: The intervals.
        folder: Where the event files go, below the trainer's ``out``.
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = _INTERVAL,
        folder: str = "tensorboard",
    ) -> None:
        super().__init__(keys, trigger)
        try:
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError as error:
            message = "TensorBoardReport needs what the extra kusari[tensorboard] installs"
            raise ImportError(message) from error
        self._events, self._writer_class, self._folder = event_pb2, EventFileWriter, folder
        self._writer: Any = None

    def _event(self, step: int, **fields: Any) -> Any:
        return self._events.Event(wall_time=time.time(), step=step, **fields)

    def initialize(self, trainer: Any) -> None:
        self._writer = self._writer_class(str(Path(trainer.out, self._folder)))
        iteration = trainer.updater.iteration
        if trainer._loaded and self.name in trainer._loaded["waiting"]:
            iteration -= 1  # it has yet to see the iteration that was saved
        start = self._events.SessionLog(status=self._events.SessionLog.START)
        self._writer.add_event(self._event(iteration + 1 if iteration else 0, session_log=start))

    def __call__(self, trainer: Any) -> None:
        means = self._average(trainer)
        if means is not None:
            event = self._event(means.pop("iteration"))
            for key, mean in means.items():
                event.summary.value.add(tag=key, simple_value=mean)
            self._writer.add_event(event)
            self._writer.flush()

    def finalize(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
