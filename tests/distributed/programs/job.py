"""A run with dropout, lazy layers, uneven shards and workers: ``job.py FOLDER [FAULT ITERATION]``.

Rank 1 meets the fault. With ``SNAPSHOT_FS`` in the environment, a session sends checkpoints there.
"""

import contextlib
import os
import signal
import sys

import numpy

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import distributed
from kusari.serializers import npz
from kusari.training import StandardUpdater, Trainer, extensions

out, fault, when = [*sys.argv[1:], None, 0][:3]


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_writing(stream, *_):
    stream.write(b"PK\x03\x04")
    stream.flush()
    die()


def strike(trainer):
    if trainer.updater.iteration == int(when) and (comm.rank == 1 or fault == "terminate"):
        if fault == "raise":
            raise ArithmeticError("the fault")
        if fault == "exit":
            sys.exit("the fault")
        if fault == "kill":
            die()
        if fault == "terminate":
            signal.raise_signal(signal.SIGTERM)
        if fault == "write":
            npz.write_archive = die_writing


remote = os.environ.get("SNAPSHOT_FS")
config = kusari.SessionConfig(io_conf={"snapshot_fs": remote})
with kusari.Session(config) if remote else contextlib.nullcontext():
    comm = distributed.create_communicator()
    kusari.seed(comm.rank)
    x, t = numpy.random.normal(size=(21, 5)).astype("f"), numpy.random.randint(0, 3, 21)
    data = kusari.datasets.TupleDataset(x, t)
    shard = distributed.scatter_dataset(data, comm, shuffle=True, force_equal_length=False)
    model = L.Classifier(
        kusari.Sequential(L.Linear(8), L.BatchNormalization(8), F.dropout, L.Linear(3))
    )
    optimizer = distributed.create_multi_node_optimizer(kusari.optimizers.Adam(0.1), comm)
    batches = kusari.iterators.MultiprocessIterator(shard, 4, n_processes=1)
    trainer = Trainer(StandardUpdater(batches, optimizer.setup(model)), (7, "epoch"), out)
    trainer.extend(extensions.ExponentialShift("alpha", 0.5), trigger=(1, "epoch"))
    trainer.extend(strike)
    if comm.rank == 0:
        trainer.extend(extensions.LogReport())
    checkpointer = distributed.create_multi_node_checkpointer("job", comm, 1, 1)
    trainer.extend(checkpointer, trigger=(3, "iteration"))
    checkpointer.maybe_load(trainer)
    trainer.run()
os.makedirs(out, exist_ok=True)
numpy.savez(f"{out}/model{comm.rank}.npz", **npz.serialize(model))
