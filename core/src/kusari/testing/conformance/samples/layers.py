"""Activations, normalization, look-ups, noise and optimizer steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from kusari.runtime.types import Array
from kusari.testing.conformance.registry import Draw, Sample, Wide, reference, samples
from kusari.testing.conformance.samples.primitives import SHAPES, equal_shapes, tails

Calls = Iterator[Any]
_MANY = SHAPES[3]  # so many values that no two draws are equal by chance


def _with_parameter(name: str, *values: Any) -> None:
    samples(name)(lambda draw: ((x, value) for (x,) in _finite(draw) for value in values))
    samples(f"{name}_grad")(lambda draw: ((*xs, v) for xs in equal_shapes(draw) for v in values))


@samples("silu")
def _finite(draw: Draw) -> Calls:
    yield from ((draw(*shape),) for shape in SHAPES)
    yield (numpy.array([0, 30, -30, 200, -200.0]),)


_with_parameter("leaky_relu", 0.25, -0.5, 2.0)
_with_parameter("elu", 1.5)
_with_parameter("softplus", 2.0)
_with_parameter("gelu", False, True)
samples("leaky_relu_grad")(lambda draw: [(numpy.array([0, -0.0]), draw(2), 0.25)])
tails("softplus", -30, -10, rest=(2.0,))
tails("elu", -1e-10, -(2**-12), rest=(1.5,))

_ROWS = (((4, 7), 1), ((3, 2100), 1), ((2, 5, 3, 4), 1), ((2, 3, 40), 2), ((6,), 0), ((0, 3), 1))


@samples("softmax", "log_softmax")
def _softmax(draw: Draw) -> Calls:
    yield from ((draw(*shape), axis) for shape, axis in _ROWS)
    yield numpy.array([[1000, 996, -1000], [-math.inf, 0, 1]]), 1


def _softmax_grad(name: str) -> Callable[[Draw], Calls]:
    def calls(draw: Draw) -> Calls:
        for shape, axis in _ROWS:
            yield getattr(reference, name)(draw(*shape), axis), draw(*shape), axis

    return calls


samples("softmax_grad")(_softmax_grad("softmax"))
samples("log_softmax_grad")(_softmax_grad("log_softmax"))


def _batches(draw: Draw) -> Iterator[tuple[Array, Callable[..., Array]]]:
    """An input, and a maker of per-channel vectors that are in its dtype or in a wider one."""
    shapes = ((6, 3), (3, 16, 5, 4), (4, 5, 3), (2, 40, 3, 2, 2), (9, 8, 21, 20))
    for n, shape in enumerate(shapes):
        kind = numpy.ndarray if n == 2 else Wide

        def vector(low: float = -2, channels: int = shape[1], kind: Any = kind) -> Array:
            return draw(channels, low=low).view(kind)

        # A mean far from 0 exposes a variance that is computed as mean(x * x) - mean(x) ** 2.
        yield draw(*shape, low=28, high=32) if n == 1 else draw(*shape), vector


@samples("batch_norm")
def _batch_norm(draw: Draw) -> Calls:
    for x, vector in _batches(draw):
        yield x, vector(), vector(), vector(), vector(0.5), 2e-5, 0.75
    yield draw(6, 3), draw(3), draw(3), None, None, 0.125, 0.9
    yield draw(1, 3), draw(3), draw(3), draw(3), draw(3, low=0.5), 0.125, 0.9


@samples("batch_norm_grad")
def _batch_norm_grad(draw: Draw) -> Calls:
    for x, vector in _batches(draw):
        gamma = vector()
        forward = "batch_norm", (x, gamma, vector(), None, None, 2e-5, 0.9)
        yield Sample((x, gamma, draw(*x.shape), 2e-5), forward)
    x, gamma = draw(6, 3), draw(3)
    forward = "batch_norm", (x, gamma, draw(3), None, None, 0.5, 0.9)
    yield Sample((x, gamma, draw(6, 3), 0.5), forward)


@samples("fixed_batch_norm")
def _fixed(draw: Draw) -> Calls:
    yield from ((x, v(), v(), v(), v(0.5), 2e-5) for x, v in _batches(draw))
    for rows in (0, 6):
        yield draw(rows, 3), draw(3), draw(3), draw(3), draw(3, low=0.5), 0.5


@samples("fixed_batch_norm_grad")
def _fixed_grad(draw: Draw) -> Calls:
    yield from ((x, v(), v(), v(0.5), draw(*x.shape), 2e-5) for x, v in _batches(draw))
    yield draw(6, 3), draw(3), draw(3), draw(3, low=0.5), draw(6, 3), 0.5


@samples("layer_norm")
def _layer_norm(draw: Draw) -> Calls:
    for rows, width in ((5, 7), (300, 64), (3, 2100), (0, 4)):
        yield draw(rows, width), draw(width), draw(width), 1e-5
    yield draw(4, 40, low=28, high=32), draw(40), draw(40), 1e-5
    yield draw(3, 8), draw(8), draw(8), 0.5


@samples("layer_norm_grad")
def _layer_norm_grad(draw: Draw) -> Calls:
    for args in _layer_norm(draw):
        x, gamma, _, eps = args
        yield Sample((x, gamma, draw(*x.shape), eps), ("layer_norm", args))


def _lookups(draw: Draw) -> Calls:
    """Labels, the number of classes, and the label to ignore."""
    yield draw.integers(9, low=-1, high=5), 5, -1
    yield draw.integers(40, high=3, dtype=numpy.int64), 3, None
    yield draw.integers(3, high=2100), 2100, -100
    yield draw.integers(7, high=4, dtype=numpy.int8), 4, 2
    yield draw.integers(0, high=4), 4, -1


@samples("embedding")
def _embedding(draw: Draw) -> Calls:
    yield from ((draw(rows, 6), ids, ignore) for ids, rows, ignore in _lookups(draw))


@samples("embedding_grad")
def _embedding_grad(draw: Draw) -> Calls:
    yield from ((ids, draw(ids.size, 6), rows, ignore) for ids, rows, ignore in _lookups(draw))


@samples("cross_entropy")
def _cross_entropy(draw: Draw) -> Calls:
    yield from ((draw(t.size, classes), t, ignore) for t, classes, ignore in _lookups(draw))
    yield numpy.array([[1000, 996, -1000], [-math.inf, 0, 1]]), numpy.array([1, 2]), None


@samples("cross_entropy_grad")
def _cross_entropy_grad(draw: Draw) -> Calls:
    for x, t, ignore in _cross_entropy(draw):
        yield Sample((x, t, draw(t.size).view(Wide), ignore), ("cross_entropy", (x, t, ignore)))


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise AssertionError(what)


def _is_plausible_share(mask: Array, probability: float) -> bool:
    return bool(abs(mask.sum() - probability * mask.size) <= 3 * math.sqrt(mask.size))  # 6 sigma


def _verify_uniform(args: tuple[Any, ...], results: list[Array]) -> None:
    (values,) = results
    _require(values.shape == args[0] and values.dtype == numpy.float32, "wrong shape or dtype")
    _require(((values >= 0) & (values < 1)).all(), "values outside [0, 1)")
    _require(all(_is_plausible_share(values < p, p) for p in (0.1, 0.5)), "not uniform")
    _require(_is_plausible_share(numpy.diff(values.ravel()) > 0, 0.5), "not independent")
    _require(values.size < 1000 or len(numpy.unique(values)) > 0.9 * values.size, "too few bits")


@samples("random_uniform")
def _random_uniform(draw: Draw) -> Calls:
    for shape in SHAPES:
        yield Sample((shape,), verify=_verify_uniform, varies=shape == _MANY)


def _verify_dropout(args: tuple[Any, ...], results: list[Array]) -> None:
    (x, ratio), (y, keep) = args, results
    _require(keep.dtype == bool and keep.shape == y.shape == x.shape, "wrong mask or shape")
    _require(y.dtype == x.dtype and numpy.array_equal(y, x * keep / (1 - ratio)), "wrong values")
    _require(_is_plausible_share(keep, 1 - ratio), "wrong share of zeros")


@samples("dropout")
def _dropout(draw: Draw) -> Calls:
    for shape in SHAPES:
        yield Sample((draw(*shape), 0.75), verify=_verify_dropout, varies=shape == _MANY)


@samples("apply_mask")
def _apply_mask(draw: Draw) -> Calls:
    yield from ((draw(*shape), draw.mask(*shape), 1.25) for shape in SHAPES)
    yield numpy.array([math.inf, math.nan, math.inf]), numpy.array([False, False, True]), 1.25


def _parameter_lists(draw: Draw, states: int) -> Iterator[list[list[Array]]]:
    for shapes in (SHAPES, [(n % 5 + 1,) for n in range(101)], []):
        state = [[draw(*shape, low=0.1).view(Wide) for shape in shapes] for _ in range(states)]
        yield [[draw(*shape) for shape in shapes], [draw(*shape) for shape in shapes], *state]


@samples("add_scaled")
def _add_scaled(draw: Draw) -> Calls:
    yield from ((*lists, -0.25) for lists in _parameter_lists(draw, 0))


@samples("momentum_step")
def _momentum_step(draw: Draw) -> Calls:
    yield from ((*lists, 0.25, 0.9) for lists in _parameter_lists(draw, 1))


@samples("adam_step")
def _adam_step(draw: Draw) -> Calls:
    for lists, decay in zip(_parameter_lists(draw, 2), (0.125, 0.0, 0.0), strict=True):
        yield *lists, 0.25, 0.9, 0.75, 0.0625, decay
