"""What the examples share: their options, and the extensions that show and save a run."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import kusari
from kusari.errors import BackendUnavailable
from kusari.training import Trainer, extensions


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="@numpy", metavar="SPEC", help="such as @cupy:0")
    parser.add_argument("--epochs", type=positive)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
    parser.add_argument("--resume", action="store_true", help="go on from the furthest snapshot")
    parser.add_argument("--quick", action="store_true", help="a run of a few seconds")
    return parser


@contextlib.contextmanager
def setting_up(parser: argparse.ArgumentParser, args: argparse.Namespace) -> Iterator[Any]:
    """Seed and give the device. In this block, a missing file or plugin is a one-line error."""
    try:
        device = kusari.get_device(args.device)
        kusari.seed(args.seed)
        args.out.mkdir(parents=True, exist_ok=True)
        yield device
    except (BackendUnavailable, ImportError, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


def run(trainer: Trainer, losses: Sequence[str], others: Sequence[str], resume: bool) -> None:
    """Train with a log, a table, a bar, a plot of ``losses`` and a snapshot each epoch."""
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["epoch", *losses, *others, "elapsed_time"]))
    trainer.extend(extensions.PlotReport(losses, "epoch", filename="loss.png", marker="."))
    trainer.extend(extensions.ProgressBar(update_interval=1))
    trainer.extend(extensions.snapshot(n_retains=1, autoload=resume))
    try:
        trainer.run()
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to go on from the snapshot.", file=sys.stderr)
        sys.exit(130)
