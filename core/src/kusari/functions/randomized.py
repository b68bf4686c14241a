"""Functions that draw random numbers. They do so on the device of their input."""

from __future__ import annotations

from typing import Any

from kusari.autograd.op import Op
from kusari.autograd.variable import as_array, as_variable
from kusari.configuration import config
from kusari.devices.dispatch import kernels_of
from kusari.errors import invalid_type
from kusari.functions.shape import cast
from kusari.kernels import Kernels
from kusari.types import Array

__all__ = ["dropout"]


def _checked_ratio(operation: str, ratio: float) -> float:
    if not 0 <= ratio < 1:
        raise ValueError(f"{operation}: expected a ratio of at least 0 and below 1, got {ratio}")
    return float(ratio)


class Dropout(Op):
    """Draws its mask once: applied again, it drops the same elements."""

    fresh_gradients = True
    keep: Array = None

    def __init__(self, dropout_ratio: float) -> None:
        self.dropout_ratio = _checked_ratio("dropout", dropout_ratio)
        self.scale = 1 / (1 - self.dropout_ratio)

    def run(self, k: Kernels, x: Array) -> Array:
        self.expect_float(x)
        self.dtype = x.dtype
        if self.keep is None:
            y, self.keep = k.dropout(x, self.dropout_ratio)
            return y
        if self.keep.shape != x.shape:
            raise self.invalid("an input of the shape of the mask drawn before", x, self.keep)
        return k.apply_mask(x, self.keep, self.scale)

    def vjp(self, k: Kernels, gy: Array) -> Array:
        return k.apply_mask(gy, self.keep, self.scale)

    @property
    def mask(self) -> Array:
        """What the input was multiplied by."""
        k = kernels_of(self._device)
        return k.mul(k.astype(self.keep, self.dtype), self.scale)


def dropout(x: Any, ratio: float = 0.5, *, mask: Any = None, return_mask: bool = False) -> Any:
    """Zero each element with probability ``ratio``, and divide the others by ``1 - ratio``.

    It returns ``x`` as it is unless ``config.train`` is set.

    Args:
        x: Any floating-point array.
        ratio: At least 0 and below 1.
        mask: An array of the shape of ``x`` to multiply by instead; ``ratio`` is then not used.
        return_mask: Return the result and that array, which is ``None`` outside training.
    """
    if not config.train:
        y, mask = as_variable(x), None
    elif mask is None:
        function = Dropout(ratio)
        y = function(x)
        mask = function.mask if return_mask else None
    elif mask.shape != x.shape or x.dtype.kind != "f":
        raise invalid_type("dropout", "floating-point x and a mask of its shape", x, mask)
    else:
        y = as_variable(x) * cast(as_array(mask), x.dtype)
    return (y, mask) if return_mask else y
