"""One side of a measurement, in a process of its own: ``python -m benchmarks.worker MODELS``.

``MODELS`` is a module of ``benchmarks.models``. Each line of input is a request in JSON, and gets a
line in reply: a job is built and takes three steps; a number of seconds has it timed for so long.
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import statistics
import sys
import time
from typing import Any

import numpy


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def fingerprint(result: Any) -> list[float]:
    """The root mean square of each array that a step returned."""
    arrays = map(numpy.asarray, result if isinstance(result, tuple) else (result,))
    flat = [array.ravel("K") for array in arrays]
    return [(numpy.einsum("i,i", each, each, dtype=float) / each.size) ** 0.5 for each in flat]


def timed(step: Any, seconds: float) -> float:
    """The median time of the steps that fit into ``seconds``, or of one."""
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(models: Any) -> None:
    baseline = peak_megabytes()
    for request in map(json.loads, sys.stdin):
        if isinstance(request, dict):
            build = getattr(models, request["function"])
            step = build(request["device"], **request["size"])
            if os.environ.get("BENCHMARK_COMPILED"):
                step()  # what any first step pays, such as fresh memory, is no cost of compiling
                step = models.compiled(build(request["device"], **request["size"]))
            reply, slowest = {"values": []}, 0.0
            for _ in range(3):
                start = time.perf_counter()
                result = step()
                slowest = max(slowest, time.perf_counter() - start)
                reply["values"] += fingerprint(result)
                del result
        else:
            reply = {"seconds": timed(step, request), "megabytes": peak_megabytes()}
            reply["first_seconds"] = slowest
            reply["added_megabytes"] = peak_megabytes() - baseline
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(importlib.import_module(f"benchmarks.models.{sys.argv[1]}"))
