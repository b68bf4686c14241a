"""Rarer elementwise functions, special functions, scans, linear algebra and sparse products."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy

from kusari.runtime.containers import mapped
from kusari.runtime.dtypes import float_limits
from kusari.runtime.types import Array
from kusari.testing.conformance.registry import REFERENCES, Draw, Sample, samples
from kusari.testing.conformance.samples.primitives import EDGES, SHAPES, Calls, tails

_SMALL = SHAPES[:4]
_NUMPY = """
    floor rint signbit fmod remainder hypot nextafter log2 log10 tan arcsin arccos arctan arctan2
    sinh cosh arcsinh arccosh arctanh bitwise_and bitwise_or bitwise_xor left_shift right_shift
"""
#: The Bernoulli numbers B2 to B10, for the tails of slowly converging series.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
_TERMS = 30


def _zeta(s: float, q: float) -> float:
    """The first terms, and the rest by Euler and Maclaurin; for ``s = 1``, minus ``digamma``."""
    end = q + _TERMS
    total = sum((q + i) ** -s for i in range(_TERMS)) + end**-s / 2
    total += -math.log(end) if s == 1 else end ** (1 - s) / (s - 1)
    for j, number in enumerate(_BERNOULLI, 1):
        rising = math.prod(s + i for i in range(2 * j - 1))
        total += number / math.factorial(2 * j) * rising * end ** (1 - s - 2 * j)
    return total


def _ndtr(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


def _each_element(function: Callable[..., float]) -> Callable[..., Array]:
    def reference(*operands: Array) -> Array:
        return numpy.vectorize(function, "d")(*operands).astype(operands[-1].dtype)

    return reference


def _fft(real: Array, imag: Array) -> tuple[Array, Array]:
    steps = numpy.arange(real.shape[-1])
    turns = numpy.outer(steps, steps) % steps.size / steps.size
    spectrum = (real + 1j * imag) @ numpy.exp(-2j * math.pi * turns)
    return spectrum.real.astype(real.dtype), spectrum.imag.astype(real.dtype)


def _eigh(a: Array) -> tuple[Array, Array]:
    values, vectors = numpy.linalg.eigh(a.astype(numpy.float64))
    return values.astype(a.dtype), (vectors * numpy.sign(vectors[..., :1, :])).astype(a.dtype)


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *more: mapped(lambda y: y.astype(a.dtype), function(a.astype("d"), *more))


_ndtri = NormalDist().inv_cdf
_SPECIAL: dict[str, Callable[..., float]] = {
    "erfc": math.erfc,
    "erfcx": lambda x: math.exp(x * x) * math.erfc(x),
    "erfinv": lambda x: _ndtri((x + 1) / 2) / math.sqrt(2),
    "erfcinv": lambda x: -_ndtri(x / 2) / math.sqrt(2),
    "ndtr": _ndtr,
    "ndtri": _ndtri,
    "log_ndtr": lambda x: math.log(_ndtr(x)),
    "gammaln": math.lgamma,
    "digamma": lambda x: -_zeta(1, x),
    "polygamma": lambda n, x: (-1) ** (n + 1) * math.factorial(n) * _zeta(n + 1, x),
    "zeta": _zeta,
}
REFERENCES.update(
    {name: getattr(numpy, name) for name in _NUMPY.split()}
    | {name: _each_element(function) for name, function in _SPECIAL.items()}
    | {name: _in_float64(getattr(numpy.linalg, name)) for name in ("det", "inv", "cholesky")},
    cumsum=lambda x, axis: numpy.cumsum(x, axis, x.dtype),
    cumprod=lambda x, axis: numpy.cumprod(x, axis, x.dtype),
    argsort=lambda x, axis: numpy.argsort(x, axis, stable=True),
    solve=_in_float64(lambda a, b: numpy.linalg.inv(a) @ b),
    slogdet=_in_float64(lambda a: (numpy.sign(det := numpy.linalg.det(a)), numpy.log(abs(det)))),
    qr=_in_float64(lambda a: tuple(numpy.linalg.qr(a))),
    svd=_in_float64(lambda a: tuple(numpy.linalg.svd(a, full_matrices=False))),
    eigh=_eigh,
    fft=_fft,
)


@samples("rint", "signbit", "arcsinh")
@samples("floor", "arctan", "sinh", "cosh", "erfc", "erfcx", "ndtr", "log_ndtr")
def _anywhere(draw: Draw) -> Calls:
    yield from ((draw(*shape),) for shape in _SMALL)


@samples("floor", "arctan", "log2", "log10", "erfc", "ndtr", "rint", "signbit", "arcsinh")
def _edges(draw: Draw) -> Calls:
    yield (EDGES,)


@samples("rint")
def _halves(draw: Draw) -> Calls:
    yield (numpy.arange(-3, 3) + 0.5,)


tails("erfc", 3, 6, 8)
tails("ndtr", -3, -6, -9)
tails("erfcinv", 1e-4, 1e-7)
tails("ndtri", 1e-4, 1e-7)


@samples("slogdet")
def _tiny_determinant(draw: Draw) -> Calls:
    yield (numpy.eye(20) * 2**-10,)


@samples("hypot")
def _huge(draw: Draw) -> Calls:
    yield numpy.array([3 * 2.0**10]), numpy.array([4 * 2.0**10])
    yield numpy.array([3e30], "f"), numpy.array([4e30], "f")


@samples("log_ndtr")
def _left_tail(draw: Draw) -> Calls:
    yield (draw(5, low=-30, high=-15),)


@samples("erfcx")
def _right_tail(draw: Draw) -> Calls:
    yield (draw(5, low=10, high=25),)


@samples("tan", "arcsin", "arccos", "arctanh", "erfinv")
def _within_one(draw: Draw) -> Calls:
    yield from ((draw(*shape, low=-0.95, high=0.95),) for shape in _SMALL)


@samples("log2", "log10", "erfcinv", "ndtri", "gammaln", "digamma")
def _fractions(draw: Draw) -> Calls:
    yield from ((draw(*shape, low=0.05, high=0.95),) for shape in _SMALL)


@samples("log2", "log10", "gammaln", "digamma", "arccosh")
def _large(draw: Draw) -> Calls:
    yield (draw(7, low=1, high=100),)


@samples("fmod", "remainder", "arctan2", "hypot")
def _pairs(draw: Draw) -> Calls:
    yield from ((draw(*shape), draw(*shape, low=0.25)) for shape in _SMALL)
    yield draw(4, 1), draw(3, high=-0.25)


def _steps_once(args: tuple[Any, ...], results: Any) -> None:
    (y,), eps = results, float(float_limits(args[0].dtype).eps)
    if y.dtype != args[0].dtype or y.tolist() != [1 + eps, 1, 1 - eps / 2]:
        raise AssertionError(f"1 and its neighbours are not {y}")


@samples("nextafter")
def _neighbours(draw: Draw) -> Calls:
    yield Sample((numpy.ones(3), numpy.array([2.0, 1, 0])), verify=_steps_once)


@samples(
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "remainder", "pow"
)
def _integer_pairs(draw: Draw) -> Calls:
    for dtype in (numpy.int8, numpy.int64):
        left = draw.integers(4, 3, low=-5, high=5, dtype=dtype)
        yield left, draw.integers(3, low=1, high=4, dtype=dtype)


@samples("bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum")
def _masks(draw: Draw) -> Calls:
    yield from ((draw.mask(*shape), draw.mask(*shape[-1:])) for shape in _SMALL)


@samples("polygamma")
def _orders(draw: Draw) -> Calls:
    yield from ((draw.integers(*shape, high=4), draw(*shape, low=1, high=9)) for shape in _SMALL)
    yield draw.integers(low=1, high=2), draw(2, 3, low=0.5)


@samples("zeta")
def _exponents(draw: Draw) -> Calls:
    yield from ((draw(*shape, low=1.5, high=4), draw(*shape, low=1, high=9)) for shape in _SMALL)
    yield draw(low=1.5), draw(2, 3, low=0.5)


@samples("cumsum", "cumprod", "argsort")
def _scans(draw: Draw) -> Calls:
    yield from (((2 * draw(3, 5, 2)).round() / 2, axis) for axis in range(3))
    yield from ((draw(0, 3), axis) for axis in range(2))


@samples("cumsum", "cumprod", "argsort", "argmax", "argmin")
def _integer_scans(draw: Draw) -> Calls:
    yield draw.integers(3, 4, low=-5, high=5, dtype=numpy.int64), 1


@samples("cumsum")
def _long_scan(draw: Draw) -> Calls:
    yield draw(4000, 2, low=0.9, high=1.1), 0  # a float16 accumulator would stop at 2048


@samples("det", "slogdet", "inv", "cholesky")
def _positive_definite(draw: Draw) -> Calls:
    for shape in ((1, 1), (4, 4), (2, 3, 3, 3), (0, 2, 2)):
        noise = (16 * draw(*shape)).round() / 256
        yield (noise + noise.mT + 1.5 * numpy.eye(shape[-1]),)


@samples("det", "slogdet", "inv")
def _unsymmetric(draw: Draw) -> Calls:
    yield (numpy.array([[0, 2, 0.5], [1, 0, 0], [0.25, -1, 1]]),)


@samples("solve")
def _systems(draw: Draw) -> Calls:
    for (a,) in (*_positive_definite(draw), *_unsymmetric(draw)):
        yield a, draw(*a.shape[:-1], 2)


def _are_factors(args: tuple[Any, ...], results: Any) -> None:
    """Those of ``qr`` or ``svd``, whose signs are the library's choice."""
    (a,), (left, *values, right) = args, (each.astype("d") for each in results)
    eye = numpy.eye(min(a.shape[-2:]))
    pairs = [(left.mT @ left, eye)]
    if values:
        falling = -numpy.sort(-abs(values[0]))
        pairs += [(right @ right.mT, eye), ((left * falling[..., None, :]) @ right, a)]
    else:
        pairs += [(right, numpy.triu(right)), (left @ right, a)]
    allowed = 200 * float(float_limits(a.dtype).eps) if a.itemsize > 2 else 0.05
    are_close = all(numpy.allclose(x, y.astype("d"), 0, allowed) for x, y in pairs)
    if not are_close or any(each.dtype != a.dtype for each in results):
        raise AssertionError("the results are no factors of the required form")


