"""The top-level names of Chainer that Kusari itself has no use for."""

from __future__ import annotations

from typing import Any

import kusari
from chainer.backends.cuda import should_use_cudnn, should_use_cudnn_tensor_core

__all__ = [
    "get_compute_mode",
    "should_use_cudnn",
    "should_use_cudnn_tensor_core",
]


def get_compute_mode() -> Any:
    """``config.compute_mode``. It has no effect: each plugin picks its own memory layout."""
    return kusari.config.compute_mode
