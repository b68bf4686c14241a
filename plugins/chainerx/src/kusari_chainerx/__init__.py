"""The ChainerX plugin: a C++ array runtime with little overhead for each operation."""

from __future__ import annotations

import importlib.util
from typing import Any

from kusari.extend import Backend, Executor, hookimpl
from kusari_chainerx import _runtime
from kusari_chainerx.arrays import from_dlpack, ndarray
from kusari_chainerx.devices import HOST, Route

__all__ = ["from_dlpack", "ndarray", "release_memory"]

KUSARI_API = 1

_BACKENDS = [HOST, Route("cuda", "@cupy")]


def release_memory() -> None:
    """Free the buffers that wait to be used again. The iDeep plugin has a pool of its own."""
    _runtime.release()


@hookimpl
def kusari_backends() -> list[Backend]:
    return list(_BACKENDS)


@hookimpl
def kusari_executors() -> list[Executor]:
    from kusari_chainerx import executor

    return [Executor("chainerx", executor.prepare)]


@hookimpl
def kusari_set_num_threads(count: int) -> None:
    _runtime.set_thread_count(count)


@hookimpl
def kusari_get_num_threads() -> int:
    return _runtime.thread_count()


@hookimpl
def kusari_diagnostics() -> dict[str, str]:
    return {
        "instruction set": _runtime.instruction_set(),
        "threads": str(_runtime.thread_count()),
        "heavy kernels": HOST.get_device(0).heavy_kernels(),
    }


@hookimpl
def kusari_test_backends() -> list[dict[str, Any]]:
    gpu = ["cuda:0"] if importlib.util.find_spec("kusari_cuda") else []
    return [{"device": name} for name in ("native:0", *gpu)]
