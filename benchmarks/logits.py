"""Prints how far the logits of GPT-2 and ResNet-50 are from PyTorch's, on a text and two photos."""

from __future__ import annotations

import json
from importlib import resources

import numpy
import tokenizers

from benchmarks.models import published, published_pytorch

TEXT = "A chain is only as strong as its weakest link, and so the smith tests every one of them."


def main() -> dict[str, float]:
    gpt2, resnet50 = published.gpt2, published.resnet50
    vocabulary = gpt2.published.find(gpt2.DEFAULT, "tokenizer.json")
    ids = numpy.array([tokenizers.Tokenizer.from_file(str(vocabulary)).encode(TEXT).ids])
    recipe = resnet50.published.settings(resnet50.DEFAULT)["pretrained_cfg"]
    photos = [resources.files("sklearn.datasets.images") / f"{n}.jpg" for n in ("china", "flower")]
    images = numpy.concatenate([resnet50.prepare(photo, recipe) for photo in photos])
    pairs = zip(published.logits(ids, images), published_pytorch.logits(ids, images), strict=True)
    gaps = (float(abs(ours - theirs).max()) for ours, theirs in pairs)
    return dict(zip((gpt2.DEFAULT, resnet50.DEFAULT), gaps, strict=True))


if __name__ == "__main__":
    print(json.dumps(main()))
