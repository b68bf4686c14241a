"""Finds a published model's files, and loads its tensors into a Kusari model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from kusari import serializers


def find(source: str, name: str) -> Path:
    """The file ``name`` of ``source``, which is a folder or a model on the Hugging Face hub."""
    if Path(source).is_dir():
        if not Path(source, name).is_file():
            raise SystemExit(f"the folder {source} has no {name}")
        return Path(source, name)
    try:
        import huggingface_hub
    except ImportError:
        raise SystemExit(
            f"{source} is no folder; for the hub: pip install huggingface_hub"
        ) from None
    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except (OSError, ValueError) as error:
        raise SystemExit(f"{source} is no folder, and the hub gave no {name}: {error}") from None


def settings(source: str) -> dict[str, Any]:
    """The model's ``config.json``."""
    return json.loads(find(source, "config.json").read_bytes())


class Tensors(dict[str, Any]):
    """A model's arrays, or views of them, under the names that its published file uses."""

    def add_layer(self, name: str, weight: Any, bias: Any = None) -> None:
        self[f"{name}.weight"] = weight
        if bias is not None:
            self[f"{name}.bias"] = bias

    def serialize(self, serializer: Any) -> None:
        for name, array in self.items():
            serializer(name, array)

    def load(self, source: str) -> None:
        """Fill the arrays. The file's other tensors, such as counters and masks, are left."""
        file = find(source, "model.safetensors")
        serializers.load_safetensors(file, self, ignore_names=lambda name: name not in self)
