"""One step of the LSTM family, from gate values that linear layers have computed."""

from __future__ import annotations

import math
from typing import Any

from kusari.autograd.op import Op
from kusari.autograd.variable import Variable
from kusari.errors import invalid_type
from kusari.functions.joining import concat, split_sizes
from kusari.functions.shape import reshape, transpose
from kusari.kernels import Kernels
from kusari.types import Array

__all__ = ["lstm"]


class LSTM(Op):
    fresh_gradients = True

    def run(self, k: Kernels, c_prev: Array, x: Array) -> tuple[Array, Array]:
        self.expect_float(c_prev, x)
        self.retain_inputs((0, 1))
        self.retain_outputs((0,))
        return k.lstm(c_prev, x)

    def vjp(self, k: Kernels, gc: Array, gh: Array) -> tuple[Array, Array]:
        (c_prev, x), (c,) = self.retained_inputs(k), self.retained_outputs(k)
        return k.lstm_grad(c_prev, x, c, gc, k.full(c.shape, 0, c.dtype) if gh is None else gh)


def lstm(c_prev: Any, x: Any) -> tuple[Variable, ...]:
    """One step of an LSTM::

        c = tanh(a) * sigmoid(i) + c_prev * sigmoid(f)
        h = tanh(c) * sigmoid(o)

    Args:
        c_prev: The cell state (N, U, ...).
        x: (M, 4U, ...) with ``M <= N``. Each unit's ``a``, ``i``, ``f`` and ``o`` lie side by side
            on axis 1. The rows of the state from M on belong to finished sequences and are kept.

    Returns:
        ``c`` (N, U, ...) and ``h`` (M, U, ...).
    """
    state, shape = c_prev.shape, x.shape
    if len(state) < 2 or shape[1:] != (4 * state[1], *state[2:]) or shape[0] > state[0]:
        raise invalid_type("lstm", "c_prev (N, U, ...) and x (M, 4U, ...) with M <= N", c_prev, x)
    running = shape[0]
    if running < state[0]:
        c_prev, finished = split_sizes(c_prev, (running, state[0] - running), 0)
        c, h = lstm(c_prev, x)
        return concat((c, finished), 0), h
    if len(state) == 2:
        return LSTM().apply((c_prev, x))
    units, width = state[1], math.prod(state[1:])
    gates = transpose(reshape(x, (running, units, 4, math.prod(state[2:]))), (0, 1, 3, 2))
    results = lstm(reshape(c_prev, (running, width)), reshape(gates, (running, 4 * width)))
    return tuple(reshape(result, state) for result in results)
