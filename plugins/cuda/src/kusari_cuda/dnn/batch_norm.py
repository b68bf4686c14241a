"""cuDNN's batch normalization, on channels-last data."""

from __future__ import annotations

import ctypes
import math
from typing import Any

from kusari.extend import Array, Cache, KernelTable, Shape, is_bfloat16
from kusari_cuda.declining import Unsupported, declining
from kusari_cuda.dnn import library
from kusari_cuda.dnn.session import Sessions
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.handles import Handle
from kusari_cuda.options import Options

_SPATIAL, _SPATIAL_PERSISTENT = 1, 2
_PLAIN = 0  # CUDNN_BATCHNORM_OPS_BN
#: Pointers to alpha and beta, by the item size of the vectors.
_BLEND = {
    ctypes.sizeof(kind): (ctypes.pointer(kind(1)), ctypes.pointer(kind(0)))
    for kind in (ctypes.c_float, ctypes.c_double)
}


def describe(shape: Shape, itemsize: int) -> tuple[Handle, Handle]:
    """Descriptors of an image whose spatial axes are merged, and of a per-channel vector."""
    cudnn, (batch, channels), pixels = library.load(), shape[:2], math.prod(shape[2:])
    if batch * channels * pixels >= 2**31:
        raise Unsupported("too large for cuDNN's 32-bit sizes")
    steps = pixels * channels, 1, channels, channels
    image = cudnn.tensor(itemsize, (batch, channels, pixels, 1), steps)
    return image, cudnn.tensor(max(itemsize, 4), (1, channels, 1, 1), (channels, 1, 1, 1))


class _Plan:
    def __init__(self, handle: int, shape: Shape, itemsize: int, mode: int) -> None:
        cudnn, head = library.load(), (handle, mode, _PLAIN)
        self.image, self.vector = x, vector = describe(shape, itemsize)
        name = "GetBatchNormalizationForwardTrainingExWorkspaceSize"
        self.forward_workspace = cudnn.size(name, *head, x, None, x, vector, None)
        name = "GetBatchNormalizationBackwardExWorkspaceSize"
        self.backward_workspace = cudnn.size(name, *head, x, None, x, None, x, vector, None)
        self.reserve = cudnn.size("GetBatchNormalizationTrainingExReserveSpaceSize", *head, None, x)


def register(table: KernelTable, gpu: Launcher, sessions: Sessions, options: Options) -> None:
    """Add the kernels to ``table``."""
    cudnn, at, allocate = library.load(), gpu.address, gpu.allocate
    mode = _SPATIAL_PERSISTENT if options.cudnn_fast_batch_normalization else _SPATIAL

    def plan_for(x: Array, gamma: Array) -> _Plan:
        if is_bfloat16(x.dtype):
            raise Unsupported("bfloat16")
        if gamma.itemsize == 2:
            raise Unsupported("float16 statistics")
        if x.size <= x.shape[1]:
            raise Unsupported("fewer than two values in a channel")
        plan: _Plan = sessions.value.plan(_Plan, x.shape, x.itemsize, mode)
        if max(plan.forward_workspace, plan.backward_workspace) > options.cudnn_workspace_limit:
            raise Unsupported("over the workspace limit")
        return plan

    @table.kernel
    @declining
    def batch_norm(
        x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float, decay: float
    ) -> Any:
        plan = plan_for(x, gamma)
        if mean is not None and not all(gpu.fits(each, (mean.itemsize,)) for each in (mean, var)):
            raise Unsupported("running statistics that are not contiguous and aligned")
        x, gamma, beta = gpu.packed(x, 1), gpu.packed(gamma), gpu.packed(beta)
        y = gpu.empty_packed(x.shape, x.dtype, 1)
        saved = gpu.empty(gamma.shape, gamma.dtype), gpu.empty(gamma.shape, gamma.dtype)
        workspace, reserve = allocate(plan.forward_workspace), allocate(plan.reserve)
        cudnn.BatchNormalizationForwardTrainingEx(
            *(sessions.value.handle, mode, _PLAIN, *_BLEND[gamma.itemsize]),
            *(plan.image, at(x), None, None, plan.image, at(y), plan.vector, at(gamma), at(beta)),
            *(1 - decay, *((None, None) if mean is None else (at(mean), at(var)))),
            *(eps, *map(at, saved), None),
            *(workspace.ptr, plan.forward_workspace, reserve.ptr, plan.reserve),
        )
        return y, (saved, reserve)

    @table.kernel
    @declining
    def batch_norm_grad(x: Array, gamma: Array, gy: Array, eps: float, cache: Cache) -> Any:
        if cache is None:
            return NotImplemented
        plan, (saved, reserve) = plan_for(x, gamma), cache
        x, gy, gamma = gpu.packed(x, 1), gpu.packed(gy, 1), gpu.packed(gamma)
        gx, workspace = gpu.empty_packed(x.shape, x.dtype, 1), allocate(plan.backward_workspace)
        ggamma, gbeta = gpu.empty(gamma.shape, gamma.dtype), gpu.empty(gamma.shape, gamma.dtype)
        cudnn.BatchNormalizationBackwardEx(
            *(sessions.value.handle, mode, _PLAIN, *_BLEND[gamma.itemsize] * 2),
            *(plan.image, at(x), None, None, plan.image, at(gy), None, None, plan.image, at(gx)),
            *(plan.vector, at(gamma), None, at(ggamma), at(gbeta), eps, *map(at, saved), None),
            *(workspace.ptr, plan.backward_workspace, reserve.ptr, plan.reserve),
        )
        return gx, ggamma, gbeta

    @table.kernel
    @declining
    def fixed_batch_norm(
        x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float
    ) -> Array:
        plan, x = plan_for(x, gamma), gpu.packed(x, 1)
        y = gpu.empty_packed(x.shape, x.dtype, 1)
        vectors = [gpu.packed(each) for each in (gamma, beta, mean, var)]
        cudnn.BatchNormalizationForwardInference(
            *(sessions.value.handle, _SPATIAL, *_BLEND[gamma.itemsize]),
            *(plan.image, at(x), plan.image, at(y), plan.vector, *map(at, vectors), eps),
        )
        return y
