"""Memory, compilation, launches and cuBLAS on a real GPU, through CuPy."""

from __future__ import annotations

import ctypes
import functools
import operator
from typing import Any

import cupy
import numpy
from cupy.cuda import cublas, runtime

from kusari.extend import Array, Shape
from kusari_cuda.fused import sources
from kusari_cuda.fused.index_report import IndexReport
from kusari_cuda.fused.launcher import Function, Gemm, Launcher
from kusari_cuda.handles import Handle, PerThread

_KEY_STEP = 0x9E3779B97F4A7C15  # far from small numbers, so that seeds 1 and 2 share no keys
_SUM_IN_FULL_PRECISION = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_ANY_ALGORITHM = cublas.CUBLAS_GEMM_DEFAULT
#: By item size: the type of the matrices, of the arithmetic, and of alpha and beta.
_GEMM_TYPES: dict[int, tuple[int, int, Any]] = {
    2: (runtime.CUDA_R_16F, cublas.CUBLAS_COMPUTE_32F, ctypes.c_float * 2),
    4: (runtime.CUDA_R_32F, cublas.CUBLAS_COMPUTE_32F, ctypes.c_float * 2),
    8: (runtime.CUDA_R_64F, cublas.CUBLAS_COMPUTE_64F, ctypes.c_double * 2),
}


def _create_blas_handle() -> Handle:
    handle = Handle(cublas.create(), cublas.destroy)
    cublas.setMathMode(handle.value, _SUM_IN_FULL_PRECISION)
    return handle


@functools.cache
def _module(name: str, bits: int) -> Any:
    return cupy.RawModule(code=sources.source(name, bits), options=sources.OPTIONS)


class CupyLauncher(Launcher):
    """Serves one GPU, which is the current one whenever a method is called."""

    xp = cupy
    allocate = staticmethod(cupy.cuda.alloc)
    address = staticmethod(operator.attrgetter("data.ptr"))  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        self._blas = PerThread(_create_blas_handle)

    def empty(self, shape: Shape, dtype: Any, strides: Shape | None = None) -> Array:
        return cupy.ndarray(shape, dtype, None, None if 0 in shape else strides)

    def compile(self, module: str, name: str, bits: int) -> Function:
        return _module(module, bits).get_function(name).kernel

    def gemm(self, gemm: Gemm, c: Array, a: Array, b: Array, scale: float, tf32: bool) -> None:
        m, n, k, count, (op_a, lda, step_a), (op_b, ldb, step_b), step, accumulates = gemm
        itemsize = c.itemsize
        kind, compute, pair = _GEMM_TYPES[itemsize]
        if tf32 and itemsize == 4:
            compute = cublas.CUBLAS_COMPUTE_32F_FAST_TF32
        factors = pair(scale, accumulates)
        alpha = ctypes.addressof(factors)
        # cuBLAS is column-major, so it is asked for the transposed product.
        head = self._blas.value.value, op_b, op_a, n, m, k, alpha, b.data.ptr, kind, ldb
        right, result = (a.data.ptr, kind, lda), (alpha + max(itemsize, 4), c.data.ptr, kind, n)
        if count == 1:
            cublas.gemmEx(*head, *right, *result, compute, _ANY_ALGORITHM)
        else:
            how = step, count, compute, _ANY_ALGORITHM
            cublas.gemmStridedBatchedEx(*head, step_b, *right, step_a, *result, *how)

    # The key is the one behind CuPy's own random kernels, so cupy.random.seed reaches ours too.
    @property
    def random_key(self) -> int:
        """What the next random kernel's seed comes from."""
        return int(cupy.random.get_random_state()._rk_seed)

    @random_key.setter
    def random_key(self, key: int) -> None:
        cupy.random.get_random_state()._rk_seed = key

    def next_seed(self) -> int:
        return int(cupy.random.get_random_state()._get_seed(_KEY_STEP)) % 2**63

    @functools.cached_property
    def index_report(self) -> IndexReport:  # type: ignore[override]
        # With unified addressing, as on all 64-bit platforms, a GPU can write to pinned memory.
        memory = cupy.cuda.alloc_pinned_memory(IndexReport.BYTES)
        fields = numpy.frombuffer(memory, numpy.int64, IndexReport.BYTES // 8)
        return IndexReport(fields, runtime.deviceSynchronize)
