"""What 16 bits cost in quality and gain in speed on the CPU: ``python -m benchmarks.precision``."""

from __future__ import annotations

import argparse
import math
import statistics
import timeit
import warnings
from pydoc_data.topics import topics
from typing import Any

import numpy

import kusari
import kusari.functions as F
from benchmarks.models.links import GPT

LENGTH, BATCH, WIDTH = 64, 16, 96
DTYPES = {"float32": None, "bfloat16": kusari.bfloat16, "float16": numpy.float16}


def bits_after_training(half: Any, steps: int, seed: int) -> float:
    """A GPT of two blocks learns Python's own help; this is its loss on the part held out."""
    text = numpy.frombuffer(" ".join(" ".join(topics.values()).split()).encode(), numpy.uint8)
    windows = text[: len(text) // (LENGTH + 1) * (LENGTH + 1)].reshape(-1, LENGTH + 1).astype("i")
    rng = numpy.random.default_rng(seed)
    test, train = numpy.split(rng.permutation(windows), [256])
    kusari.seed(seed)
    model = GPT(256, LENGTH, WIDTH, 4, 2)
    optimizer = kusari.optimizers.Adam().setup(model)
    if half is numpy.float16:
        optimizer.loss_scaling()

    @kusari.autocast(half)
    def loss(ids: Any) -> kusari.Variable:
        return F.softmax_cross_entropy(model(ids[:, :-1]), ids[:, 1:].ravel())

    with warnings.catch_warnings(action="ignore"):  # of the steps that the loss scale skips
        for step in range(steps):
            optimizer.alpha = 0.006 * min((step + 1) / 20, 1 - step / steps)
            optimizer.update(loss, rng.choice(train, BATCH))
    with kusari.no_backprop_mode():
        return loss(test).item() / math.log(2)


def product_ratio(rows: int, size: int = 8192) -> tuple[float, float]:
    """A layer whose weights fit in no cache: its float32 milliseconds, and bfloat16's ratio."""
    x, W = (numpy.random.default_rng(0).random((n, size), "f") for n in (rows, size))
    pairs = [(x, W), (x.astype(kusari.bfloat16), W.astype(kusari.bfloat16))]
    rounds = [
        [timeit.timeit(lambda pair=pair: F.linear(*pair), number=4) / 4 for pair in pairs]
        for _ in range(11)
    ]
    wide, ratios = zip(*((1e3 * a, b / a) for a, b in rounds), strict=True)
    return statistics.median(wide), statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    for rows in (1, 8):
        time, ratio = product_ratio(rows)
        print(f"{rows} rows: {time:.1f} ms in float32, {ratio:.2f} of that in bfloat16")
    for name, half in DTYPES.items():
        bits = [bits_after_training(half, args.steps, seed) for seed in range(args.seeds)]
        print(f"{name}: bits per character", *(f"{each:.3f}" for each in bits), flush=True)


if __name__ == "__main__":
    main()
