"""One run with all of Chainer's extensions that keep state. It works on Chainer 7.8.1 as it is.

There, ``python recipe.py write`` makes this folder's two files: a snapshot from the middle of an
epoch, and where the run ended. ``python recipe.py check SNAPSHOT`` resumes any snapshot of this
run, such as one that Kusari wrote with ``python recipe.py write FOLDER``, and Chainer's own, and
compares the ends.
"""

import os
import shutil
import sys
import tempfile

import numpy

import chainer
import chainer.functions as F
import chainer.links as L
from chainer.training import extensions as E
from chainer.training import triggers

HERE = os.path.dirname(os.path.abspath(__file__))


def build(out):
    rng = numpy.random.RandomState(0)
    data = [(x, numpy.int32(x.argmax())) for x in rng.randn(10, 3).astype("f")]
    hidden = L.Linear(3, 4, nobias=True, initialW=rng.randn(4, 3).astype("f"))
    scores = L.Linear(4, 3, initialW=rng.randn(3, 4).astype("f"))
    model = L.Classifier(chainer.Sequential(hidden, L.BatchNormalization(4), F.tanh, scores))
    optimizer = chainer.optimizers.Adam(0.05).setup(model)
    batches = chainer.iterators.SerialIterator(data, 4, shuffle=False)
    updater = chainer.training.StandardUpdater(batches, optimizer)
    stop = triggers.EarlyStoppingTrigger(patience=99, max_trigger=(6, "epoch"))
    trainer = chainer.training.Trainer(updater, stop, out)
    test = chainer.iterators.SerialIterator(data, 5, repeat=False, shuffle=False)
    for extension in [
        E.Evaluator(test, model),
        E.observe_lr(),
        E.MicroAverage("lr", "lr", "one"),
        E.ExponentialShift("alpha", 0.9),
        E.InverseShift("beta1", 0.01, 1),
        E.LinearShift("beta2", (0.9, 0.99), (2, 12)),
        E.MultistepShift("eps", 2, [3, 6, 9], 1e-3),
        E.PolynomialShift("eta", 1, 30),
        E.StepShift("weight_decay_rate", 0.5, 4, init=0.01),
        E.WarmupShift("gamma", 0, 3, 1e-3),
        E.LogReport(),
        E.PrintReport(["epoch", "main/loss"], E.LogReport(log_name=None)),
        E.PlotReport([]),
        E.DumpGraph("main/loss"),
        E.ParameterStatistics(model, statistics={}),
        E.FailOnNonNumber(),
    ]:
        trainer.extend(extension)
    for name, trigger in [
        ("once", triggers.OnceTrigger()),
        ("manual", triggers.ManualScheduleTrigger([1, 4.5], "epoch")),
        ("best", triggers.MinValueTrigger("validation/main/loss")),
        ("time", triggers.TimeTrigger(1e6)),
    ]:
        trainer.extend(lambda _, name=name: chainer.report({name: 1}), name, trigger, 250)
    trainer.extend(E.snapshot(), trigger=(6, "iteration"))
    return trainer


def finish(out, snapshot=None):
    """The model and the log at the end of the run."""
    trainer = build(out)
    if snapshot is not None:
        chainer.serializers.load_npz(snapshot, trainer)
        assert trainer.updater.iteration == 6
    trainer.run()
    end = chainer.serializers.npz.serialize(trainer.updater.get_optimizer("main").target)
    for key in ["iteration", "main/loss", "validation/main/loss", "lr", "once", "manual", "best"]:
        end["log/" + key] = [entry.get(key, 0) for entry in trainer.get_extension("LogReport").log]
    return end


def check(end, expected=None):
    """Compare with another end; by default with that of Chainer's unbroken run."""
    expected = expected or dict(numpy.load(os.path.join(HERE, "end.npz")))
    assert set(end) == set(expected)
    for key in expected:
        numpy.testing.assert_allclose(end[key], expected[key], 1e-4, 1e-6, err_msg=key)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "check":
            # Not with the unbroken run: Chainer's MultistepShift starts over when it is resumed.
            own = finish(scratch, os.path.join(HERE, "snapshot.npz"))
            check(finish(scratch, sys.argv[2]), own)
            print("The run ends as it should.")
        else:
            folder = sys.argv[2] if sys.argv[2:] else HERE
            numpy.savez_compressed(os.path.join(folder, "end.npz"), **finish(scratch))
            shutil.copy(
                os.path.join(scratch, "snapshot_iter_6"), os.path.join(folder, "snapshot.npz")
            )
