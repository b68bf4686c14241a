"""Snapshots that Chainer 7.8.1 and each format version of Kusari wrote go on as they would have."""

import runpy
from pathlib import Path

import numpy
import pytest

pytest.importorskip("chainer")
FILES = Path(__file__).with_name("chainer_files")
recipe = runpy.run_path(str(FILES / "recipe.py"))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("path", [FILES / "snapshot.npz", FILES.with_name("snapshot_v1.npz")])
def test_resumes(path, tmp_path):
    recipe["check"](recipe["finish"](tmp_path, path))


def test_ours_has_every_key_that_chainer_reads(tmp_path):
    recipe["check"](recipe["finish"](tmp_path))
    with (
        numpy.load(FILES / "snapshot.npz") as theirs,
        numpy.load(tmp_path / "snapshot_iter_6") as ours,
    ):
        assert set(theirs) <= set(ours)
