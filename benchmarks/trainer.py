"""The time that Trainer adds to the `mlp` step: ``python -m benchmarks.trainer``.

Three loops take turns in one process, each on a model of its own that starts from the same weights:
the bare step on batches that are ready; that step fed by an iterator, as a loop written by hand
would be; and a Trainer with a log, a table, a progress bar and a schedule. Each figure is the
median, over the rounds, of a loop's time relative to the bare step's in the same round.
"""

from __future__ import annotations

import argparse
import io
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy

import kusari
import kusari.functions as F
from benchmarks.models import data, links
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater, Trainer, extensions

TARGET = 0.05
BATCH, EXAMPLES = 100, 60_000
ROUND = 10  # steps in a row for each loop


def build(units: int, device: Any) -> Any:
    predictor = links.prepared(links.Dense([784, units, units, 10], F.relu), device)
    model = kusari.links.Classifier(predictor)
    return kusari.optimizers.Adam(1e-5).setup(model)


def by_hand(optimizer: Any, next_batch: Callable[[], Any]) -> Callable[[], None]:
    predictor = optimizer.target.predictor

    def step() -> None:
        x, t = next_batch()
        predictor.cleargrads()
        F.softmax_cross_entropy(predictor(x), t).backward()
        optimizer.update()

    return step


def measure(units: int, rounds: int, examples: int, device: Any) -> dict[str, list[float]]:
    """The seconds for a step of each loop, in each round."""
    dataset = kusari.datasets.TupleDataset(
        data.values("x", examples, 784), data.labels("t", 10, examples)
    )

    def batches() -> SerialIterator:
        return SerialIterator(dataset, BATCH, shuffle=False)

    def convert(iterator: SerialIterator) -> Any:
        return kusari.dataset.concat_examples(iterator.next(), device)

    source, fed = batches(), batches()
    ready: list[Any] = []
    bare, trained = build(units, device), build(units, device)
    loops = {
        "bare step": by_hand(bare, ready.pop),
        "loop with an iterator": by_hand(build(units, device), lambda: convert(fed)),
    }
    times: dict[str, list[float]] = {name: [] for name in (*loops, "Trainer")}
    start = 0.0

    def lap(name: str) -> None:
        nonlocal start
        device.synchronize()
        times[name].append((time.perf_counter() - start) / ROUND)
        start = time.perf_counter()

    def take_turns(_: Trainer) -> None:
        nonlocal start
        lap("Trainer")
        ready.extend(reversed([convert(source) for _ in range(ROUND)]))
        start = time.perf_counter()
        for name, step in loops.items():
            for _ in range(ROUND):
                step()
            lap(name)

    with tempfile.TemporaryDirectory() as out:
        updater = StandardUpdater(batches(), trained, device=device)
        trainer = Trainer(updater, ((rounds + 1) * ROUND, "iteration"), out)
        trainer.extend(extensions.LogReport())
        trainer.extend(extensions.PrintReport(["epoch", "main/loss"], out=io.StringIO()))
        trainer.extend(extensions.ProgressBar(out=io.StringIO()))
        trainer.extend(extensions.ExponentialShift("alpha", 1.0))
        trainer.extend(take_turns, trigger=(ROUND, "iteration"), priority=0)
        trainer.run()
    for ours, theirs in zip(trained.target.params(), bare.target.params(), strict=True):
        numpy.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg="the loops did other work")
    return {name: seconds[1:] for name, seconds in times.items()}  # the first round warms up


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="@numpy", metavar="SPEC")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose times mean nothing")
    args = parser.parse_args(argv)
    sizes = (20, 2, 500) if args.quick else (1000, args.rounds, EXAMPLES)
    times = measure(*sizes, kusari.get_device(args.device))
    added = {}
    for name, seconds in times.items():
        added[name] = statistics.median(numpy.divide(seconds, times["bare step"])) - 1
        print(f"{name:22} {1e3 * statistics.median(seconds):7.2f} ms {added[name]:+7.1%}")
    met = added["Trainer"] <= TARGET
    print(f"target: Trainer adds at most {TARGET:.0%}: {'met' if met else 'missed'}")
    return 0 if met or args.quick else 1


if __name__ == "__main__":
    sys.exit(main())
