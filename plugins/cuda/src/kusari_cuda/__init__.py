"""The CUDA plugin: CuPy's arrays, with fused kernels, cuBLAS and cuDNN.

Nothing here imports CuPy before a program asks for a GPU.
"""

from __future__ import annotations

from typing import Any

import numpy

from kusari.extend import (
    Backend,
    BackendUnavailable,
    Executor,
    Flag,
    Plan,
    Runner,
    config,
    hookimpl,
    switch,
)
from kusari_cuda.backend import CupyBackend
from kusari_cuda.options import FLAG_LEVELS, Options

__all__ = ["cudnn_version", "is_available", "should_use_cudnn", "should_use_cudnn_tensor_core"]

KUSARI_API = 1
_BACKEND = CupyBackend()


def is_available() -> bool:
    """Whether there is a GPU that works."""
    return bool(_BACKEND.usable_devices())


def cudnn_version() -> int | None:
    """cuDNN's version, such as 91900, or ``None`` where it cannot be used."""
    from kusari_cuda.dnn import library

    try:
        return library.load().version if is_available() else None
    except BackendUnavailable:
        return None


def should_use_cudnn(level: str, lowest_version: int = 0) -> bool:
    """Whether cuDNN works, is new enough, and ``use_cudnn`` is ``'==always'`` or ``'>=auto'``."""
    if level not in ("==always", ">=auto"):
        raise ValueError(f"should_use_cudnn: expected '==always' or '>=auto', got {level!r}")
    wanted = config.use_cudnn in ("always", level[2:])
    return wanted and (cudnn_version() or -1) >= lowest_version


def should_use_cudnn_tensor_core(dtype: Any) -> bool:
    """Whether ``use_cudnn_tensor_core`` allows tensor cores for ``dtype``."""
    return Options.current().allows_tensor_cores(numpy.dtype(dtype))


def _validate_bytes(value: Any) -> None:
    if not isinstance(value, (int, numpy.integer)) or value < 0:
        raise ValueError("expected a number of bytes")


@hookimpl
def kusari_backends() -> list[Backend]:
    return [_BACKEND]


def _prepare_graph(plan: Plan) -> Runner | None:
    devices = {call.kernels.device for call in plan.calls if call.kernels is not None}
    if len(devices) != 1 or not hasattr(device := devices.pop(), "gpu"):
        return None
    from kusari_cuda.graphs import runner

    return runner.prepare(plan, device)


@hookimpl
def kusari_executors() -> list[Executor]:
    return [Executor("cuda-graph", _prepare_graph)]


@hookimpl
def kusari_config_flags() -> list[Flag]:
    return [
        Flag("use_cudnn", "auto", FLAG_LEVELS),
        Flag("use_cudnn_tensor_core", "auto", FLAG_LEVELS),
        switch("autotune", False),
        switch("cudnn_deterministic", False),
        switch("cudnn_fast_batch_normalization", False),
        Flag("cudnn_workspace_limit", 2**30, validate=_validate_bytes),
    ]


@hookimpl
def kusari_diagnostics() -> dict[str, str]:
    if not is_available():
        return {}
    from kusari_cuda.dnn import library

    try:
        cudnn = library.load().description
    except BackendUnavailable as reason:
        cudnn = f"not in use, so Kusari's own kernels serve: {reason}"
    return {**_BACKEND.describe(), "cuDNN": cudnn}


@hookimpl
def kusari_test_backends() -> list[dict[str, Any]]:
    return [{"device": "@cupy:0", "use_cudnn": level} for level in ("never", "always")]
