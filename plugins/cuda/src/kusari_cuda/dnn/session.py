"""What one thread keeps for cuDNN on one GPU: a handle, and the plans made with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import cudnn
import cupy

from kusari_cuda.declining import Unsupported
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.handles import Handle, PerThread

PLANS_KEPT = 1024


class Session:
    """A handle that follows CuPy's current stream, and a bounded cache of plans."""

    def __init__(self, gpu: Launcher) -> None:
        self._gpu = gpu
        self._handle = Handle(cudnn.create_handle(), cudnn.destroy_handle)
        self._stream = 0
        self._plans = functools.lru_cache(PLANS_KEPT)(self._build)

    @property
    def handle(self) -> int:
        """The handle, set to the current stream."""
        stream = cupy.cuda.get_current_stream().ptr
        if stream != self._stream:
            cudnn.set_stream(self._handle.value, stream)
            self._stream = stream
        return self._handle.value

    def _build(self, build: Callable[..., Any], *key: Hashable) -> Any:
        try:
            return build(self.handle, *key)
        except Unsupported as reason:  # remembered too, since finding that out is slow
            return str(reason)

    def plan(self, build: Callable[..., Any], *key: Hashable) -> Any:
        """``build(handle, *key)``, which is called once for the same arguments."""
        plan = self._plans(build, *key)
        if type(plan) is str:
            raise Unsupported(plan)
        self._gpu.keep((self._handle, plan))
        return plan


Sessions = PerThread[Session]


@functools.cache
def sessions_of(gpu: Launcher) -> Sessions:
    """The sessions that all tables of a GPU share."""
    return PerThread(functools.partial(Session, gpu))
