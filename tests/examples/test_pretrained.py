"""The examples on small made-up models. The benchmarks compare the published ones with PyTorch."""

import importlib
import itertools
import json
import sys
from pathlib import Path

import numpy
import pytest

import kusari

SETTINGS = {
    "vocab_size": 6,
    "n_positions": 12,
    "n_embd": 16,
    "n_head": 2,
    "n_layer": 2,
    "layer_norm_epsilon": 1e-5,
    "resid_pdrop": 0.1,
    "embd_pdrop": 0.1,
    "eos_token_id": 5,
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/pretrained")
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example(name).main()
        return capsys.readouterr().out

    return run


def publish(folder, model, settings):
    (folder / "config.json").write_text(json.dumps(settings))
    kusari.serializers.save_safetensors(folder / "model.safetensors", model.tensors())


def random_gpt2(example, scale):
    model = example("gpt2").GPT2(SETTINGS)
    for param in model.params():
        param.array += numpy.random.normal(0, scale, param.shape)
    return model


def test_the_cache_gives_the_tokens_of_a_whole_pass(example):
    model, ids = random_gpt2(example, 1), [0, 3, 1]
    generated = list(example("gpt2").generate(model, ids, 0))
    with kusari.using_config("train", False):
        logits = model(numpy.array([ids + generated[:-1]])).array
    assert len(generated) == 10
    assert len(set(generated)) > 1
    assert logits[0, 2:].argmax(1).tolist() == generated


def test_gpt2_learns_a_file_and_is_saved(example, run, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.models.WordLevel(dict(zip("abcde.", itertools.count())), ".")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    publish(tmp_path, random_gpt2(example, 0.1), SETTINGS)
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + b"a c e b d\r\n" * 9)
    tuning = "--tune", tmp_path / "text", "--steps", 60, "--rate", 0.01
    run("gpt2", "--model", tmp_path, *tuning, "--save", tmp_path / "tuned")
    text = run("gpt2", "e ", "--model", tmp_path / "tuned", "--temperature", 0, "--tokens", 5)
    assert text == "e b d a c e\n"


def test_resnet50_classifies(example, run, tmp_path):
    image = pytest.importorskip("PIL.Image")
    model = example("resnet50").ResNet50(2)
    model.head.b.array[1] = numpy.log(3)
    recipe = {"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.2] * 3}
    publish(tmp_path, model, {"num_classes": 2, "pretrained_cfg": recipe})
    image.new("L", (50, 41)).save(tmp_path / "gray.png")
    (tmp_path / "labels").write_bytes(b"\xef\xbb\xbfcat\r\n\r\ndog\r\n")
    text = run(
        "resnet50", tmp_path / "gray.png", "--model", tmp_path, "--labels", tmp_path / "labels"
    )
    assert text.split()[1:] == ["75.0%", "dog", "25.0%", "cat"]


def test_a_folder_without_the_model(run, tmp_path):
    with pytest.raises(SystemExit, match=r"has no config\.json"):
        run("resnet50", "photo.jpg", "--model", tmp_path)
