"""Elementwise functions that networks seldom need. Those with two operands broadcast."""

from kusari.kernels.declaration import primitive
from kusari.types import Array


@primitive(differentiable=False)
def floor(x: Array) -> Array:
    """The largest whole number that is not above ``x``, for floating-point ``x``."""


@primitive()
def fmod(a: Array, b: Array) -> Array:
    """The remainder of ``a / b``, with the sign of ``a``."""


@primitive()
def log2(x: Array) -> Array:
    """The logarithm to base 2."""


@primitive()
def log10(x: Array) -> Array:
    """The logarithm to base 10."""


@primitive()
def tan(x: Array) -> Array:
    """The tangent."""


@primitive()
def arcsin(x: Array) -> Array:
    """The inverse sine."""


@primitive()
def arccos(x: Array) -> Array:
    """The inverse cosine."""


@primitive()
def arctan(x: Array) -> Array:
    """The inverse tangent."""


@primitive()
def arctan2(a: Array, b: Array) -> Array:
    """The angle of the point ``(b, a)``, from -pi to pi."""


@primitive()
def sinh(x: Array) -> Array:
    """The hyperbolic sine."""


@primitive()
def cosh(x: Array) -> Array:
    """The hyperbolic cosine."""


@primitive()
def arctanh(x: Array) -> Array:
    """The inverse hyperbolic tangent."""
