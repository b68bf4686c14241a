"""The loop and the triggers."""

import subprocess
import sys
import types

import pytest

import kusari
from kusari.testing import get_trainer_with_mock_updater, save_and_load_npz
from kusari.training import extensions, make_extension, triggers


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_kusari_loads_neither_training_nor_its_libraries():
    code = (
        "import sys, kusari; assert not {'kusari.training', 'tqdm'} & set(sys.modules); "
        "kusari.training.Trainer; assert not {'matplotlib', 'tensorboard'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_order_and_names():
    calls, trainer = [], get_trainer_with_mock_updater((1, "iteration"))
    for label, priority in zip("abc", [None, 300, None], strict=True):
        trainer.extend(lambda _, label=label: calls.append(label), "x", priority=priority)
    trainer.extend(calls.append, trigger=(2, "iteration"), call_before_training=True)
    trainer.run()
    assert calls == [trainer, "b", "a", "c"]
    assert trainer.get_extension("x_2").name == "x_2"
    with pytest.raises(ValueError, match="'y'; the trainer has x, x_1, x_2, append"):
        trainer.get_extension("y")
    with pytest.raises(RuntimeError, match="has run already"):
        trainer.run()


@pytest.mark.parametrize("failing", ["initializer", "finalizer", "on_error"])
def test_everything_is_finalized_whatever_fails(failing):
    done = []
    first = make_extension(**{failing: lambda *_: [][0]})(lambda _: failing == "on_error" and {}[0])
    second = make_extension(finalizer=lambda: done.append(1))(lambda _: None)
    trainer = get_trainer_with_mock_updater(extensions=[first, second])
    with pytest.raises(KeyError if failing == "on_error" else IndexError):
        trainer.run()
    assert done == [1] and trainer.updater.finalize.call_count == 1


def firings(make, values=(0,) * 10, resume_at=None):
    """The iterations at which it fires, with 2.5 of them in an epoch."""
    trainer, trigger, fired = get_trainer_with_mock_updater(None, 2.5), make(), []
    for iteration, value in enumerate(values, 1):
        trainer.updater.update()
        trainer.observation = {"v": value}
        fired += [iteration] * trigger(trainer)
        if iteration == resume_at:
            save_and_load_npz(trigger, trigger := make())
    return fired


VALUES = [float("nan"), 5, 4, 6, 3, 3, 9, 9, 9, 9]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: triggers.IntervalTrigger(4, "iteration"), [4, 8]),
        (lambda: triggers.IntervalTrigger(1, "epoch"), [3, 5, 8, 10]),
        (lambda: triggers.IntervalTrigger(1.5, "epoch"), [4, 8]),
        (lambda: triggers.ManualScheduleTrigger([3, 0.5], "epoch"), [2, 8]),
        (lambda: triggers.ManualScheduleTrigger(7, "iteration"), [7]),
        (triggers.OnceTrigger, [1]),
        (lambda: triggers.MinValueTrigger("v", (1, "iteration")), [2, 3, 5]),
        (lambda: triggers.MaxValueTrigger("v", (2, "iteration")), [4, 8]),
        (lambda: triggers.EarlyStoppingTrigger((2, "iteration"), "v", 2, "min"), [10]),
        (lambda: triggers.EarlyStoppingTrigger((1, "iteration"), "v", 2, "max"), [6, 9, 10]),
    ],
)
def test_triggers_fire_alike_wherever_they_are_resumed(make, expected):
    for resume_at in range(10):
        assert firings(make, VALUES, resume_at) == expected


def test_time_trigger_does_not_catch_up():
    trigger = triggers.TimeTrigger(10)
    fired = [trigger(types.SimpleNamespace(elapsed_time=t)) for t in (9, 35, 36, 41)]
    assert fired == [False, True, False, True]


def test_a_value_that_is_never_reported():
    with pytest.raises(KeyError, match=r"no scalar 'w'.*reported v"):
        firings(lambda: triggers.MaxValueTrigger("w"))
    with pytest.raises(ValueError, match="no scalar 'loss'"):
        firings(lambda: triggers.EarlyStoppingTrigger(monitor="loss"))


