"""Function hooks for NVIDIA's profilers, and for the use of GPU memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, TextIO

from cupy.cuda import MemoryHook, nvtx

from kusari.extend import FunctionHook, format_table

__all__ = ["CUDAProfileHook", "CupyMemoryProfileHook"]

_UNITS = ("B", "KB", "MB", "GB", "TB", "PB", "EB", "ZB")


class CUDAProfileHook(FunctionHook):
    """Marks each forward and backward computation as an NVTX range, which Nsight shows."""

    name = "CUDAProfileHook"

    def forward_preprocess(self, function: Any, in_data: Any) -> None:
        nvtx.RangePush(f"{function.label}.forward")

    def backward_preprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        nvtx.RangePush(f"{function.label}.backward")

    def forward_postprocess(self, function: Any, in_data: Any) -> None:
        nvtx.RangePop()

    def backward_postprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        nvtx.RangePop()


class _Meter(MemoryHook):  # type: ignore[misc]
    name = "CupyMemoryProfileHook"
    used = acquired = 0

    def malloc_preprocess(self, *, mem_size: int, **_: Any) -> None:
        self.used += mem_size

    def alloc_preprocess(self, *, mem_size: int, **_: Any) -> None:
        self.acquired += mem_size


def _unit_for(size: int) -> str:
    return _UNITS[max(size.bit_length() - 1, 0) // 10]


class CupyMemoryProfileHook(FunctionHook):
    """Counts the bytes that functions take from CuPy's pool, and that the pool gets from the GPU.

    Attributes:
        call_history: For each computation: its name, the bytes used and acquired, and how many
            other functions it ran within.
    """

    name = "CupyMemoryProfileHook"

    def __init__(self) -> None:
        self.call_history: list[tuple[str, int, int, int]] = []
        self._meter = _Meter()
        self._running: list[tuple[int, int]] = []

    def added(self, owner: Any, /) -> None:
        self._running.clear()
        self._meter.__enter__()

    def deleted(self, owner: Any, /) -> None:
        self._meter.__exit__()

    def _start(self, function: Any, *_: Any) -> None:
        self._running.append((self._meter.used, self._meter.acquired))

    def _stop(self, function: Any, *_: Any) -> None:
        used, acquired = self._running.pop()
        grown = self._meter.used - used, self._meter.acquired - acquired
        self.call_history.append((function._impl_name, *grown, len(self._running)))

    forward_preprocess = backward_preprocess = _start  # type: ignore[assignment]
    forward_postprocess = backward_postprocess = _stop  # type: ignore[assignment]

    def total_used_bytes(self) -> int:
        """What functions took from the pool; those called by another count once."""
        return sum(used for _, used, _, depth in self.call_history if not depth)

    def total_acquired_bytes(self) -> int:
        """What the pool had to get from the GPU for that."""
        return sum(acquired for _, _, acquired, depth in self.call_history if not depth)

    def summary(self) -> dict[str, dict[str, int]]:
        """For each function name, its 'used_bytes', 'acquired_bytes' and 'occurrence'."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for name, used, acquired, _ in self.call_history:
            totals[name].update(used_bytes=used, acquired_bytes=acquired, occurrence=1)
        return {name: dict(total) for name, total in totals.items()}

    def print_report(self, unit: str = "auto", file: TextIO | None = None) -> None:
        """Print :meth:`summary` as a table.

        Args:
            unit: 'B', 'KB', 'MB' and so on; 'auto' for the one that suits each column's largest
                entry, or 'auto_foreach' to choose for each entry.
        """
        if unit not in (units := [*_UNITS, "auto", "auto_foreach"]):
            raise ValueError(f"print_report: expected a unit among {units}, got {unit!r}")
        summary = self.summary()
        columns = [["FunctionName", *summary]]
        for title, key in (("UsedBytes", "used_bytes"), ("AcquiredBytes", "acquired_bytes")):
            sizes = [entry[key] for entry in summary.values()]
            columns.append([title])
            for size in sizes:
                automatic = _unit_for(max(sizes) if unit == "auto" else size)
                shown = unit if unit in _UNITS else automatic
                columns[-1].append(f"{size / 1024 ** _UNITS.index(shown):.2f}{shown}")
        columns.append(["Occurrence", *(str(entry["occurrence"]) for entry in summary.values())])
        print(format_table(list(zip(*columns, strict=True))), file=file, flush=True)
