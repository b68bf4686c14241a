"""The log of a run, as JSON and as a table."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Iterable
from typing import Any

from kusari.serializer import AbstractSerializer
from kusari.training import stored
from kusari.training.extension import Extension
from kusari.training.extensions import progress
from kusari.training.extensions.averaging import Averaging, output
from kusari.utils.argument import parse_kwargs

_LEAST_WIDTH = 11


class LogReport(Averaging):
    """Keeps the means of the reported scalars over each interval, and writes them as JSON.

    Args:
        keys: Those to keep; by default all. 'epoch', 'iteration' and 'elapsed_time' are added.
        trigger: The intervals. The extension itself should run at every iteration.
        postprocess: May change each new entry.
        filename: 'log' by default. It may name fields of the entry, as in ``'log_{epoch}'``.
            The alias ``log_name`` also takes ``None``, for no file.
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[dict[str, Any]], Any] | None = None,
        filename: str | None = None,
        **kwargs: Any,
    ) -> None:
        (alias,) = parse_kwargs(kwargs, ("log_name", "log"))
        super().__init__(keys, trigger)
        self._postprocess, self._log_name = postprocess, filename or alias
        self._log: list[dict[str, Any]] = []

    @property
    def log(self) -> list[dict[str, Any]]:
        """The entries so far."""
        return self._log

    def __call__(self, trainer: Any) -> None:
        entry = self._average(trainer)
        if entry is None:
            return
        if self._postprocess is not None:
            self._postprocess(entry)
        self._log.append(entry)
        if self._log_name is not None:
            with output(trainer, str(self._log_name).format(**entry)) as stream:
                stream.write(json.dumps(self._log, indent=4, default=stored.encode).encode())

    def serialize(self, serializer: AbstractSerializer) -> None:
        stored.keep_for_undo(serializer, self)
        super().serialize(serializer)
        self._log = stored.document(serializer, "_log", self._log)


class PrintReport(Extension):
    """Prints each entry of a :class:`LogReport` as a row of a table.

    Args:
        entries: The keys of the columns.
        log_report: The name of one of the trainer's extensions, or a report to run by itself.
        out: A text stream; by default standard output.
    """

    def __init__(
        self, entries: Iterable[str], log_report: Any = "LogReport", out: Any = None
    ) -> None:
        if not isinstance(log_report, (str, LogReport)):
            got = type(log_report).__name__
            raise TypeError(f"PrintReport: expected a LogReport or the name of one, got {got}")
        self._entries, self._log_report, self._out = list(entries), log_report, out
        self._log_len = 0

    def __call__(self, trainer: Any) -> None:
        report = self._log_report
        if isinstance(report, str):
            report = trainer.get_extension(report)
        else:
            report(trainer)
        if len(report.log) > self._log_len:
            rows = [] if self._log_len else [self._entries]
            for entry in report.log[self._log_len :]:
                rows.append([_cell(entry.get(key, "")) for key in self._entries])
            self._log_len = len(report.log)
            progress.write(self._out, "".join(map(self._line, rows)))

    def _line(self, cells: list[str]) -> str:
        widths = (max(len(key), _LEAST_WIDTH) for key in self._entries)
        return "  ".join(map(str.ljust, cells, widths)).rstrip() + "\n"

    def serialize(self, serializer: AbstractSerializer) -> None:
        stored.serialize_part(serializer, "_log_report", self._log_report)


def _cell(value: Any) -> str:
    inexact = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
    return f"{value:g}" if inexact else str(value)
