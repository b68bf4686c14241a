"""The examples' images: pairs of a float32 array (1, H, W) from 0 to 1, and an int32 label."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy

from kusari import datasets


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", choices=("digits", "fashion-mnist"), default="digits")
    parser.add_argument("--data", type=Path, metavar="DIR", help="where Fashion-MNIST's files are")


def load(name: str, quick: bool = False, folder: Path | None = None) -> tuple[Any, Any]:
    """The training and the test examples; if ``quick``, only the first few hundred."""
    if folder is not None and name == "digits":
        raise ValueError("--data is for --dataset fashion-mnist")
    train, test = (
        _digits() if name == "digits" else datasets.get_fashion_mnist(ndim=3, folder=folder)
    )
    return (train[:320], test[:100]) if quick else (train, test)


def _digits() -> tuple[Any, Any]:
    """The 1,797 digits of 8 by 8 pixels that ship with scikit-learn; every fifth is for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = digits.images[:, None].astype(numpy.float32) / 16
    labels = digits.target.astype(numpy.int32)
    test = numpy.arange(len(labels)) % 5 == 0
    return (
        datasets.TupleDataset(images[~test], labels[~test]),
        datasets.TupleDataset(images[test], labels[test]),
    )