def test_early_stopping_waits_for_a_value_that_comes_seldom():
    trainer = get_trainer_with_mock_updater(triggers.EarlyStoppingTrigger(monitor="loss"), 1)
    trainer.extend(lambda _: kusari.report({"loss": 1}), trigger=(5, "epoch"))
    trainer.run()
    assert trainer.updater.epoch == 20


@pytest.mark.parametrize(
    ("key", "best"),
    [
        *((key, 9) for key in ("val/main/accuracy", "f1", "main/top5_acc", "val/mAP", "BLEU")),
        *((key, 9) for key in ("terrain_accuracy", "distill_accuracy", "gloss_acc", "f_score")),
        *((key, 3) for key in ("main/loss", "main/dice_loss", "main/loss/rec", "val/rmse")),
        *((key, 3) for key in ("val/loss_dice", "val/loss_iou", "lossG")),
    ],
)
def test_early_stopping_knows_scores_from_losses(key, best):
    stop = triggers.EarlyStoppingTrigger(monitor=key, max_trigger=(3, "epoch"))
    report = lambda trainer: kusari.report({key: 3 * trainer.updater.epoch})  # noqa: E731
    get_trainer_with_mock_updater(stop, 1, [report]).run()
    assert stop.best == best


def test_early_stopping_does_not_guess_a_direction():
    with pytest.raises(ValueError, match="whether 'main/q' should rise or fall"):
        triggers.EarlyStoppingTrigger(monitor="main/q")


@pytest.mark.parametrize(
    "trigger",
    [(0.1, "epoch"), triggers.ManualScheduleTrigger([n * 0.1 for n in range(31)], "epoch")],
)
def test_fractions_of_an_epoch_are_not_lost_to_rounding(trigger):
    trainer, fired = get_trainer_with_mock_updater((3, "epoch"), 10), []
    trainer.extend(lambda trainer: fired.append(trainer.updater.iteration), trigger=trigger)
    trainer.run()
    assert fired == [*range(1, 31)]


class EverySecond:
    calls = 0

    def __call__(self, trainer):
        self.calls += 1
        return self.calls % 2 == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: triggers.IntervalTrigger(2, "iteration"),
        lambda: triggers.ManualScheduleTrigger([2, 4], "iteration"),
        lambda: triggers.MaxValueTrigger("n", (2, "iteration")),
        EverySecond,
    ],
)
def test_extensions_share_a_trigger(make):
    trainer, shared, calls = get_trainer_with_mock_updater((4, "iteration")), make(), []
    trainer.extend(lambda trainer: kusari.report({"n": trainer.updater.iteration}))
    for _ in range(2):
        trainer.extend(lambda trainer: calls.append(trainer.updater.iteration), trigger=shared)
    trainer.run()
    assert calls == [2, 2, 4, 4]


def test_the_stop_trigger_can_be_shared_with_a_log():
    shared = triggers.IntervalTrigger(3, "iteration")
    log = extensions.LogReport(trigger=shared)
    trainer = get_trainer_with_mock_updater(shared, extensions=[log])
    trainer.run()
    assert [entry["iteration"] for entry in log.log] == [trainer.updater.iteration] == [3]


def test_an_extension_that_comes_too_late_is_refused():
    trainer = get_trainer_with_mock_updater(extensions=[lambda trainer: trainer.extend(print)])
    with pytest.raises(RuntimeError, match="would never call it"):
        trainer.run()


@pytest.mark.parametrize("bad", [(0, "epoch"), ("epoch", 1), (1, "epochs"), 5, "epoch"])
def test_bad_triggers(bad):
    with pytest.raises((TypeError, ValueError), match="expected"):
        triggers.get_trigger(bad)


def test_an_extension_may_add_another_as_it_is_initialized():
    calls = []
    adding = make_extension(initializer=lambda trainer: trainer.extend(calls.append))(
        lambda _: None
    )
    get_trainer_with_mock_updater((3, "iteration"), extensions=[adding]).run()
    assert len(calls) == 3
