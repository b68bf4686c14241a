"""Recurrent cells and stacks. Their namesakes in ``kusari.functions`` describe the arguments."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from kusari.extend import Array
from kusari_chainerx.api.errors import DtypeError, expect_choice
from kusari_chainerx.api.networks import apply, floats

__all__ = [
    "lstm",
    "n_step_bigru",
    "n_step_bilstm",
    "n_step_birnn",
    "n_step_gru",
    "n_step_lstm",
    "n_step_rnn",
    "slstm",
    "tree_lstm",
]

Arrays = Sequence[Array]
Layers = Sequence[Arrays]


def _alike(name: str, arrays: Arrays) -> list[Any]:
    operands = floats(name, arrays)
    if len(dtypes := {str(x.dtype) for x in operands}) > 1:
        raise DtypeError(f"{name}: expected arrays of one dtype, got {', '.join(sorted(dtypes))}")
    return operands


def lstm(c_prev: Array, x: Array) -> tuple[Array, Array]:
    """``c`` and ``h`` after one step."""
    return apply("lstm", *_alike("lstm", (c_prev, x)))


def slstm(c_prev1: Array, c_prev2: Array, x1: Array, x2: Array) -> tuple[Array, Array]:
    """``c`` and ``h`` of a node with two children."""
    return apply("slstm", *_alike("slstm", (c_prev1, c_prev2, x1, x2)))


def tree_lstm(*inputs: Array) -> tuple[Array, Array]:
    """``c`` and ``h`` of a node, from its children's cell states and then ``x``."""
    return apply("tree_lstm", *_alike("tree_lstm", inputs))


def _stack(
    name: str, n_layers: int, states: Arrays, ws: Layers, bs: Layers, xs: Arrays, *activation: str
) -> tuple[Any, ...]:
    for each in activation:
        expect_choice(name, "activation", each, "tanh", "relu")
    groups = [states, *ws, *bs, xs]
    operands = iter(_alike(name, list(chain.from_iterable(groups))))
    states, *layers, xs = (list(islice(operands, len(group))) for group in groups)
    ws, bs = layers[: len(ws)], layers[len(ws) :]
    *last, ys = apply(name, n_layers, 0.0, *states, ws, bs, xs, *activation)
    return *last, list(ys)


def n_step_lstm(n_layers: int, hx: Array, cx: Array, ws: Layers, bs: Layers, xs: Arrays) -> Any:
    """``hy``, ``cy`` and ``ys`` of stacked LSTM layers."""
    return _stack("n_step_lstm", n_layers, (hx, cx), ws, bs, xs)


def n_step_bilstm(n_layers: int, hx: Array, cx: Array, ws: Layers, bs: Layers, xs: Arrays) -> Any:
    """:func:`n_step_lstm` in both directions."""
    return _stack("n_step_bilstm", n_layers, (hx, cx), ws, bs, xs)


def n_step_gru(n_layers: int, hx: Array, ws: Layers, bs: Layers, xs: Arrays) -> Any:
    """``hy`` and ``ys`` of stacked GRU layers."""
    return _stack("n_step_gru", n_layers, (hx,), ws, bs, xs)


def n_step_bigru(n_layers: int, hx: Array, ws: Layers, bs: Layers, xs: Arrays) -> Any:
    """:func:`n_step_gru` in both directions."""
    return _stack("n_step_bigru", n_layers, (hx,), ws, bs, xs)


def n_step_rnn(
    n_layers: int, hx: Array, ws: Layers, bs: Layers, xs: Arrays, activation: str = "tanh"
) -> Any:
    """``hy`` and ``ys`` of stacked layers whose ``activation`` is 'tanh' or 'relu'."""
    return _stack("n_step_rnn", n_layers, (hx,), ws, bs, xs, activation)


def n_step_birnn(
    n_layers: int, hx: Array, ws: Layers, bs: Layers, xs: Arrays, activation: str = "tanh"
) -> Any:
    """:func:`n_step_rnn` in both directions."""
    return _stack("n_step_birnn", n_layers, (hx,), ws, bs, xs, activation)
