"""Against what Chainer 7.8.1 computed and saved: see chainer_files/recipes.py."""

import io
import runpy
from pathlib import Path

import numpy
import pytest
from support import assert_close

import kusari

FOLDER = Path(__file__).parent / "chainer_files"
RECIPES = runpy.run_path(str(FOLDER / "recipes.py"))


@pytest.mark.parametrize("name", RECIPES["RUNS"])
def test_same_steps_same_keys_and_the_run_continues(backend, name):
    own, resumed = RECIPES["Run"](name), RECIPES["Run"](name)
    for run in (own, resumed):
        run.link.to_device(backend.device)
    kusari.serializers.save_npz(file := io.BytesIO(), own.advance(RECIPES["STEPS"]))
    file.seek(0)
    with numpy.load(file) as ours, numpy.load(FOLDER / "runs.npz") as theirs:
        keys = [key for key in theirs if key.startswith(f"{name}/")]
        assert keys
        for key in keys:
            assert_close(ours[key.removeprefix(f"{name}/")], theirs[key], 1e-9, key)
    kusari.serializers.load_npz(FOLDER / "runs.npz", resumed, path=f"{name}/")
    assert_close(resumed.advance(2).link.W, numpy.asarray(own.advance(2).link.W), 1e-9)
