"""Where a model's forward time goes, link by link."""

from __future__ import annotations

import time
from typing import Any, ClassVar, TextIO

from kusari.link_hook import LinkCall, LinkHook


class TimerHook(LinkHook):
    """Measures each call of a link, waiting for its device before and after.

    A link's time includes that of the links it calls.

    Attributes:
        call_history: The class name and the seconds of each call, in the order of their ends.
    """

    name = "TimerHook"
    #: How many of each unit make a second.
    table: ClassVar[dict[str, int]] = {"sec": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

    def __init__(self) -> None:
        self.call_history: list[tuple[str, float]] = []
        self._running: list[tuple[int, float]] = []
        #: The start and length of each call that lies within no other.
        self._outermost: list[tuple[float, float]] = []

    def forward_preprocess(self, args: LinkCall) -> None:
        args.link.device.synchronize()
        self._running.append((id(args.link), time.perf_counter()))

    def forward_postprocess(self, args: LinkCall) -> None:
        args.link.device.synchronize()
        end, link = time.perf_counter(), None
        while link != id(args.link):  # calls that raised are passed over
            link, start = self._running.pop()
        self.call_history.append((type(args.link).__name__, end - start))
        while self._outermost and self._outermost[-1][0] >= start:
            self._outermost.pop()
        self._outermost.append((start, end - start))

    def total_time(self) -> float:
        """The seconds spent in links, with nested calls counted once."""
        return sum(seconds for _, seconds in self._outermost)

    def summary(self) -> dict[str, dict[str, Any]]:
        """For each class name, its ``'elapsed_time'`` in seconds and its ``'occurrence'``."""
        rows: dict[str, dict[str, Any]] = {}
        for name, seconds in self.call_history:
            row = rows.setdefault(name, {"elapsed_time": 0.0, "occurrence": 0})
            row["elapsed_time"] += seconds
            row["occurrence"] += 1
        return rows

    def _unit_for(self, seconds: float) -> str:
        return next((unit for unit, count in self.table.items() if seconds * count >= 1), "ns")

    def print_report(self, unit: str = "auto", file: TextIO | None = None) -> None:
        """Print :meth:`summary` as a table.

        Args:
            unit: 'sec', 'ms', 'us' or 'ns'; 'auto' for the one that suits the longest time, or
                'auto_foreach' for the one that suits each.
            file: By default, the standard output.
        """
        if unit not in (units := [*self.table, "auto", "auto_foreach"]):
            raise ValueError(f"print_report: expected a unit among {units}, got {unit!r}")
        summary = self.summary()
        if unit == "auto":
            unit = self._unit_for(max((row["elapsed_time"] for row in summary.values()), default=0))
        lines = [("LinkName", "ElapsedTime", "Occurrence")]
        for name, row in summary.items():
            seconds = row["elapsed_time"]
            own = unit if unit in self.table else self._unit_for(seconds)
            lines.append((name, f"{seconds * self.table[own]:.2f}{own}", str(row["occurrence"])))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.rjust, line, widths)), file=file)
