"""Stops a run at random moments: ``python -m benchmarks.interrupts --interrupts 300 --kills 100``.

Each trial is a process that resumes a small run with snapshots, pruning and autoload, and gets
SIGINT or SIGKILL after a random time. Then every snapshot must be whole, none may be lost, and a
copy of the folder must resume to the very bits of an unbroken run. The next trial goes on in the
same folder, until the run is over and a new one begins.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater, Trainer, extensions, triggers

ITERATIONS, INTERVAL, RETAINED = 60, 4, 2
fork = multiprocessing.get_context("fork")


def build(out: Path) -> Trainer:
    """It has dropout, a private generator, a recurrent state, a schedule and a layer that thaws."""
    kusari.seed(0)
    rng, x = numpy.random.default_rng(0), numpy.random.randn(40, 4).astype("f")
    data = kusari.datasets.TransformDataset(
        x, lambda row: (row + rng.random(4, "f") / 8, numpy.int32(row.argmax()))
    )
    first, lstm = L.Linear(4, 8), L.LSTM(8, 4)
    model = L.Classifier(kusari.Sequential(first, L.BatchNormalization(8), F.dropout, lstm))
    optimizer = kusari.optimizers.Adam(0.01).setup(model)
    first.disable_update()
    updater = StandardUpdater(SerialIterator(data, 6), optimizer)
    trainer = Trainer(updater, (ITERATIONS, "iteration"), out)
    trainer.extend(lambda _: (lstm.h.unchain_backward(), lstm.c.unchain_backward()))
    trainer.extend(
        lambda _: first.enable_update(), trigger=triggers.ManualScheduleTrigger(2, "epoch")
    )
    trainer.extend(extensions.CosineShift("alpha", ITERATIONS))
    trainer.extend(extensions.LogReport())
    best = extensions.snapshot_object(model, "best.npz")
    trainer.extend(best, trigger=triggers.MinValueTrigger("main/loss"))
    saver = extensions.snapshot(n_retains=RETAINED, autoload=True)
    trainer.extend(saver, trigger=(INTERVAL, "iteration"))
    return trainer


def train(out: Path, reached: Any, started: Any) -> None:
    """Run in a child. ``reached`` is the number of updates that it has made."""
    os.dup2(os.open(out.with_suffix(".stderr"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have it ignored
    trainer = build(out)
    update = trainer.updater.update

    def counted() -> None:
        update()
        reached.value = trainer.updater.iteration

    trainer.updater.update = counted
    try:
        started.value = 1
        trainer.run()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        pass


def run(out: Path, number: int | None = None, delay: float = 0) -> int:
    """Train, with that signal after so many seconds, and return how far it got."""
    reached, started = fork.RawValue("i", 0), fork.RawValue("i", 0)
    child = fork.Process(target=train, args=(out, reached, started))
    child.start()
    if number is not None and child.pid is not None:
        while child.is_alive() and not started.value:
            time.sleep(0.001)
        child.join(delay)
        if child.exitcode is None:
            os.kill(child.pid, number)
    child.join()
    require(child.exitcode in (0, -signal.SIGKILL), out.with_suffix(".stderr").read_text())
    return reached.value


def require(holds: bool, problem: str) -> None:
    """End with a failure, unless it holds."""
    if not holds:
        sys.exit(f"FAILED: {problem}")


def arrays_in(path: Path) -> dict[str, bytes]:
    """Reading all of a file checks its checksums."""
    with numpy.load(path) as file:
        return {key: file.zip.read(f"{key}.npy") for key in file}


def snapshots(out: Path) -> list[int]:
    """The iterations of the snapshots, each of which is whole."""
    paths = list(out.glob("snapshot_iter_*"))
    for path in (*paths, *out.glob("best.npz")):
        arrays_in(path)
    return sorted(int(path.name.rpartition("_")[2]) for path in paths)


def outcome(out: Path) -> Any:
    """The last state, the best model and the log, without the clock."""
    last = arrays_in(out / f"snapshot_iter_{ITERATIONS}")
    state = {key: last[key] for key in last if key.startswith(("updater/", "_recurrent/"))}
    log = [entry | {"elapsed_time": 0} for entry in json.loads((out / "log").read_text())]
    return state, arrays_in(out / "best.npz"), log


def main() -> None:
    """Make the trials, and exit with an error at the first that loses anything."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interrupts", type=int, default=300)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance = random.Random(args.seed)
    numbers = [signal.SIGINT] * args.interrupts + [signal.SIGKILL] * args.kills
    chance.shuffle(numbers)
    with tempfile.TemporaryDirectory() as scratch:
        whole, out, branch = (Path(scratch, name) for name in ("whole", "out", "branch"))
        start = time.perf_counter()
        run(whole)
        seconds, expected, stops = time.perf_counter() - start, outcome(whole), set()
        for trial, number in enumerate(numbers):
            where, before = f"trial {trial}, {number.name}", snapshots(out)
            reached = run(out, number, chance.uniform(0, seconds / 3))
            after = snapshots(out)
            due = reached if number == signal.SIGINT else (reached - 1) // INTERVAL * INTERVAL
            require(
                max(after, default=0) >= max(due, *before, 0)
                and min(len(before), RETAINED) <= len(after),
                f"{where}: at iteration {reached}, the snapshots {before} became {after}",
            )
            if (out / "log").exists():
                json.loads((out / "log").read_text())
            out.mkdir(exist_ok=True)
            shutil.copytree(out, branch, copy_function=shutil.copy)
            run(branch)
            require(outcome(branch) == expected, f"{where}: the end differs after {after}")
            shutil.rmtree(branch)
            stops.add(reached)
            if ITERATIONS in after:
                shutil.rmtree(out)
    print(
        f"{args.interrupts} interrupts and {args.kills} kills at {len(stops)} iterations: "
        "no snapshot was lost, and each resume ended on the same bits."
    )


if __name__ == "__main__":
    main()
