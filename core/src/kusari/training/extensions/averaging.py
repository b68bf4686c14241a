"""What logs and plots share: means over an interval, and files in the trainer's folder."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from kusari.serializer import AbstractSerializer
from kusari.serializers.atomic import atomic_write
from kusari.summary import DictSummary
from kusari.training import stored
from kusari.training.extension import Extension
from kusari.training.triggers import get_trigger


def output(trainer: Any, filename: Any) -> contextlib.AbstractContextManager[BinaryIO]:
    """A stream that replaces a file below ``trainer.out`` once it is whole."""
    path = Path(trainer.out, filename)
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(path)


class Averaging(Extension):
    """Sees every iteration, and acts on the means of each interval that ``trigger`` ends."""

    def __init__(self, keys: str | Iterable[str] | None, trigger: Any) -> None:
        self._keys = keys if keys is None else [keys] if isinstance(keys, str) else list(keys)
        self._trigger = get_trigger(trigger)
        self._init_summary()

    def _init_summary(self) -> None:
        self._summary = DictSummary()

    def _average(self, trainer: Any) -> dict[str, Any] | None:
        """Count this iteration. At the end of an interval, return its means and the position."""
        seen = trainer.observation
        self._summary.add(
            seen if self._keys is None else {k: seen[k] for k in self._keys if k in seen}
        )
        if not (trainer.is_before_training or self._trigger(trainer)):
            return None
        means = {key: float(mean) for key, mean in self._summary.compute_mean().items()}
        self._init_summary()
        return means | {
            "epoch": trainer.updater.epoch,
            "iteration": trainer.updater.iteration,
            "elapsed_time": trainer.elapsed_time,
        }

    def serialize(self, serializer: AbstractSerializer) -> None:
        stored.optional_part(serializer, "_trigger", self._trigger)
        stored.optional_part(serializer, "_summary", self._summary)
