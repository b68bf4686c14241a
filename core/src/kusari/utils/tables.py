"""Tables as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TextIO


def format_table(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    """A line for each row. The first ``left`` columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if i < left else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, specs)) for row in rows)


class TimeReport:
    """The summary of a timer hook, and its table."""

    #: How many of each unit make a second.
    table: ClassVar[dict[str, int]] = {"sec": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
    call_history: list[tuple[str, float]]
    _title: ClassVar[str]

    def summary(self) -> dict[str, dict[str, Any]]:
        """For each class name, its ``'elapsed_time'`` in seconds and its ``'occurrence'``."""
        totals: dict[str, dict[str, Any]] = {}
        for name, seconds in self.call_history:
            entry = totals.setdefault(name, {"elapsed_time": 0.0, "occurrence": 0})
            entry["elapsed_time"] += seconds
            entry["occurrence"] += 1
        return totals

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
        rows = [(self._title, "ElapsedTime", "Occurrence")]
        for name, row in summary.items():
            seconds = row["elapsed_time"]
            own = unit if unit in self.table else self._unit_for(seconds)
            rows.append((name, f"{seconds * self.table[own]:.2f}{own}", str(row["occurrence"])))
        print(format_table(rows), file=file, flush=True)

    def _unit_for(self, seconds: float) -> str:
        return next((unit for unit, count in self.table.items() if seconds * count >= 1), "ns")
