"""The loop and the triggers."""

import subprocess
import sys
import types

import pytest

from kusari.testing import get_trainer_with_mock_updater, save_and_load_npz
from kusari.training import make_extension, triggers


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
        (lambda: triggers.EarlyStoppingTrigger((2, "iteration"), "v", 2), [10]),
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
    with pytest.warns(UserWarning, match="no scalar 'w'"):
        assert not firings(lambda: triggers.EarlyStoppingTrigger(monitor="w"))


@pytest.mark.parametrize("bad", [(0, "epoch"), ("epoch", 1), (1, "epochs"), 5, "epoch"])
def test_bad_triggers(bad):
    with pytest.raises((TypeError, ValueError), match="expected"):
        triggers.get_trigger(bad)
