"""Attention that is so small that launches would take longer than its arithmetic."""

from __future__ import annotations

from typing import Any

from kusari.extend import Array, Cache, Shape
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import Launcher

#: The multiply-adds of one product, beyond which cuBLAS repays its dozen launches.
MOST_WORK = 2**27
_ROWS_PER_BLOCK = 8


def suits(query: Array, key: Array, value: Array) -> bool:
    """Whether these kernels take such operands."""
    depth, width = query.shape[3], value.shape[3]
    work = query.size // depth * key.shape[2] * max(depth, width)
    return work <= MOST_WORK and not (depth | width) * query.itemsize % 16


@layout.cached
def _problem(causal: bool, itemsize: int, *operands: tuple[Shape, Shape]) -> Any:
    fields = [*operands[0][0][:2], causal]
    for shape, strides in operands:
        fields += [*shape[2:], *(stride // itemsize for stride in strides[:3])]
    return layout.struct(fields)


def _launch(gpu: Launcher, name: str, problem: Any, result: Array, *args: Any) -> None:
    grid = (-(-result.size // (result.shape[3] * _ROWS_PER_BLOCK)),)
    gpu.function(name, result.itemsize)(grid, (32, _ROWS_PER_BLOCK), (problem, result, *args))


def _scores(gpu: Launcher, query: Array, key: Array) -> Any:
    return gpu.allocate(query.size // query.shape[3] * key.shape[2] * max(query.itemsize, 4))


def forward(gpu: Launcher, inputs: list[Array], causal: bool, scale: float) -> tuple[Array, Cache]:
    """The ``attention`` kernel without a bias, for a query, a key and a value."""
    query, key, value = inputs = [gpu.with_aligned_rows(x) for x in inputs]
    shape, itemsize = (*query.shape[:3], value.shape[3]), query.itemsize
    y = gpu.empty(shape, query.dtype, layout.heads_together(shape, itemsize))
    problem = _problem(causal, itemsize, *[(x.shape, x.strides) for x in (*inputs, y)])
    weights = _scores(gpu, query, key)
    _launch(gpu, "attention.attend", problem, y, weights, *inputs, float(scale))
    return y, (query, key, value, weights)


def backward(gpu: Launcher, gy: Array, causal: bool, scale: float, cache: Cache) -> list[Array]:
    """The gradients of the three inputs of :func:`forward`."""
    (query, key, value, weights), gy, scale = cache, gpu.with_aligned_rows(gy), float(scale)
    problem = _problem(causal, gy.itemsize, *[(x.shape, x.strides) for x in (*cache[:3], gy)])
    gquery, gkey, gvalue = gradients = [gpu.empty(x.shape, x.dtype) for x in cache[:3]]
    common = _scores(gpu, query, key), weights, gy
    _launch(gpu, "attention.attend_grad_query", problem, gquery, *common, key, value, scale)
    _launch(gpu, "attention.attend_grad_key_value", problem, gkey, gvalue, *common, query, scale)
    return gradients
