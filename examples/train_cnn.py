"""Train a small convolutional network, test it and save it."""

from __future__ import annotations

import argparse
import math
import sys
import time
from pathlib import Path
from typing import Any

import image_data
import numpy
from tqdm import tqdm

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.devices.dispatch import kernels_of
from kusari.errors import BackendUnavailable

#: The epochs and the batch size for each data set.
SCHEDULES = {"digits": (15, 32), "fashion-mnist": (5, 128)}
PEAK_ALPHA = 0.003
TEST_BATCH_SIZE = 500


class Block(kusari.Chain):
    """Finds features, and halves the image's height and width."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(None, channels, ksize=3, pad=1, nobias=True)
            self.norm = L.BatchNormalization(channels)

    def forward(self, x: Any) -> kusari.Variable:
        return F.max_pooling_2d(F.relu(self.norm(self.conv(x))), 2)


class CNN(kusari.Chain):
    """Scores ten classes. Its layers take their input sizes from the first batch."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.first = Block(32)
            self.second = Block(64)
            self.hidden = L.Linear(None, 128)
            self.scores = L.Linear(128, 10)

    def forward(self, x: Any) -> kusari.Variable:
        features = self.second(self.first(x))
        return self.scores(F.dropout(F.relu(self.hidden(features)), 0.2))


def train(model: CNN, data: image_data.Examples, epochs: int, batch_size: int) -> None:
    """Adam, with a step size that rises for a tenth of the run and then falls toward 0."""
    optimizer = kusari.optimizers.Adam().setup(model)
    batches = math.ceil(len(data.labels) / batch_size)
    with tqdm(total=epochs * batches, unit="batch") as bar:
        for epoch in range(1, epochs + 1):
            bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
            losses = kusari.Summary()
            for rows in numpy.array_split(numpy.random.permutation(len(data.labels)), batches):
                done = (optimizer.t + 0.5) / (epochs * batches)
                optimizer.alpha = PEAK_ALPHA * min(done / 0.1, (1 - done) / 0.9)
                x, t = model.device.send((data.images[rows], data.labels[rows]))
                loss = F.softmax_cross_entropy(model(x), t)
                model.cleargrads()
                loss.backward()
                optimizer.update()
                losses.add(loss.array)
                bar.update()
            bar.set_postfix(loss=f"{losses.compute_mean():.4f}")


def evaluate(model: CNN, data: image_data.Examples) -> float:
    """The fraction of the examples that the model gets right."""
    accuracy = kusari.Summary()
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        for start in range(0, len(data.labels), TEST_BATCH_SIZE):
            x, t = model.device.send([part[start : start + TEST_BATCH_SIZE] for part in data])
            accuracy.add(F.accuracy(model(x), t).array, weight=t.shape[0])
    return float(accuracy.compute_mean())


def describe_backend(device: kusari.backend.Device) -> str:
    """The kernel tables that the device's calls go to, in the order in which they are asked."""
    tables = ", then ".join(dict.fromkeys(table.name for table in kernels_of(device).tables))
    return f"{tables or 'the host'} (device {device.name})"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=SCHEDULES, default="digits")
    parser.add_argument("--data", type=Path, metavar="DIR", help="where Fashion-MNIST's files are")
    parser.add_argument("--device", default="@numpy", metavar="SPEC", help="such as @cupy:0")
    parser.add_argument("--epochs", type=int, help="15 for digits, and 5 for fashion-mnist")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
    args = parser.parse_args(argv)
    epochs, batch_size = SCHEDULES[args.dataset]
    if args.epochs is not None and args.epochs < 1:
        parser.error(f"--epochs: expected at least 1, got {args.epochs}")
    if args.data and args.dataset == "digits":
        parser.error("--data is for --dataset fashion-mnist")

    try:
        device = kusari.get_device(args.device)
        kusari.seed(args.seed)
        if args.dataset == "digits":
            train_data, test_data = image_data.load_digits()
        else:
            train_data, test_data = image_data.load_fashion_mnist(args.data)
        args.out.mkdir(parents=True, exist_ok=True)
    except (BackendUnavailable, ImportError, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")

    model = CNN().to_device(device)
    start = time.perf_counter()
    train(model, train_data, args.epochs or epochs, batch_size)
    seconds = time.perf_counter() - start
    path = args.out / f"cnn-{args.dataset}.npz"
    kusari.serializers.save_npz(path, model)
    print(f"test accuracy: {evaluate(model, test_data):.2%} of {len(test_data.labels):,} images")
    print(f"training time: {seconds:.1f} s")
    print(f"backend: {describe_backend(device)}")
    print(f"model: {path}")


if __name__ == "__main__":
    main()
