"""A small run that uses every kind of state. The tests stop it, kill it and resume it."""

import os
import random
import signal
import warnings

import numpy

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater, Trainer, extensions, triggers

ITERATIONS = 48


class Net(kusari.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.hidden = L.Linear(None, 8)
            self.norm = L.BatchNormalization(8)
            self.scores = L.Linear(8, 3)

    def forward(self, x):
        return self.scores(F.dropout(F.relu(self.norm(self.hidden(x))), 0.3))


class Noisy(kusari.dataset.DatasetMixin):
    def __init__(self, dtype):
        self.x = numpy.random.RandomState(1).randn(23, 4).astype(dtype)

    def __len__(self):
        return len(self.x)

    def get_example(self, i):
        return self.x[i] + random.random() / 8, numpy.int32(self.x[i, :3].argmax())


def build(out, seed=0, device=None, dtype="float16", stop=None, every=5, **snapshot_options):
    """The same trainer for the same seed. A resumed run must not depend on its own seed."""
    warnings.filterwarnings("ignore", "the gradient of|.* encountered in")
    kusari.seed(seed)
    random.seed(seed)
    with kusari.using_config("dtype", numpy.dtype(dtype)):
        model = L.Classifier(Net(), lambda y, t: 16 * F.softmax_cross_entropy(y, t))  # overflows
        model.predictor.hidden._initialize_params(4)
    optimizer = kusari.optimizers.MomentumSGD(0.003).setup(model)
    optimizer.use_fp32_update()
    optimizer.loss_scaling(interval=4)
    updater = StandardUpdater(SerialIterator(Noisy(dtype), 5), optimizer, device=device)
    trainer = Trainer(updater, stop or (ITERATIONS, "iteration"), out)
    test = SerialIterator(Noisy(dtype), 10, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(test, model, device=device))
    trainer.extend(extensions.CosineShift("lr", ITERATIONS, warmup=4))
    trainer.extend(extensions.LogReport())
    options = {"autoload": True, "n_retains": 2, **snapshot_options}
    trainer.extend(extensions.snapshot(**options), trigger=(every, "iteration"))

    def lose_momentum(_):  # a schedule with no state of its own, which runs after the snapshot
        optimizer.momentum *= 0.9

    record = triggers.MinValueTrigger("main/loss", (5, "iteration"))
    trainer.extend(lose_momentum, trigger=record, priority=-200)
    return trainer


def outcome(trainer):
    """All that a run has arrived at, but for the clock."""
    arrays = kusari.serializers.npz.serialize(trainer.updater)
    log = trainer.get_extension("LogReport").log
    arrays["log"] = numpy.array(repr([{**entry, "elapsed_time": 0} for entry in log]))
    return arrays


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for key in expected:
        assert actual[key].tobytes() == expected[key].tobytes(), key


def kill_self(*_):
    os.kill(os.getpid(), signal.SIGKILL)
