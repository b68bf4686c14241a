"""Optimizers for whose rules format version 1 saved nothing, or another optimizer's state."""

from pathlib import Path

import numpy

import kusari
import kusari.functions as F
import kusari.links as L

HERE = Path(__file__).parent


def build(name):
    model = kusari.ChainList(L.Linear(1, 1))
    optimizers = [kusari.optimizers.Adam().setup(model)]
    if name == "late_layer":
        model.append(L.Linear(1, 1))
    else:
        optimizers.append(kusari.optimizers.MomentumSGD().setup(model))
    return optimizers


def step(optimizer):
    optimizer.update(lambda: sum(F.sum(each(numpy.ones((1, 1), "f"))) for each in optimizer.target))


if __name__ == "__main__":
    for name in ("late_layer", "two_optimizers"):
        step((optimizers := build(name))[0])
        kusari.serializers.save_npz(HERE / f"{name}.npz", optimizers[0])
