"""The contestants, and how they take turns."""

from __future__ import annotations

import json
import math
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
#: How far two sides' losses may differ, relatively. The second follows an optimizer's step.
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

    def run(self, jobs: list[dict[str, Any]], seconds: float) -> list[dict[str, Any]]:
        """Do the jobs in one new process."""
        request = json.dumps([job | {"device": self.device, "seconds": seconds} for job in jobs])
        return json.loads(self.python_output("-m", "benchmarks.worker", self.models, request))


KUSARI = Side("kusari")
NATIVE = Side("native", variables={"KUSARI_USE_OVERLAYS": "0"})
PYTORCH = Side("pytorch", "pytorch", "cpu")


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
    name: str, job: dict[str, Any], sides: list[Side], rounds: int, seconds: float
) -> dict[str, dict[str, float]]:
    """Each side's medians over rounds, in each of which every side runs once."""
    runs: dict[str, list[dict[str, Any]]] = {side.name: [] for side in sides}
    for turn in range(rounds):
        for side in sides[:: -1 if turn % 2 else 1]:
            runs[side.name] += side.run([job], seconds)
        expect_same(name, {side: results[-1] for side, results in runs.items()})
    return {
        side: {
            key: statistics.median(each[key] for each in results)
            for key in ("seconds", "megabytes", "added_megabytes")
        }
        for side, results in runs.items()
    }
