"""The run whose model and snapshot lie in this folder, as format version 1 wrote them."""

from pathlib import Path

import numpy

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import iterators, serializers
from kusari.training import StandardUpdater, Trainer, extensions

HERE = Path(__file__).parent
FORMATS = ("npz", "hdf5", "safetensors")


def build(out, iterations):
    kusari.seed(0)
    data = [(x, numpy.int32(x.argmax())) for x in numpy.random.randn(6, 2).astype("f")]
    layers = [L.Linear(2, 2, nobias=True) for _ in range(3)]
    model = L.Classifier(kusari.Sequential(*layers, F.dropout))
    model.add_persistent("note", "text")
    model.add_persistent("nothing", None)
    optimizer = kusari.optimizers.MomentumSGD(0.1).setup(model)
    sampler = iterators.ShuffleOrderSampler(numpy.random.RandomState(1))
    updater = StandardUpdater(iterators.SerialIterator(data, 2, order_sampler=sampler), optimizer)
    trainer = Trainer(updater, (iterations, "iteration"), out)
    trainer.extend(extensions.ExponentialShift("lr", 0.9))
    trainer.extend(lambda _: setattr(optimizer, "momentum", optimizer.momentum * 0.9), "slow")
    return trainer, model


if __name__ == "__main__":
    trainer, model = build(HERE, 4)
    trainer.run()
    for each in FORMATS:
        getattr(serializers, f"save_{each}")(HERE / f"snapshot.{each}", trainer)
        getattr(serializers, f"save_{each}")(HERE / f"model.{each}", model)
