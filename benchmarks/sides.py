"""The contestants, and how they take turns."""

from __future__ import annotations

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Job = dict[str, Any]

ROOT = Path(__file__).parents[1]
#: How far two sides' losses may differ, relatively. The later ones follow an optimizer's steps.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Side:
    """A framework with its settings."""

    name: str
    models: str = "links"
    device: str = "@numpy"
    python: str = sys.executable
    variables: dict[str, str] = field(default_factory=dict)

    def python_output(self, *arguments: str) -> str:
        """What a new interpreter with these settings prints."""
        done = subprocess.run(
            [self.python, *arguments],
            cwd=ROOT,
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(f"{self.name} failed:\n{done.stderr}")
        return done.stdout

    @contextlib.contextmanager
    def worker(self) -> Iterator[Callable[[Any], dict[str, Any]]]:
        """A new process, as a function from a request to its reply."""
        cache = tempfile.TemporaryDirectory()  # so that torch.compile's first call is a first one
        common = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TORCHINDUCTOR_CACHE_DIR": cache.name}
        with (
            cache,
            subprocess.Popen(
                [self.python, "-m", "benchmarks.worker", self.models],
                cwd=ROOT,
                env=os.environ | common | self.variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as process,
        ):

            def ask(request: Any) -> dict[str, Any]:
                if isinstance(request, dict):
                    request = request | {"device": self.device}
                print(json.dumps(request), file=process.stdin, flush=True)
                reply = process.stdout.readline()
                if not reply:
                    raise SystemExit(f"{self.name} failed on {request}")
                return json.loads(reply)

            yield ask


KUSARI = Side("kusari")
NATIVE = Side("native", variables={"KUSARI_USE_OVERLAYS": "0"})
CPU = Side("cpu", variables={"KUSARI_USE_CPU_KERNELS": "always"})
CHAINERX = Side("chainerx", device="native:0")
COMPILED = Side("compiled", variables={"BENCHMARK_COMPILED": "1"})
PYTORCH = Side("pytorch", "pytorch", "cpu")
TORCH_COMPILE = Side("torch.compile", "pytorch", "cpu", variables=COMPILED.variables)
JAX = Side("jax.jit", "jitted", variables={"JAX_PLATFORMS": "cpu"})


def real_chainer(python: str) -> Side:
    """Chainer with NumPy, in an interpreter that has it and does not have Kusari."""
    return Side("chainer", python=python)


def expect_same(name: str, results: dict[str, dict[str, Any]]) -> None:
    """Stop unless all sides computed the same values."""
    first, *others = (each["values"] for each in results.values())
    for values in others:
        pairs = zip(first, values, strict=True)
        if not all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in pairs):
            got = "".join(f"\n  {side}: {each['values']}" for side, each in results.items())
            raise SystemExit(f"{name}: the sides computed different values:{got}")


def compare(
    entrants: list[tuple[Side, Job]], rounds: int, seconds: float
) -> list[dict[str, float]]:
    """Each entrant's median time, its peak memory, and the first one's time as a ``ratio`` to it.

    The processes stay alive and take short turns, so that a machine whose speed drifts treats them
    alike. The ratio is the median of those within each round. Slow jobs stop after three rounds.
    """
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(side.worker()) for side, _ in entrants]
        checks = {side.name: ask(job) for ask, (side, job) in zip(workers, entrants, strict=True)}
        if entrants[0][1].get("alike", True):
            expect_same(entrants[0][1]["function"], checks)
        turns: list[list[dict[str, float]]] = [[] for _ in workers]
        deadline = time.monotonic() + 3 * len(workers) * rounds * seconds
        for number in range(rounds):
            if number >= 3 and time.monotonic() > deadline:
                break
            for ask, results in zip(workers, turns, strict=True):
                time.sleep(0.1)  # the other side's idle threads spin for a while
                results.append(ask(seconds))
    times = [[each["seconds"] for each in results] for results in turns]
    return [
        results[-1]
        | {
            "seconds": statistics.median(own),
            "ratio": statistics.median(a / b for a, b in zip(times[0], own, strict=True)),
        }
        for results, own in zip(turns, times, strict=True)
    ]
