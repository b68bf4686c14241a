"""The kernels that ``kusari.compile`` makes of several others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy

from kusari.kernels.activation import ACTIVATIONS
from kusari.kernels.fusions import STEP_LISTS
from kusari.runtime.types import Shape
from kusari.testing.conformance.registry import SAMPLES, Draw, Wide, reference, samples

Calls = Iterator[Any]


@samples("elementwise")
def _elementwise(draw: Draw) -> Calls:
    affine = (("mul", (0, 1)), ("add", (3, 2)), ("tanh", (4,)))
    for shape in ((), (16,), (3, 5, 7), (0, 4), (130, 300)):
        yield (draw(*shape), draw(*shape[-1:]), 0.25), affine, (5,)
        yield (draw(*shape), draw(*shape), draw(*shape)), affine, (5, 3)
    gated = (("gelu", (0, 2)), ("leaky_relu", (0, 3)), ("sub", (4, 5)), ("relu_grad", (1, 6)))
    yield (draw(2, 6, 5, 4), draw(1, 6, 1, 1), True, 0.5), gated[:3], (6,)
    yield (draw(9, 33), draw(9, 33), False, 0.5), gated, (4, 7)


@samples("elementwise_sum")
def _elementwise_sum(draw: Draw) -> Calls:
    steps = (("mul", (0, 1)), ("add", (3, 2)))
    for shape, axes in ((16,), (0,)), ((3, 5, 7), (0, 2)), ((130, 300), (1,)), ((130, 300), (0,)):
        yield (draw(*shape), draw(*shape[-1:]), 0.25), steps, (), 4, axes, True
        yield (draw(*shape), draw(*shape), draw(*shape)), steps, (4, 3), 3, axes, False


@samples("linear_steps")
def _linear_steps(draw: Draw) -> Calls:
    shapes = (5, 3), (100, 70)
    for rule, count in STEP_LISTS.items():
        xs, gys = ([draw(4, shape[axis]) for shape in shapes] for axis in (1, 0))
        states = [[draw(*shape, low=0.1).view(Wide) for shape in shapes] for _ in range(count - 2)]
        numbers = next(_plain(rule, draw))[count:]
        yield xs, gys, [draw(*shape) for shape in shapes], states, rule, numbers


@samples("step_if")
def _step_if(draw: Draw) -> Calls:
    for (rule, count), holds in itertools.product(STEP_LISTS.items(), (True, False)):
        params, grads, *rest = next(_plain(rule, draw))
        yield numpy.array(holds), params, grads, rest[: count - 2], rule, rest[count - 2 :]


def _epilogues(draw: Draw, shape: Shape, turn: int) -> Calls:
    """Two of the many forms for a result of ``shape``; another ``turn`` gives others."""
    forms = list(itertools.product((*ACTIVATIONS, None), (True, False), (True, False)))
    for number in (turn, 5 * turn + 13):
        activation, normalizes, adds = forms[number % len(forms)]
        gamma, beta, mean = (draw(shape[1], low=-1, high=1) for _ in range(3))
        norm = (gamma, beta, mean, draw(shape[1], low=1), 0.25) if normalizes else None
        yield norm, draw(*shape) if adds else None, activation


def _plain(name: str, draw: Draw) -> Calls:
    return iter(SAMPLES[name][0](draw))


@samples("linear_epilogue")
def _linear(draw: Draw) -> Calls:
    for turn, args in enumerate(_plain("linear", draw)):
        shape = reference.linear(*args).shape
        yield from ((*args, *rest) for rest in _epilogues(draw, shape, 3 * turn))


@samples("convolution_epilogue")
def _convolution(draw: Draw) -> Calls:
    for turn, args in enumerate(_plain("convolution", draw)):
        shape = reference.convolution(*args).shape
        for memo, rest in zip((None, dict[str, Any]()), _epilogues(draw, shape, turn), strict=True):
            yield *args, memo, *rest
