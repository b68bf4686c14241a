"""Snapshot files and their writers."""

import errno
import multiprocessing
import os
from pathlib import Path

import numpy
import pytest

import kusari
from kusari.testing import get_trainer_with_mock_updater
from kusari.training import extensions
from kusari.training.extensions import snapshot_writers as writers

WRITERS = [
    writers.SimpleWriter,
    writers.ThreadWriter,
    writers.ProcessWriter,
    writers.ThreadQueueWriter,
    writers.ProcessQueueWriter,
]


def run(out, *snapshots, iterations=4):
    trainer = get_trainer_with_mock_updater((iterations, "iteration"), 1, snapshots)
    trainer.out = out
    trainer.run(show_loop_exception_msg=False)
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file())


def fill_the_disk(path, arrays):
    Path(path).write_bytes(b"half")
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)


def die(path, arrays):
    os._exit(3)


@pytest.mark.parametrize("writer", WRITERS)
def test_each_file_holds_the_values_of_its_moment(writer, tmp_path):
    link = kusari.Link()
    link.add_param("p", 1, initializer=0)
    saver = extensions.snapshot_object(link, "{.updater.iteration}", writer=writer(), n_retains=3)
    assert run(tmp_path, lambda _: link.p.array.__iadd__(1), saver) == ["2", "3", "4"]
    assert [numpy.load(tmp_path / name)["p"][0] for name in "234"] == [2, 3, 4]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_is_reported_and_costs_nothing(writer, tmp_path):
    (tmp_path / "snapshot_iter_1").write_bytes(b"earlier")
    with pytest.raises((OSError, RuntimeError), match="No space left"):
        run(tmp_path, extensions.snapshot(writer=writer(fill_the_disk), n_retains=1))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("writer", [writers.ProcessWriter, writers.ProcessQueueWriter])
def test_a_dead_writer_is_reported(writer, tmp_path):
    with pytest.raises(RuntimeError, match="ended with code 3"):
        run(tmp_path, extensions.snapshot(writer=writer(die)), iterations=9)


def test_only_matching_files_are_removed(tmp_path):
    (tmp_path / "a [b]").mkdir()
    others = ["a [b]/run_007.npz.bak", "a [b]/run_best.npz"]
    for name in others:
        (tmp_path / name).touch()
    saver = extensions.snapshot(filename="a [b]/run_{.updater.epoch:03}.npz", n_retains=1)
    assert run(tmp_path, saver) == ["a [b]/run_004.npz", *others]


def test_a_file_from_the_future_does_not_displace_the_latest(tmp_path):
    (tmp_path / "snapshot_iter_99").touch()
    os.utime(tmp_path / "snapshot_iter_99", (2**32, 2**32))
    assert run(tmp_path, extensions.snapshot(n_retains=1)) == [
        "snapshot_iter_4",
        "snapshot_iter_99",
    ]


def test_equal_times_are_ordered_by_number(tmp_path):
    link = kusari.Link()
    link.add_persistent("n", 0)
    for link.n in (10, 9):
        kusari.serializers.save_npz(tmp_path / f"m{link.n}", link)
        os.utime(tmp_path / f"m{link.n}", (1, 1))
    saver = extensions.snapshot_object(link, "m{.updater.epoch}", autoload=True)
    run(tmp_path, saver, iterations=1)
    assert link.n == 10


def test_condition_and_computed_name(tmp_path):
    answers = iter([False, True, False, True])
    saver = extensions.snapshot(None, lambda t: f"s{t.updater.epoch}", condition=answers.__next__)
    assert run(tmp_path, saver) == ["s2", "s4"]


def test_snapshot_on_error(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, lambda _: 1 / 0, extensions.snapshot(snapshot_on_error=True))
    assert os.listdir(tmp_path) == ["snapshot_iter_1"]
