"""ChainerX's exceptions. Most are also the built-in one that NumPy raises for the same mistake."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from kusari.extend import Array, BackendUnavailable, DeviceMismatch, InvalidType

__all__ = [
    "BackendError",
    "ChainerxError",
    "DeviceError",
    "DimensionError",
    "DtypeError",
    "GradientError",
]

_F = TypeVar("_F", bound=Callable[..., Any])


class ChainerxError(Exception):
    """The base of the others."""


class BackendError(ChainerxError, BackendUnavailable):
    """There is no such backend or device."""


class DeviceError(ChainerxError, DeviceMismatch):
    """Operands live on different devices."""


class DimensionError(ChainerxError, ValueError):
    """A shape, an axis or a size does not fit."""


class DtypeError(ChainerxError, TypeError):
    """A dtype does not fit."""


class GradientError(ChainerxError, RuntimeError):
    """A gradient is missing, does not fit, or would come out wrong."""


class BadValue(ChainerxError, ValueError):
    """An option is none of its choices, or a number is out of range."""


def mismatch(operation: str, expected: str, *arrays: Array) -> DimensionError:
    """The error that says which shapes ``operation`` expected, and which came."""
    shapes = ", ".join(str(array.shape) for array in arrays) or "none"
    return DimensionError(f"{operation}: expected {expected}, got {shapes}")


def expect_choice(operation: str, name: str, value: Any, *choices: str) -> None:
    """Require an option to be one of ``choices``."""
    if value not in choices:
        raise BadValue(f"{operation}: expected {name} to be one of {choices}, got {value!r}")


def checks_shapes(routine: _F) -> _F:
    """Have the core's complaints about shapes and axes leave a routine as ``DimensionError``."""

    @functools.wraps(routine)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return routine(*args, **kwargs)
        except (InvalidType, ValueError) as error:
            if isinstance(error, (ChainerxError, IndexError)):
                raise
            raise DimensionError(str(error)) from None

    return checked  # type: ignore[return-value]
