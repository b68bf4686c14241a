"""Elementwise activations."""

from __future__ import annotations

from typing import Any

from kusari.autograd.graph_kernels import graph_kernel
from kusari.autograd.op import Op
from kusari.autograd.variable import Variable
from kusari.kernels import Kernels
from kusari.types import Array

__all__ = ["relu", "tanh"]


class ReLU(Op):
    fresh_gradients = True

    def run(self, k: Kernels, x: Array) -> Array:
        self.expect_float(x)
        self.retain_outputs((0,))
        return k.relu(x)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        (y,) = self.retained_outputs(k)
        return k.relu_grad(y, gy)


def relu(x: Any) -> Variable:
    """The rectified linear unit, ``max(x, 0)``. Its derivative at 0 is 0."""
    return ReLU()(x)


class Tanh(Op):
    fresh_gradients = True

    def run(self, k: Kernels, x: Array) -> Array:
        self.expect_float(x)
        self.retain_outputs((0,))
        return k.tanh(x)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        (y,) = self.retained_outputs(k)
        return k.tanh_grad(y, gy)


@graph_kernel("tanh")
def tanh(x: Any) -> Variable:
    """The hyperbolic tangent, ``(exp(2x) - 1) / (exp(2x) + 1)``."""
    return Tanh()(x)
