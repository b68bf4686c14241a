"""The function hooks that belong to the CUDA plugin."""

from __future__ import annotations

import importlib
from typing import Any

from chainer.backends import cuda


def __getattr__(name: str) -> Any:
    if name not in ("CUDAProfileHook", "CupyMemoryProfileHook"):
        raise AttributeError(name)
    if cuda.available:
        return getattr(importlib.import_module("kusari_cuda.hooks"), name)
    return globals().setdefault(name, type(name, (cuda.NeedsCuda,), {}))


__all__: list[str] = []
