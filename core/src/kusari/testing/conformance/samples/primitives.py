"""Elementwise, structural and reducing kernels, and matrix products."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy

from kusari.errors import IndexOutOfRange
from kusari.runtime.dtypes import float_limits
from kusari.runtime.types import Array, Shape
from kusari.testing.conformance.registry import DTYPE, REFERENCES, Draw, Sample, reference, samples

Calls = Iterator[Any]

#: 0-d, empty, shorter than a SIMD vector, an image, and long enough for threads and a remainder.
SHAPES: tuple[Shape, ...] = ((), (0, 3), (5,), (2, 8, 3, 3), (33, 1031))
EDGES = numpy.array([0.0, -0.0, 1, -1, 20, -20, 100, -100, math.inf, -math.inf, math.nan])
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

for _name in (*COMPARISONS, "add", "maximum", "minimum", "floor_divide", "where", "abs", "exp"):
    REFERENCES[_name] = getattr(numpy, _name)
for _name in ("expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "sign", "isfinite", "full"):
    REFERENCES[_name] = getattr(numpy, _name)


def _scatter(values: Array, index: Any, shape: Shape) -> Array:
    positions = numpy.arange(math.prod(shape)).reshape(shape)[index]
    sums = numpy.bincount(numpy.ravel(positions), values.ravel(), math.prod(shape))
    return sums.reshape(shape).astype(values.dtype)


def _check_indices(indices: Array, low: int, high: int, ignore: int | None, what: str) -> None:
    for value in indices.ravel().tolist():
        if value != ignore and value not in range(low, high):
            raise IndexOutOfRange.of(what, value, low, high)


REFERENCES.update(
    sub=numpy.subtract,
    mul=numpy.multiply,
    div=numpy.divide,
    pow=numpy.power,
    neg=numpy.negative,
    erf=lambda x: numpy.array([math.erf(each) for each in x.flat], x.dtype).reshape(x.shape),
    arange=numpy.arange,
    copy=numpy.array,
    astype=numpy.array,
    assign=numpy.copyto,
    reshape=numpy.reshape,
    transpose=numpy.transpose,
    broadcast_to=numpy.broadcast_to,
    concat=numpy.concatenate,
    get_item=lambda x, index: x[index],
    scatter=_scatter,
    check_indices=_check_indices,
    sum=lambda x, axes: numpy.sum(x, axes, x.dtype, keepdims=True),
    max=lambda x, axes: numpy.max(x, axes, keepdims=True),
    min=lambda x, axes: numpy.min(x, axes, keepdims=True),
    argmax=lambda x, axis: numpy.argmax(x, axis, keepdims=True),
    argmin=lambda x, axis: numpy.argmin(x, axis, keepdims=True),
    matmul=lambda a, b: numpy.einsum("...ij,...jk->...ik", a, b),
)


def _operand_pairs(draw: Draw, low: float) -> Calls:
    pairs = [*zip(SHAPES, SHAPES, strict=True), ((2, 1, 3), (4, 1)), ((2, 8, 3, 3), (1, 8, 1, 1))]
    for left, right in [*pairs, ((7, 8), (8,)), ((), (3,))]:
        yield draw(*left, low=low), draw(*right, low=low)
    for shape in ((), (2, 8, 3, 3)):
        yield draw(*shape, low=low), 1.5
        yield 2, draw(*shape, low=low)


@samples("add", "sub", "mul", "maximum", "minimum", *COMPARISONS)
def _any_operands(draw: Draw) -> Calls:
    yield from _operand_pairs(draw, -2)
    yield EDGES[:, None], EDGES
    yield EDGES, EDGES[::-1]
    yield draw.integers(3, 4, high=3), draw.integers(4, high=3)
    yield draw.integers(3, 4, high=3, dtype=numpy.int64), 1
    yield draw.integers(6, low=-(2**40), high=2**40, dtype=numpy.int64), numpy.arange(6)


@samples("div", "pow")
def _positive_operands(draw: Draw) -> Calls:
    yield from _operand_pairs(draw, 0.5)
    yield draw(9), 2


@samples("div")
def _division_by_zero(draw: Draw) -> Calls:
    yield EDGES[:, None], EDGES


@samples("equal", "not_equal")
def _nearly_equal(draw: Draw) -> Calls:
    yield numpy.array([0, 1, 2**40]), numpy.array([0, 0, 2**40 + 1])


@samples("floor_divide")
def _floor_divide(draw: Draw) -> Calls:
    yield numpy.array([[3.25], [-3.25], [0]]), numpy.array([0.5, -2])
    yield draw.integers(6, low=-9, high=9), 4


@samples("where")
def _where(draw: Draw) -> Calls:
    for shape in SHAPES:
        yield draw.mask(*shape), draw(*shape), draw(*shape)
    yield draw.mask(4, 1), draw(3), -math.inf
    yield draw.mask(4), 0, draw.integers(2, 4, high=9)
    yield draw.mask(4), draw.mask(4), False


@samples("neg", "abs", "exp", "expm1", "sin", "cos", "tanh", "erf", "sign", "isfinite", "copy")
@samples("relu", "sigmoid")
def any_values(draw: Draw) -> Calls:
    """One array."""
    yield from ((draw(*shape),) for shape in SHAPES)
    yield (EDGES[numpy.abs(EDGES) != 100],)


@samples("log", "log1p", "sqrt")
def _positive_values(draw: Draw) -> Calls:
    yield from ((draw(*shape, low=0.01, high=50),) for shape in SHAPES)
    yield (EDGES,)


def tails(name: str, *values: float, rest: tuple[Any, ...] = ()) -> None:
    """Add a sample in which each result must have its own digits, however small it is."""

    def verify(args: tuple[Any, ...], results: list[Array]) -> None:
        x, (y,) = args[0], results
        limits = float_limits(x.dtype)
        exact = getattr(reference, name)(x.astype("d"), *rest).astype(x.dtype).astype("d")
        share = (4 if x.itemsize == 2 else 200) * float(limits.eps)
        if (y.shape, y.dtype) != (x.shape, x.dtype) or not numpy.allclose(
            y.astype("d"), exact, share, float(limits.tiny)
        ):
            raise AssertionError(f"the result is {y}, not {exact}")

    samples(name)(lambda _: [Sample((numpy.array(values, "d"), *rest), verify=verify)])


tails("exp", -80, -15, 10, 35, 80)
tails("expm1", 1e-10, -1e-10, 2**-12)
tails("log1p", 1e-10, -1e-10, 2**-12)
tails("tanh", -400, -50, 50, 400)
tails("sigmoid", -80, -20, -8, 100)


@samples("full")
def _full(draw: Draw) -> Calls:
    yield from ((shape, value, DTYPE) for shape in SHAPES[:3] for value in (0, -1.5, math.nan))
    yield (2, 3), 7, numpy.dtype(numpy.int32)
    yield (2,), True, numpy.dtype(bool)


@samples("arange")
def _arange(draw: Draw) -> Calls:
    yield from ((0,), (7,))


@samples("astype")
def _astype(draw: Draw) -> Calls:
    for shape in SHAPES:
        yield draw(*shape), numpy.dtype(numpy.float32)
    yield draw(2, 3), DTYPE
    yield draw(2, 3), numpy.dtype(numpy.int32)
    yield draw.integers(4, high=99), DTYPE
    yield draw.mask(4), DTYPE


@samples("assign", "accumulate", "relu_grad", "tanh_grad", "sigmoid_grad", "silu_grad")
def equal_shapes(draw: Draw) -> Calls:
    """Two arrays of one shape."""
    yield from ((draw(*shape), draw(*shape)) for shape in SHAPES)


@samples("relu_grad")
def _infinite_gradients(draw: Draw) -> Calls:
    yield numpy.array([0, 0, 1.0]), numpy.array([math.inf, math.nan, math.inf])


@samples("reshape")
def _reshape(draw: Draw) -> Calls:
    yield from ((draw(2, 3, 4), (4, 6)), (draw(), (1, 1)), (draw(1), ()), (draw(0, 3), (3, 0, 2)))


@samples("transpose")
def _transpose(draw: Draw) -> Calls:
    yield from ((draw(2, 3, 4), (1, 2, 0)), (draw(), ()), (draw(0, 3), (1, 0)))


@samples("broadcast_to")
def _broadcast_to(draw: Draw) -> Calls:
    yield from ((draw(3, 1), (2, 3, 4)), (draw(), (2,)), (draw(1), (0,)), (draw(), ()))


@samples("concat")
def _concat(draw: Draw) -> Calls:
    yield [draw(2, 3)], 0
    yield (draw(2, 3, 2), draw(2, 0, 2), draw(2, 1, 2)), 1
    yield [draw(3, 40, 200) for _ in range(3)], 1
    yield [draw.integers(n, high=9) for n in range(12)], 0


@samples("split")
def _split(draw: Draw) -> Calls:
    yield from ((draw(2, 5), (2, 0, 3), 1), (draw(4), (4,), 0))


def _indices(draw: Draw) -> Calls:
    rows, columns = draw.integers(6, low=-4, high=4), draw.integers(6, high=5, dtype=numpy.int64)
    yield from ((1, -1, 2), (..., None, 0), (slice(None, None, -2), slice(1, 1)), ())
    yield from ((rows,), (rows, columns), (rows, slice(None), 1), (draw.mask(4, 5),), (rows[:0],))


@samples("get_item")
def _get_item(draw: Draw) -> Calls:
    yield from ((draw(4, 5, 3), index) for index in _indices(draw))
    yield from ((draw(6), (each,)) for each in (slice(1, -1), slice(None, None, 2)))


@samples("scatter")
def _scatter_samples(draw: Draw) -> Calls:
    for index in _indices(draw):
        yield draw(*numpy.empty((4, 5, 3))[index].shape), index, (4, 5, 3)


@samples("check_indices")
def _labels(draw: Draw) -> Calls:
    for dtype in (numpy.int8, numpy.int32, numpy.int64):
        for values in ([], [0, 4, -1], [0, 5, 1], [-2], [3] * 700 + [9]):
            yield numpy.array(values, dtype), 0, 5, -1, "label"
    yield numpy.array([[1, -1]]), 0, 5, None, "label"
    yield numpy.array(-5), -5, 5, None, "index"


@samples("sum", "mean", "max", "min")
def _reductions(draw: Draw) -> Calls:
    for axes in ((0,), (3,), (0, 2, 3), (2, 3), (0, 1, 2, 3), ()):
        yield draw(3, 8, 2, 5), axes
    yield from ((draw(), ()), (draw(0, 3), (1,)), (draw(700, 37), (0,)), (EDGES, (0,)))


@samples("sum", "mean", "max", "min")
def _special_rows(draw: Draw) -> Calls:
    yield numpy.array([[-math.inf] * 2, [math.inf] * 2, [1, math.nan], [math.nan, 1]]), (1,)


@samples("sum", "mean")
def _long_sums(draw: Draw) -> Calls:
    yield draw(9000, 4, low=0.9, high=1.1), (0,)  # a float16 accumulator would stop at 2048


@samples("sum")
def _other_sums(draw: Draw) -> Calls:
    yield from ((draw(0, 3), (0,)), (draw.integers(3, 4, high=9), (1,)))
    yield draw.integers(2, 3, high=2**55, dtype=numpy.int64), (1,)


@samples("argmax", "argmin")
def _positions(draw: Draw) -> Calls:
    yield from ((draw(3, 40, 2).round(), axis) for axis in range(3))
    yield draw(0, 3), 1


@samples("sum_to")
def _sum_to(draw: Draw) -> Calls:
    yield from ((draw(2, 3, 4), shape) for shape in ((2, 3, 4), (3, 1), (), (1, 1, 4)))
    yield draw(1, 3), (3,)


@samples("matmul")
def _matmul(draw: Draw) -> Calls:
    for batches in (
        ((), ()),
        ((3,), (3,)),
        ((2, 3), (2, 3)),
        ((2, 1), (3,)),
        ((4,), ()),
        ((0,), ()),
    ):
        yield draw(*batches[0], 5, 7), draw(*batches[1], 7, 6)
    for m, inner, n in ((1, 9, 1), (4, 1, 3), (0, 3, 2), (3, 0, 2), (70, 130, 50), (2, 1100, 3)):
        yield draw(m, inner), draw(inner, n)


_LINEAR_SIZES = ((4, 6, 5), (1, 1, 1), (0, 3, 2), (3, 0, 2), (70, 130, 48))


@samples("linear")
def _linear(draw: Draw) -> Calls:
    for n, i, o in _LINEAR_SIZES:
        yield from ((draw(n, i), draw(o, i), b) for b in (None, draw(o)))


@samples("linear_grad")
def _linear_grad(draw: Draw) -> Calls:
    for n, i, o in _LINEAR_SIZES:
        for needed in ((True, True, True), (False, True, False), (True, False, True)):
            yield draw(n, i), draw(o, i), draw(n, o), needed
