"""Snapshots that Chainer 7.8.1 and each format version of Kusari wrote go on as they would have."""

import runpy
from pathlib import Path

import numpy
import pytest

from kusari import serializers

pytest.importorskip("chainer")
FILES = Path(__file__).with_name("chainer_files")
recipe = runpy.run_path(str(FILES / "recipe.py"))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("path", [FILES / "snapshot.npz", FILES.with_name("snapshot_v1.npz")])
def test_resumes(path, tmp_path):
    recipe["check"](recipe["finish"](tmp_path, path))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("format", ["npz", "hdf5", "safetensors"])
def test_files_of_version_1(format, tmp_path):
    folder = FILES.with_name("version_1")
    build = runpy.run_path(str(folder / "recipe.py"))["build"]
    (_, stored), (resumed, model) = build(tmp_path, 4), build(tmp_path, 9)
    stored.note = ""
    serializers.load(folder / f"model.{format}", stored)
    serializers.load(folder / f"snapshot.{format}", resumed)
    assert stored.note == "text" and resumed.updater.iteration == 4
    numpy.testing.assert_equal(*map(serializers.npz.serialize, (stored, model)))
    resumed.run()
    unbroken, expected = build(tmp_path, 9)
    unbroken.run()
    for actual, wanted in zip(model.params(), expected.params(), strict=True):
        numpy.testing.assert_allclose(actual.array, wanted.array, 1e-4, 1e-6)


def test_ours_has_every_key_that_chainer_reads(tmp_path):
    recipe["check"](recipe["finish"](tmp_path))
    with (
        numpy.load(FILES / "snapshot.npz") as theirs,
        numpy.load(tmp_path / "snapshot_iter_6") as ours,
    ):
        assert set(theirs) <= set(ours)


@pytest.mark.filterwarnings("ignore:.*keys that were not loaded")
@pytest.mark.parametrize(
    ("name", "counts"), [("late_layer", [2, 2, 1, 1]), ("two_optimizers", [1, 1])]
)
def test_a_rule_that_version_1_did_not_save_starts_anew(name, counts):
    folder = FILES.with_name("version_1")
    recipe = runpy.run_path(str(folder / "optimizers.py"))
    optimizer, *_others = recipe["build"](name)
    serializers.load(folder / f"{name}.npz", optimizer)
    recipe["step"](optimizer)
    assert optimizer.t == 2 and [p.update_rule.t for p in optimizer.target.params()] == counts
