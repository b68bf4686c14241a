"""Checks for functions that take their options as ``**kwargs``."""

from __future__ import annotations

import sys
from typing import Any


def check_unexpected_kwargs(kwargs: dict[str, Any], **unexpected: str) -> None:
    """Raise ``ValueError(message)`` if ``kwargs`` has a name given here as ``name=message``."""
    for name in unexpected:
        if name in kwargs:
            raise ValueError(unexpected[name])


def _refuse_leftovers(kwargs: dict[str, Any]) -> None:
    if kwargs:
        caller, names = sys._getframe(2).f_code.co_name, ", ".join(map(repr, sorted(kwargs)))
        raise TypeError(f"{caller}() got unexpected keyword argument(s) {names}")


def assert_kwargs_empty(kwargs: dict[str, Any]) -> None:
    """Raise a ``TypeError`` that names the calling function and whatever is in ``kwargs``."""
    _refuse_leftovers(kwargs)


def parse_kwargs(
    kwargs: dict[str, Any], *name_and_values: tuple[str, Any], **unexpected: str
) -> tuple[Any, ...]:
    """Take the value for each ``(name, default)`` out of ``kwargs``, and refuse any that remain."""
    check_unexpected_kwargs(kwargs, **unexpected)
    values = tuple(kwargs.pop(*option) for option in name_and_values)
    _refuse_leftovers(kwargs)
    return values
