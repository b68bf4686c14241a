"""One side of a measurement, in a process of its own: ``python -m benchmarks.worker MODELS JOBS``.

``MODELS`` is a module of ``benchmarks.models``. ``JOBS`` is a JSON list, and so is the output.
"""

from __future__ import annotations

import importlib
import json
import resource
import statistics
import sys
import time
from typing import Any

import numpy

CHECKED_STEPS = 2


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def fingerprint(result: Any) -> list[float]:
    """The root mean square of each array that a step returned."""
    arrays = map(numpy.asarray, result if isinstance(result, tuple) else (result,))
    flat = [array.ravel("K") for array in arrays]
    return [(numpy.einsum("i,i", each, each, dtype=float) / each.size) ** 0.5 for each in flat]


def measure(models: Any, function: str, size: dict[str, Any], device: str, seconds: float) -> Any:
    """Take the checked steps, which also warm up, and then time steps for so many ``seconds``."""
    before = peak_megabytes()
    step = getattr(models, function)(device, **size)
    values = [value for _ in range(CHECKED_STEPS) for value in fingerprint(step())]
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return {
        "values": values,
        "seconds": statistics.median(times) if times else None,
        "megabytes": peak_megabytes(),
        "added_megabytes": peak_megabytes() - before,
    }


if __name__ == "__main__":
    module = importlib.import_module(f"benchmarks.models.{sys.argv[1]}")
    print(json.dumps([measure(module, **job) for job in json.loads(sys.argv[2])]))
