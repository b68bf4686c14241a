"""The top-level names of Chainer that Kusari itself has no use for."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy

import kusari
from chainer.backends.cuda import should_use_cudnn, should_use_cudnn_tensor_core
from kusari.plugins.loader import plugins

__all__ = [
    "DebugMode",
    "get_array_types",
    "get_compute_mode",
    "get_cpu_array_types",
    "should_use_cudnn",
    "should_use_cudnn_tensor_core",
]


def DebugMode(debug: bool) -> contextlib.AbstractContextManager[None]:
    """The deprecated spelling of ``using_config('debug', debug)``."""
    warnings.warn("DebugMode is deprecated: use using_config('debug', ...)", DeprecationWarning, 2)
    return kusari.using_config("debug", debug)


def get_array_types() -> tuple[type, ...]:
    """The array classes of all devices that work."""
    devices = (each for backend in plugins().backends.values() for each in backend.usable_devices())
    return tuple(dict.fromkeys(device.array_type for device in devices))


def get_cpu_array_types() -> tuple[type, ...]:
    """The array classes of the host. The iDeep plugin has none of its own."""
    return (numpy.ndarray,)


def get_compute_mode() -> Any:
    """``config.compute_mode``. It has no effect: each plugin picks its own memory layout."""
    return kusari.config.compute_mode