@samples("qr", "svd")
def _rectangles(draw: Draw) -> Calls:
    for a in (draw(1, 1), draw(4, 2), draw(2, 4), draw(2, 1, 3, 3), draw(3, 3) * [1, 1, 0]):
        yield Sample((a,), verify=_are_factors)


@samples("eigh")
def _symmetric(draw: Draw) -> Calls:
    for shape in ((1, 1), (3, 3), (2, 4, 4)):
        half = draw(*shape, low=0.25, high=0.5)
        yield (half + half.swapaxes(-1, -2) + 2 * numpy.diag(numpy.arange(shape[-1])),)


@samples("fft")
def _signals(draw: Draw) -> Calls:
    yield from ((draw(*shape), draw(*shape)) for shape in ((1,), (7,), (2, 3, 16)))


_SPARSE_SIZES = ((9, 3), (0, 3), (4, 0), (1100, 256))  # entries, and the dense width


@samples("sparse_matmul")
def _sparse_matmul(draw: Draw) -> Calls:
    for n, width in _SPARSE_SIZES:
        yield draw(n), draw.integers(n, high=4), draw.integers(n, high=5), draw(5, width), 4


@samples("sampled_matmul")
def _sampled_matmul(draw: Draw) -> Calls:
    for n, width in _SPARSE_SIZES:
        yield draw(4, width), draw(5, width), draw.integers(n, high=4), draw.integers(n, high=5)


def _finds_each_element_once(args: tuple[Any, ...], results: Any) -> None:
    (positions,), size = results, args[0].size
    if positions.dtype != numpy.int64 or sorted(positions[positions != -1]) != list(range(size)):
        raise AssertionError(f"a walk over the memory of {size} elements found {positions}")


def _finds_the_first_element(args: tuple[Any, ...], results: Any) -> None:
    if results[0].tolist() != [[0, 0]]:
        raise AssertionError(f"the default offset is at {results[0]}, not at element 0")


@samples("strided_positions")
def _views(draw: Draw) -> Calls:
    yield Sample((draw(2, 3, 2), (30,), (1,), 0), verify=_finds_each_element_once)
    yield Sample((draw(2, 3), (1, 2), (5, 0), None), verify=_finds_the_first_element)
