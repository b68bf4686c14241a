"""cuDNN's flash attention, which exists for 16-bit types only, and takes grouped heads."""

from __future__ import annotations

from typing import Any

from kusari.extend import Array, KernelTable, Shape, is_half
from kusari_cuda.declining import Unsupported, declining
from kusari_cuda.dnn.graphs import Graph
from kusari_cuda.dnn.session import Sessions
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import FLOAT32, Launcher
from kusari_cuda.options import Options

Tensor = tuple[Shape, Shape]


def _dense(shape: Shape) -> Tensor:
    return shape, layout.heads_together(shape, 2)


def _statistics(query: Shape) -> Tensor:
    shape = (*query[:3], 1)
    return shape, layout.innermost(shape, -1, 4)


def build_forward(
    target: Any,
    inputs: tuple[Tensor, ...],
    dtype: Any,
    causal: bool,
    scale: float,
    options: Options,
) -> Graph:
    """Plan (query, key, value, y, statistics)."""
    (query, _), _, (value, _) = inputs
    graph = Graph(target, dtype, options)
    y, statistics = graph.operations.sdpa(
        *(graph.input(*each) for each in inputs),
        generate_stats=True,
        attn_scale=scale,
        use_causal_mask=causal,
    )
    graph.output(y, *_dense((*query[:3], value[3])))
    graph.output(statistics, *_statistics(query), FLOAT32)
    return graph.build()


def build_backward(
    target: Any,
    inputs: tuple[Tensor, ...],
    dtype: Any,
    causal: bool,
    scale: float,
    options: Options,
) -> Graph:
    """Plan (query, key, value, y, gy, statistics, gquery, gkey, gvalue)."""
    graph = Graph(target, dtype, options)
    gradients = graph.operations.sdpa_backward(
        *(graph.input(*each) for each in inputs),
        graph.input(*_statistics(inputs[0][0]), FLOAT32),
        attn_scale=scale,
        use_causal_mask=causal,
        use_deterministic_algorithm=options.cudnn_deterministic,
    )
    for gradient, (shape, _) in zip(gradients, inputs, strict=False):
        graph.output(gradient, *_dense(shape))
    return graph.build()


def register(table: KernelTable, gpu: Launcher, sessions: Sessions, options: Options) -> None:
    """Add the kernels to ``table``."""

    def empty(shape: Shape, dtype: Any) -> Array:
        return gpu.empty(shape, dtype, _dense(shape)[1])

    def run(build: Any, inputs: list[Array], causal: bool, scale: float, *rest: Array) -> None:
        session, tensors = sessions.value, tuple([(x.shape, x.strides) for x in inputs])
        plan = session.plan(build, tensors, inputs[0].dtype, causal, float(scale), options)
        plan.run(session.handle, *inputs, *rest)

    @table.kernel
    @declining
    def attention(
        query: Array, key: Array, value: Array, bias: Array, causal: bool, scale: float
    ) -> Any:
        suited = is_half(query.dtype) and options.allows_tensor_cores(query.dtype)
        if not (suited and query.size and value.size) or bias is not None:
            return NotImplemented
        if query.shape[0] >= 2**16:
            raise Unsupported("a batch above 65,535")
        if query.shape[3] % 8 or value.shape[3] % 8:
            raise Unsupported("a head size that is no multiple of 8")
        inputs = [gpu.with_aligned_rows(x) for x in (query, key, value)]
        y = empty((*query.shape[:3], value.shape[3]), query.dtype)
        statistics = gpu.empty((*query.shape[:3], 1), FLOAT32)
        run(build_forward, inputs, causal, scale, y, statistics)
        return y, statistics

    @table.kernel
    @declining
    def attention_grad(*args: Any) -> Any:
        query, key, value, _, y, gy, causal, scale, _, statistics = args
        if statistics is None:
            return NotImplemented
        inputs = [gpu.with_aligned_rows(x) for x in (query, key, value)]
        inputs += [gpu.conform(x, _dense(x.shape)[1]) for x in (y, gy)]
        gradients = [empty(x.shape, x.dtype) for x in inputs[:3]]
        run(build_backward, inputs, causal, scale, statistics, *gradients)
        return *gradients, None

    table["grouped_attention"], table["grouped_attention_grad"] = attention, attention_grad
