"""What losses and recurrent functions share: checks, labels, and sums that float16 survives."""

from __future__ import annotations

from typing import Any

from kusari.autograd.variable import Variable, as_array, as_variable
from kusari.devices.dispatch import kernels_of
from kusari.errors import invalid_type
from kusari.functions import reduction
from kusari.functions.elementwise import sqrt, where
from kusari.functions.shape import cast
from kusari.kernels import Kernels
from kusari.kernels.compose import accumulator_dtype
from kusari.types import Array

#: Stands for the logarithm of 0 where an infinity would turn differences and gradients into NaN.
LOG_ZERO = -1e30


def expect_choice(operation: str, name: str, value: Any, *choices: str) -> None:
    """Require an option to be one of ``choices``."""
    if value not in choices:
        raise ValueError(f"{operation}: expected {name} to be one of {choices}, got {value!r}")


def expect_floats(operation: str, *xs: Any) -> None:
    """Require one floating-point dtype."""
    if any(x.dtype.kind != "f" or x.dtype != xs[0].dtype for x in xs):
        raise invalid_type(operation, "inputs of one floating-point dtype", *xs)


def expect_alike(operation: str, *xs: Any, ndim: int | None = None) -> None:
    """Require one floating-point dtype and one shape, which has ``ndim`` axes if that is given."""
    expect_floats(operation, *xs)
    if any(x.shape != xs[0].shape for x in xs):
        raise invalid_type(operation, "inputs of one shape", *xs)
    if ndim is not None and xs[0].ndim != ndim:
        raise invalid_type(operation, f"inputs of {ndim} axes", *xs)


def checked_labels(operation: str, t: Any, classes: int, ignore: int | None = None) -> Array:
    """The array of ``t``, whose integers are below ``classes`` and not negative, or ``ignore``."""
    if t.dtype.kind not in "iu":
        raise invalid_type(operation, "integer labels", t)
    kernels_for(t).check_indices(as_array(t), 0, classes, ignore, f"{operation}: the label")
    return as_array(t)


def widened(x: Any) -> Variable:
    """``x`` in at least float32."""
    return cast(x, accumulator_dtype(x.dtype))


def reduced(losses: Variable, reduce: str, dtype: Any) -> Variable:
    """The 'sum' or the 'mean' of ``losses``, or for 'no' all of them, in ``dtype``."""
    if reduce != "no":
        losses = reduction.sum(losses) if reduce == "sum" else reduction.mean(losses)
    return cast(losses, dtype)


def kernels_for(x: Any) -> Kernels:
    """The kernels of an array's or a Variable's device, for work that needs no gradient."""
    return kernels_of(as_variable(x).device)


def length_of(x: Variable, axis: int) -> Variable:
    """The Euclidean norm along ``axis``, with the gradient 0 where it is 0."""
    square = reduction.sum(x * x, axis)
    zero = kernels_for(square).equal(square.array, 0)
    return where(zero, 0.0, sqrt(where(zero, 1.0, square)))
