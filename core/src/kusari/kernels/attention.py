"""Scaled dot-product attention.

``query`` is (B, H, L, D), ``key`` (B, H, S, D) and ``value`` (B, H, S, E). ``bias`` is ``None``, or
has four axes that broadcast to (B, H, L, S) and is added to the scores. With ``causal``, query
``i`` sees keys 0 to ``i``. A query that sees no key gives zeros.
"""

import math

from kusari.kernels.compose import cast, swap_last, widen
from kusari.kernels.declaration import fused
from kusari.kernels.table import Kernels
from kusari.types import Array, Cache


@fused()
def attention_weights(
    k: Kernels, scores: Array, bias: Array | None, causal: bool, scale: float
) -> Array:
    """The softmax over the last axis of ``scale * scores + bias``, masked if ``causal``."""
    scores = k.mul(scores, scale)
    if bias is not None:
        scores = k.add(scores, bias)
    if causal:
        queries, keys = scores.shape[2:]
        future = k.less(k.reshape(k.arange(queries), (queries, 1)), k.arange(keys))
        scores = k.where(future, -math.inf, scores)
    if bias is None or not scores.size:
        return k.softmax(scores, 3)
    blind = k.equal(k.max(scores, (3,)), -math.inf)
    return k.where(blind, 0, k.softmax(k.where(blind, 0, scores), 3))


def _weights(
    k: Kernels, query: Array, key: Array, bias: Array | None, causal: bool, scale: float
) -> Array:
    scores = k.matmul(widen(k, query), swap_last(k, widen(k, key)))
    return k.attention_weights(scores, None if bias is None else widen(k, bias), causal, scale)


@fused(makes_cache=True)
def attention(
    k: Kernels,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    causal: bool,
    scale: float,
) -> tuple[Array, Cache]:
    """The values, averaged with ``attention_weights`` of ``query @ key.T``: (B, H, L, E)."""
    weights = _weights(k, query, key, bias, causal, scale)
    return cast(k, k.matmul(weights, widen(k, value)), value.dtype), weights


@fused()
def attention_grad(
    k: Kernels,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    y: Array,
    gy: Array,
    causal: bool,
    scale: float,
    bias_needed: bool,
    cache: Cache,
) -> tuple[Array, Array, Array, Array | None]:
    """The gradients of ``query``, ``key``, ``value`` and, if needed, ``bias``."""
    weights = _weights(k, query, key, bias, causal, scale) if cache is None else cache
    dtype, g = gy.dtype, widen(k, gy)
    gscores = k.softmax_grad(weights, k.matmul(g, swap_last(k, widen(k, value))), 3)
    gproducts = k.mul(gscores, scale)
    return (
        cast(k, k.matmul(gproducts, widen(k, key)), dtype),
        cast(k, k.matmul(swap_last(k, gproducts), widen(k, query)), dtype),
        cast(k, k.matmul(swap_last(k, weights), g), dtype),
        cast(k, k.sum_to(gscores, bias.shape), dtype) if bias is not None and bias_needed else None,
    )
