"""Recurrent kernels and attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy

from kusari.kernels.cells import CELLS
from kusari.testing.conformance.registry import Draw, Sample, reference, samples

Calls = Iterator[Any]


@samples("lstm")
def _lstm(draw: Draw) -> Calls:
    for rows, units in ((3, 5), (1, 1), (0, 2), (40, 300)):
        yield draw(rows, units), draw(rows, 4 * units)
    yield draw(1, 2), numpy.array([[200, -200, 200, -200, -200, 200, -200, 200.0]])


@samples("lstm_grad")
def _lstm_grad(draw: Draw) -> Calls:
    for c_prev, x in _lstm(draw):
        c = reference.lstm(c_prev, x)[0]
        yield from ((c_prev, x, c, gc, draw(*c.shape)) for gc in (None, draw(*c.shape)))


@samples("rnn")
def _rnn(draw: Draw) -> Calls:
    for name, cell in CELLS.items():
        for batch_sizes, inputs, units in (((3, 3, 2, 1), 5, 4), ((2,), 8, 8)):
            rows = cell.gates * units
            state = tuple(draw(batch_sizes[0], units) / 2 for _ in range(1 + (name == "lstm")))
            shapes = (rows, inputs), (rows, units), (rows,), (rows,)
            weights = tuple(draw(*shape) / 4 for shape in shapes)
            yield draw(sum(batch_sizes), inputs), state, weights, batch_sizes, name


@samples("rnn_grad", "rnn_grad_weights")
def _rnn_grad(draw: Draw) -> Calls:
    for args in _rnn(draw):
        y, last, _ = reference.rnn(*args)
        glast = tuple(draw(*each.shape) for each in last)
        yield Sample((*args[:3], y, draw(*y.shape), glast, *args[3:]), ("rnn", args))


@samples("attention")
def _attention(draw: Draw) -> Calls:
    blinding = draw(2, 1, 3, 5)
    blinding[0, 0, 1] = blinding[1, 0, :, 2] = -math.inf
    for (b, h, queries, keys, depth, width), bias, causal in (
        ((2, 3, 3, 5, 4, 6), blinding, False),
        ((2, 3, 3, 5, 4, 6), draw(1, 3, 1, 5), True),
        ((2, 2, 40, 40, 16, 16), None, True),
        ((1, 2, 24, 70, 32, 32), None, False),
        ((0, 2, 3, 3, 8, 8), None, False),
    ):
        arrays = draw(b, h, queries, depth), draw(b, h, keys, depth), draw(b, h, keys, width)
        if bias is blinding:  # what no query sees may hold anything
            arrays[1][1, :, 2], arrays[2][1, :, 2] = math.nan, math.inf
        yield *arrays, bias, causal, 0.25


@samples("grouped_attention")
def _grouped_attention(draw: Draw) -> Calls:
    for groups, bias, causal in ((2, None, True), (1, None, False), (2, draw(1, 4, 9, 9), False)):
        keys, values = draw(2, groups, 9, 16), draw(2, groups, 9, 8)
        yield draw(2, 4, 9, 16), keys, values, bias, causal, 0.25


@samples("attention_weights")
def _attention_weights(draw: Draw) -> Calls:
    yield from ((draw(*q.shape[:3], key.shape[2]), *rest) for q, key, _, *rest in _attention(draw))
    yield draw(1, 1, 2, 2100), None, False, 0.5


def _gradient_calls(draw: Draw, name: str, calls: Calls) -> Calls:
    for args in calls:
        y = getattr(reference, name)(*args)[0]
        for bias_needed in (False, True)[: 1 + (args[3] is not None)]:
            call = (*args[:4], y, draw(*y.shape), *args[4:], bias_needed)
            yield Sample(call, (name, args))


@samples("attention_grad")
def _attention_grad(draw: Draw) -> Calls:
    return _gradient_calls(draw, "attention", _attention(draw))


@samples("grouped_attention_grad")
def _grouped_attention_grad(draw: Draw) -> Calls:
    return _gradient_calls(draw, "grouped_attention", _grouped_attention(draw))
