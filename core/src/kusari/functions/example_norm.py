"""Normalizations that treat each example on its own, and so keep no statistics."""

from __future__ import annotations

import math
from typing import Any

from kusari.autograd.op import Op
from kusari.autograd.variable import Variable
from kusari.kernels import Kernels
from kusari.types import Array

__all__ = ["layer_normalization"]


def _rows(k: Kernels, x: Array) -> Array:
    return x if x.ndim == 2 else k.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


class LayerNormalization(Op):
    fresh_gradients = True

    def __init__(self, eps: float = 1e-5) -> None:
        self.eps = float(eps)

    def run(self, k: Kernels, x: Array, gamma: Array, beta: Array) -> Array:
        self.expect_float(x, gamma, beta)
        if x.ndim < 2 or not x.shape[-1:] == gamma.shape == beta.shape or not gamma.size:
            raise self.invalid("x (N, ..., D), gamma (D,) and beta (D,) with D > 0", x, gamma, beta)
        self.retain_inputs((0, 1))
        y, self.cache = k.layer_norm(_rows(k, x), gamma, beta, self.eps)
        return y if x.ndim == 2 else k.reshape(y, x.shape)

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, ...]:
        x, gamma = self.retained_inputs(k)
        gx, *others = k.layer_norm_grad(_rows(k, x), gamma, _rows(k, gy), self.eps, self.cache)
        return gx if x.ndim == 2 else k.reshape(gx, x.shape), *others


def layer_normalization(x: Any, gamma: Any, beta: Any, eps: float = 1e-5) -> Variable:
    """``gamma * (x - mean) / sqrt(var + eps) + beta``, with statistics over the last axis.

    ``x`` is (N, ..., D); ``gamma`` and ``beta`` are (D,).
    """
    return LayerNormalization(eps)(x, gamma, beta)
