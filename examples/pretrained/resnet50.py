"""Classify images with a published ResNet-50.

python examples/pretrained/resnet50.py photo.jpg
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy
import published

import kusari
import kusari.functions as F
import kusari.links as L

DEFAULT = "timm/resnet50.a1_in1k"


class ConvNorm(kusari.Chain):
    def __init__(self, inputs: int, outputs: int, ksize: int, stride: int = 1) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(inputs, outputs, ksize, stride, ksize // 2, True, 0)
            self.norm = L.BatchNormalization(outputs, eps=1e-5)

    def forward(self, x: Any) -> kusari.Variable:
        return self.norm(self.conv(x))

    def name_in(self, tensors: published.Tensors, conv: str, norm: str) -> None:
        tensors.add_layer(conv, self.conv.W.array)
        tensors.add_layer(norm, self.norm.gamma.array, self.norm.beta.array)
        tensors[f"{norm}.running_mean"] = self.norm.avg_mean
        tensors[f"{norm}.running_var"] = self.norm.avg_var


class Bottleneck(kusari.Chain):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        with self.init_scope():
            self.narrow = ConvNorm(inputs, width, 1)
            self.middle = ConvNorm(width, width, 3, stride)
            self.widen = ConvNorm(width, 4 * width, 1)
            self.shortcut = None if inputs == 4 * width else ConvNorm(inputs, 4 * width, 1, stride)

    def forward(self, x: Any) -> kusari.Variable:
        h = self.widen(F.relu(self.middle(F.relu(self.narrow(x)))))
        return F.relu(h + (x if self.shortcut is None else self.shortcut(x)))

    def name_in(self, tensors: published.Tensors, name: str) -> None:
        for i, layer in enumerate((self.narrow, self.middle, self.widen), 1):
            layer.name_in(tensors, f"{name}.conv{i}", f"{name}.bn{i}")
        if self.shortcut is not None:
            self.shortcut.name_in(tensors, f"{name}.downsample.0", f"{name}.downsample.1")


class ResNet50(kusari.Chain):
    def __init__(self, classes: int) -> None:
        super().__init__()
        with self.init_scope():
            self.stem, self.stages, inputs = ConvNorm(3, 64, 7, 2), kusari.ChainList(), 64
            for width, depth in (64, 3), (128, 4), (256, 6), (512, 3):
                first = Bottleneck(inputs, width, 1 if width == 64 else 2)
                inputs = 4 * width
                rest = (Bottleneck(inputs, width, 1) for _ in range(depth - 1))
                self.stages.append(kusari.ChainList(first, *rest))
            self.head = L.Linear(inputs, classes, initialW=0)

    def forward(self, x: Any) -> kusari.Variable:
        h = F.max_pooling_2d(F.relu(self.stem(x)), 3, 2, 1, cover_all=False)
        for stage in self.stages:
            for block in stage:
                h = block(h)
        return self.head(F.mean(h, axis=(2, 3)))

    def tensors(self) -> published.Tensors:
        """Its arrays under timm's names."""
        tensors = published.Tensors()
        self.stem.name_in(tensors, "conv1", "bn1")
        for i, stage in enumerate(self.stages, 1):
            for j, block in enumerate(stage):
                block.name_in(tensors, f"layer{i}.{j}")
        tensors.add_layer("fc", self.head.W.array, self.head.b.array)
        return tensors


def load(source: str = DEFAULT) -> ResNet50:
    model = ResNet50(published.settings(source)["num_classes"])
    model.tensors().load(source)
    return model


def prepare(path: Path, recipe: dict[str, Any]) -> Any:
    """The middle of a picture as (1, 3, side, side), scaled as the model was trained."""
    from PIL import Image, ImageOps

    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    side, seen = recipe["input_size"][-1], min(image.size) * recipe["crop_pct"]
    left, top = ((length - seen) / 2 for length in image.size)
    box = left, top, left + seen, top + seen
    pixels = numpy.asarray(image.resize((side, side), Image.Resampling.BICUBIC, box)) / 255
    return ((pixels - recipe["mean"]) / recipe["std"]).astype("f").transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify images with ResNet-50.")
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model", default=DEFAULT, help="a name on the hub, or a folder")
    parser.add_argument("--labels", type=Path, help="a text file with each class's name on a line")
    parser.add_argument("--device", default="@numpy")
    args = parser.parse_args()

    settings = published.settings(args.model)
    model = load(args.model).to_device(args.device)
    names = [f"class {i}" for i in range(settings["num_classes"])]
    try:
        if args.labels:
            lines = args.labels.read_text("utf-8-sig").splitlines()
            names = [line.strip() for line in lines if line.strip()]
        if len(names) != settings["num_classes"]:
            parser.error(f"expected {settings['num_classes']} labels, got {len(names)}")
        for path in args.images:
            x = model.device.send(prepare(path, settings["pretrained_cfg"]))
            with kusari.using_config("train", False), kusari.no_backprop_mode():
                chances = kusari.backend.to_host(F.softmax(model(x)).array)[0]
            print(path)
            for i in numpy.argsort(-chances)[:5]:
                print(f"  {chances[i]:6.1%}  {names[i]}")
    except (OSError, UnicodeError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
