"""Attention that is so small that launches would take longer than its arithmetic."""

from __future__ import annotations

from typing import Any

from kusari.extend import Array, Shape
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import Launcher

#: The multiply-adds of one product, beyond which cuBLAS repays its dozen launches.
MOST_WORK = 2**27
_ROWS_PER_BLOCK = 8


def suits(query: Array, key: Array, value: Array) -> bool:
    """Whether these kernels take such operands."""
    depth, width = query.shape[3], value.shape[3]
    work = query.size // depth * key.shape[2] * max(depth, width, 8)
    return work <= MOST_WORK and not (depth | width) * query.itemsize % 16


@layout.cached
def _problem(causal: bool, itemsize: int, *operands: tuple[Shape, Shape]) -> Any:
    fields = [*operands[0][0][:2], causal]
    for shape, strides in operands:
        fields += [*shape[2:], *(stride // itemsize for stride in strides[:3])]
    return layout.struct(fields)


def _launch(gpu: Launcher, name: str, problem: Any, like: Array, *args: Any) -> None:
    grid = (-(-like.size // (like.shape[3] * _ROWS_PER_BLOCK)),)
    gpu.function(f"attention.{name}", like.dtype)(grid, (32, _ROWS_PER_BLOCK), (problem, *args))


def _scores(gpu: Launcher, query: Array, key: Array) -> Any:
    return gpu.allocate(query.size // query.shape[3] * key.shape[2] * max(query.itemsize, 4))


def forward(gpu: Launcher, inputs: list[Array], causal: bool, scale: float) -> Array:
    """The ``attention`` kernel without a bias, for a query, a key and a value."""
    query, key, value = inputs = [gpu.with_aligned_rows(x) for x in inputs]
    shape, itemsize = (*query.shape[:3], value.shape[3]), query.itemsize
    y = gpu.empty(shape, query.dtype, layout.heads_together(shape, itemsize))
    problem = _problem(causal, itemsize, *[(x.shape, x.strides) for x in (*inputs, y)])
    _launch(gpu, "attend", problem, query, y, _scores(gpu, query, key), *inputs, float(scale))
    return y


def backward(
    gpu: Launcher, inputs: list[Array], gy: Array, causal: bool, scale: float
) -> list[Array]:
    """The gradients of the three inputs of :func:`forward`."""
    query, key, value, gy = arrays = [gpu.with_aligned_rows(x) for x in (*inputs, gy)]
    problem, scale = (
        _problem(causal, gy.itemsize, *[(x.shape, x.strides) for x in arrays]),
        float(scale),
    )
    gquery, gkey, gvalue = gradients = [gpu.empty(x.shape, x.dtype) for x in inputs]
    weights = _scores(gpu, query, key)
    common = _scores(gpu, query, key), weights, gy
    _launch(gpu, "attend", problem, query, None, weights, query, key, value, scale)
    _launch(gpu, "attend_grad_query", problem, query, gquery, *common, key, value, scale)
    _launch(gpu, "attend_grad_key_value", problem, key, gkey, gvalue, *common, query, scale)
    return gradients
