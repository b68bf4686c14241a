"""Attention as products on cuBLAS, with one kernel for the softmax and one for its gradient."""

from __future__ import annotations

import functools
from typing import Any

from kusari.extend import Array, KernelTable, Shape
from kusari_cuda.fused import layout, rows, small_attention
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.fused.products import LEFT_T, PLAIN, RIGHT_T, multiply, suit

#: Causal attention takes so many queries at a time, and only the keys that they can see.
BAND = 256


@layout.cached
def _heads(shape: Shape, bias_shape: Shape, bias_strides: Shape, itemsize: int) -> Any:
    steps = [0 if n == 1 else s // itemsize for n, s in zip(bias_shape, bias_strides, strict=True)]
    return layout.struct([shape[1], shape[2], *steps])


def _span(x: Array, start: int, stop: int) -> Array:
    return x if stop - start >= x.shape[2] else x[:, :, start:stop]


def register(table: KernelTable, gpu: Launcher, tf32: bool) -> None:
    """Add the kernels to ``table``."""
    product = functools.partial(multiply, gpu, tf32)

    def weigh(y: Array, scores: Array, bias: Array, first_sees: int, scale: float) -> Array:
        described = ((1,) * 4,) * 2 if bias is None else (bias.shape, bias.strides)
        args = y, scores, bias, _heads(y.shape, *described, y.itemsize), first_sees, float(scale)
        rows.launch(gpu, "rows.attention_weights", y, y.shape[3], *args)
        return y

    @table.kernel
    def attention_weights(scores: Array, bias: Array, causal: bool, scale: float) -> Array:
        y = gpu.empty(scores.shape, scores.dtype)
        return weigh(y, gpu.packed(scores), bias, int(causal), scale)

    @table.kernel
    def attention(
        query: Array, key: Array, value: Array, bias: Array, causal: bool, scale: float
    ) -> Any:
        if not (suit(query, key) and value.size):
            return NotImplemented
        if bias is None and small_attention.suits(query, key, value):
            y, saved = small_attention.forward(gpu, [query, key, value], causal, scale)
            return y, (small_attention.backward, saved)
        if query.itemsize == 2:
            return NotImplemented  # the composition keeps the scores in float32
        query, key, value = gpu.packed(query), gpu.packed(key), gpu.packed(value)
        length, keys, bands = query.shape[2], key.shape[2], []
        height = BAND if causal and bias is None and length == keys else length
        y = gpu.empty((*query.shape[:3], value.shape[3]), query.dtype)
        for start in range(0, length, height):
            stop = min(start + height, length)
            seen = keys if height == length else stop
            scores = product(_span(query, start, stop), _span(key, 0, seen), RIGHT_T)
            first_sees = start + 1 if causal else 0
            weights = weigh(scores, scores, bias, first_sees, scale)
            product(weights, _span(value, 0, seen), PLAIN, 1.0, _span(y, start, stop))
            bands.append((start, first_sees, weights))
        y = gpu.conform(y, layout.heads_together(y.shape, y.itemsize))
        return y, (banded_backward, (query, key, value, bands))

    def banded_backward(
        gpu: Launcher, gy: Array, causal: bool, scale: float, saved: Any
    ) -> list[Array]:
        (query, key, value, bands), gy = saved, gpu.packed(gy)
        gquery, gkey, gvalue = (gpu.empty(x.shape, x.dtype) for x in saved[:3])
        for done, (start, first_sees, weights) in enumerate(reversed(bands)):  # the widest first
            height, seen = weights.shape[2:]
            q, g, gq = (_span(x, start, start + height) for x in (query, gy, gquery))
            gscores = product(g, _span(value, 0, seen), RIGHT_T)
            name = "rows.attention_weights_grad"
            rows.launch(gpu, name, weights, seen, gscores, weights, height, first_sees)
            product(gscores, _span(key, 0, seen), PLAIN, scale, gq)
            product(gscores, q, LEFT_T, scale, _span(gkey, 0, seen), done > 0)
            product(weights, g, LEFT_T, 1.0, _span(gvalue, 0, seen), done > 0)
        return [gquery, gkey, gvalue]

    @table.kernel
    def attention_grad(*args: Any) -> Any:
        gy, causal, scale, bias_needed, cache = args[5:]
        if cache is None or bias_needed:
            return NotImplemented
        backward, saved = cache  # each way forward names its own way back
        return *backward(gpu, gy, causal, scale, saved), None
