"""MultiprocessIterator beside PyTorch's DataLoader: ``python -m benchmarks.loading``.

Both get the same dataset, which decodes a 256 by 256 JPEG file and crops it to 224 by 224, and as
many workers. Each delivers stacked, shuffled batches, and the consumer reads every page of them.
The two take turns, each in a fresh process; the figure is the median of the rounds.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from benchmarks.report import table

SIDES = ("Kusari", "PyTorch")
DTYPES = ("float32", "uint8")
_FILES, _WARM_UP = 256, 6


class Pictures:
    """Endless enough that neither side meets the end of an epoch."""

    def __init__(self, folder: Path, dtype: str) -> None:
        self.paths, self.dtype = sorted(folder.glob("*.jpg")), dtype

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, i: int) -> tuple[Any, int]:
        with Image.open(self.paths[i % len(self.paths)]) as image:
            pixels = numpy.asarray(image)
        top, left = numpy.random.randint(33, size=2)
        crop = pixels[top : top + 224, left : left + 224].transpose(2, 0, 1)
        return crop.astype(self.dtype, order="C"), i % 1000


def write_pictures(folder: Path) -> None:
    """Blurred noise, which compresses about as well as a photograph."""
    random = numpy.random.RandomState(0)
    for i in range(_FILES):
        coarse = Image.fromarray(random.randint(256, size=(48, 48, 3), dtype=numpy.uint8))
        coarse.resize((256, 256), Image.Resampling.BICUBIC).save(folder / f"{i}.jpg", quality=85)


def batches(side: str, dataset: Any, size: int, workers: int) -> Iterator[Any]:
    """The stacked images of each batch, with either library's default settings."""
    if side == "Kusari":
        import kusari

        with kusari.iterators.MultiprocessIterator(dataset, size, n_processes=workers) as iterator:
            for batch in iterator:
                yield kusari.dataset.concat_examples(batch)[0]
    else:
        from torch.utils.data import DataLoader

        for images, _ in DataLoader(dataset, size, shuffle=True, num_workers=workers):
            yield images.numpy()


def measure(side: str, dataset: Pictures, options: argparse.Namespace) -> float:
    """Images a second, once the workers are under way."""
    source = batches(side, dataset, options.batch_size, options.workers)
    for step, images in enumerate(source, 1):
        assert images.shape == (options.batch_size, 3, 224, 224)
        images.ravel()[:: 4096 // images.itemsize].sum()
        if step == _WARM_UP:
            start = time.perf_counter()
        elif step == _WARM_UP + options.batches:
            break
    return options.batches * options.batch_size / (time.perf_counter() - start)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=60, help="timed in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        side, dtype, folder = options.one
        print(measure(side, Pictures(Path(folder), dtype), options))
        return
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_pictures(Path(folder))
        for dtype in DTYPES:
            rates: dict[str, list[float]] = {side: [] for side in SIDES}
            for side in SIDES * options.rounds:
                command = [sys.executable, "-m", "benchmarks.loading", *sys.argv[1:]]
                output = subprocess.check_output([*command, "--one", side, dtype, folder])
                rates[side].append(float(output))
            ours, theirs = (statistics.median(rates[side]) for side in SIDES)
            rows.append(
                {
                    "Pixels": dtype,
                    "Workers": str(options.workers),
                    "Kusari, images/s": f"{ours:.0f}",
                    "PyTorch, images/s": f"{theirs:.0f}",
                    "Time ratio (target: 1 or less)": f"{theirs / ours:.2f}",
                }
            )
    print(table(rows), end="")


if __name__ == "__main__":
    main()
