"""No run deletes or overwrites what it did not write, or its own last good snapshot."""

import os
import shutil
import signal

import numpy
import pytest

import kusari
import kusari.links as L
from kusari import distributed, serializers
from kusari.iterators import SerialIterator
from kusari.session.solo import SoloCommunicator
from kusari.training import StandardUpdater, Trainer, extensions, triggers

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in")
DATA = [(numpy.float32([n, 1]), numpy.int32(n % 2)) for n in range(4)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(epochs, *savers, out="out"):
    """An epoch has four iterations."""
    optimizer = kusari.optimizers.SGD().setup(L.Classifier(L.Linear(2, 2)))
    return Trainer(
        StandardUpdater(SerialIterator(DATA, 1), optimizer), (epochs, "epoch"), out, savers
    )


def model_of(trainer):
    return trainer.updater.get_optimizer("main").target


def at(trainer, iteration, action):
    trainer.extend(lambda _: action(), trigger=lambda t: t.updater.iteration == iteration)
    return trainer


def interrupt(trainer, iteration):
    with pytest.raises(KeyboardInterrupt):
        at(trainer, iteration, lambda: signal.raise_signal(signal.SIGINT)).run()


def diverging(trainer, iteration):
    return at(trainer, iteration, lambda: model_of(trainer).predictor.W.array.fill(numpy.nan))


def files():
    return {entry.name: kusari.storage.snapshots(entry).read_bytes() for entry in os.scandir("out")}


def iteration_in(name):
    return numpy.load(f"out/{name}")["updater/iteration"]


def checkpointer():
    return distributed.create_multi_node_checkpointer("job", SoloCommunicator(), 1, 1)


def test_a_new_run_keeps_all_files_of_an_earlier_one():
    def run(epochs):
        trainer = build(epochs, extensions.LogReport(), extensions.snapshot(n_retains=2))
        trainer.extend(extensions.snapshot_object(model_of(trainer), "model.npz"))
        trainer.run()
        return files()

    first, second = run(3), run(2)
    assert set(first.values()) <= set(second.values())
    assert second["snapshot_iter_12"] == first["snapshot_iter_12"]
    for name in ("log", "model.npz", "snapshot_iter_8"):
        assert second[name] != first[name] == second[f"earlier-1.{name}"]


@pytest.mark.parametrize("format", ["npz", "hdf5", "safetensors"])
def test_a_resumed_run_takes_over_the_files_of_its_line(format):
    options = {"savefun": getattr(serializers, f"save_{format}"), "n_retains": 2}
    for epochs in (2, 4):
        trainer = build(epochs, extensions.LogReport())
        for name in ("m{.updater.epoch}", "latest"):
            trainer.extend(extensions.snapshot_object(model_of(trainer), name, **options))
        trainer.extend(extensions.snapshot(filename="s{.updater.epoch}", **options))
        if epochs == 4:
            serializers.load("out/s2", trainer)
        trainer.run()
    assert sorted(files()) == ["latest", "log", "m3", "m4", "s3", "s4"]


def test_a_resumed_run_spares_a_name_that_another_run_has_taken_since():
    build(2, extensions.snapshot(n_retains=2)).run()
    build(1, extensions.snapshot()).run()
    other = files()["snapshot_iter_4"]
    serializers.load("out/snapshot_iter_8", trainer := build(4, extensions.snapshot(n_retains=2)))
    trainer.run()
    assert files()["snapshot_iter_4"] == other and "snapshot_iter_8" not in files()


@pytest.mark.parametrize("name", ["s{.updater.iteration}", "s{.observation[main/loss].array}"])
def test_autoload_does_not_go_by_file_times(name):
    build(3, extensions.snapshot(filename=name)).run()
    for each in files():
        os.utime(f"out/{each}", (1e9 - iteration_in(each),) * 2)
    saver = extensions.snapshot(filename=name, autoload=True)
    saver.initialize(trainer := build(9, saver))
    assert trainer.updater.iteration == 12


def test_autoload_does_not_choose_between_two_runs():
    for epochs in (3, 1):
        build(epochs, extensions.snapshot(n_retains=1)).run()
    with pytest.raises(RuntimeError, match=r"iter_12 got furthest.*iter_4 since"):
        build(9, extensions.snapshot(autoload=True)).run()


def test_autoload_of_one_object_whose_counts_begin_anew():
    before = None
    for epochs in (3, 1, 1):
        model = model_of(trainer := build(epochs))
        saver = extensions.snapshot_object(model, "m{.updater.epoch}", autoload=True)
        saver.initialize(trainer)
        assert before is None or numpy.array_equal(model.predictor.W.array, before)
        trainer.extend(saver)
        trainer.run()
        before = model.predictor.W.array


@pytest.mark.parametrize(
    ("name", "good"), [("s{.updater.epoch}", "s2"), ("latest", "earlier-1.latest")]
)
def test_the_last_finite_snapshot_is_kept(name, good):
    for epochs in (4, 6):
        diverging(
            build(epochs, extensions.snapshot(None, name, n_retains=1, autoload=True)), 9
        ).run()
    assert len(files()) == 2 and iteration_in(good) == 8


def test_an_interrupt_does_not_overwrite_the_last_epoch_and_is_resumed_from():
    def saver():
        return extensions.snapshot(filename="e{.updater.epoch}", n_retains=1, autoload=True)

    for iteration in (6, 7):
        interrupt(build(9, saver()), iteration)
        assert {name: iteration_in(name) for name in files()} == {
            "e1": 4,
            "interrupted.e1": iteration,
        }


@pytest.mark.parametrize("name", ["best", "best_{.updater.iteration}"])
@pytest.mark.parametrize("whole", [False, True])
def test_an_interrupt_sets_no_record(name, whole):
    trainer = build(9)
    saver = extensions.snapshot(
        None, name, target=None if whole else model_of(trainer), n_retains=1
    )
    trainer.extend(saver, trigger=triggers.ManualScheduleTrigger(2, "iteration"))
    before = {}
    interrupt(at(trainer, 3, lambda: before.update(files())), 7)
    after = files()
    assert whole == bool(after.pop("interrupted." + name.format(trainer), None))
    assert after == before != {}


def test_a_snapshot_after_an_error_displaces_none():
    saver = extensions.snapshot(None, "e{.updater.epoch}", n_retains=1, snapshot_on_error=True)
    with pytest.raises(ZeroDivisionError):
        at(build(9, saver), 6, lambda: 1 / 0).run()
    assert {name: iteration_in(name) for name in files()} == {"e1": 4, "failed.e1": 6}


@pytest.mark.parametrize("make", [extensions.snapshot, extensions.LogReport, checkpointer])
def test_an_unwritable_folder_is_refused_before_training(make, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(PermissionError):
        (trainer := build(1, make())).run()
    assert trainer.updater.iteration == 0


@pytest.mark.parametrize("make", [extensions.snapshot, extensions.LogReport, checkpointer])
def test_a_late_error_of_the_device_comes_before_any_file(make, monkeypatch):
    trainer = build(1, make())
    monkeypatch.setattr(type(model_of(trainer).device), "synchronize", lambda _: [][0])
    with pytest.raises(IndexError):
        trainer.run()
    assert not files()


def test_the_checkpointer_removes_only_the_files_of_its_line():
    interrupt(build(9, checkpointer()), 9)
    before = files()
    build(4, checkpointer()).run()
    assert sorted(before) == ["job.0.8", "job.0.9"]
    assert sorted(files().values()) == sorted(before.values())
    shutil.move("out/earlier-1.job.0.8", "out/job.0.8")
    trainer = build(4, saver := checkpointer())
    saver.maybe_load(trainer)
    assert trainer.updater.iteration == 9
    trainer.run()
    assert not files()


def test_the_checkpointer_keeps_the_last_finite_checkpoint():
    diverging(build(5, checkpointer()), 9).run()
    assert [*files()] == ["earlier-1.job.0.8"]


def test_going_back_to_an_earlier_snapshot_keeps_the_longer_log():
    build(3, extensions.LogReport(), extensions.snapshot()).run()
    longer, trainer = files()["log"], build(2, extensions.LogReport(), extensions.snapshot())
    serializers.load("out/snapshot_iter_4", trainer)
    trainer.run()
    assert files()["earlier-1.log"] == longer


@pytest.mark.parametrize("origin", ["out", "elsewhere"])
def test_a_resumed_run_replaces_only_its_own_plot(origin):
    def plotting(epochs, out="out"):
        return build(epochs, extensions.PlotReport("main/loss"), extensions.snapshot(), out=out)

    for out in "out", "elsewhere":
        plotting(1, out).run()
    serializers.load(f"{origin}/snapshot_iter_4", trainer := plotting(2))
    trainer.run()
    assert ("earlier-1.plot.png" in files()) == (origin == "elsewhere")


def test_an_interrupt_saves_although_a_name_needs_a_value_that_is_missing():
    trainer = build(9, extensions.snapshot(filename="s{.observation[absent]}"))
    trainer.extend(extensions.snapshot_object(model_of(trainer), "m{.observation[absent]}"))
    interrupt(trainer, 2)
    assert [*files()] == ["interrupted.snapshot_iter_2"]
