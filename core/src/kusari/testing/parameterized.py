"""Running one test class with many values of its attributes."""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy

from kusari.testing.family import as_suffix, multiply

Params = dict[str, Any]
_LONGEST_SUFFIX = 120


def _show(value: Any) -> str:
    """A short text that is the same in every process, as pytest-xdist needs."""
    if isinstance(value, (tuple, list)):
        return "+".join(map(_show, value[:8])) or "empty"
    if value is None or isinstance(value, (str, int, numpy.dtype)):
        return str(value)
    if isinstance(value, float):
        return f"{value:g}"
    return getattr(value, "__name__", type(value).__name__)


def parameterize(*params: Mapping[str, Any]) -> Callable[[type], type]:
    """A class decorator: run the tests once for each dict, whose items become attributes.

    Stacked decorators give every combination.
    """
    variants = []
    for number, param in enumerate(params):
        if not isinstance(param, Mapping):
            raise TypeError(f"parameterize: expected dicts, got {type(param).__name__}")
        shown = ",".join([f"{name}={_show(value)}" for name, value in param.items()])
        attributes = {
            name: staticmethod(value) if isinstance(value, types.FunctionType) else value
            for name, value in param.items()
        }
        variants.append((as_suffix(f"{number}_{shown}"[:_LONGEST_SUFFIX]), attributes))
    return lambda cls: multiply(cls, lambda _: variants)


def from_pytest_parameterize(names: str | Sequence[str], values: Iterable[Any]) -> list[Params]:
    """Turn the arguments of ``pytest.mark.parametrize`` into dicts for :func:`parameterize`."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
        if len(names) == 1:
            values = [(value,) for value in values]
    return [dict(zip(names, row, strict=True)) for row in values]


def parameterize_pytest(
    names: str | Sequence[str], values: Iterable[Any]
) -> Callable[[type], type]:
    """:func:`parameterize` with the arguments of ``pytest.mark.parametrize``."""
    return parameterize(*from_pytest_parameterize(names, values))


def product(parameter: Mapping[str, Iterable[Any]] | Sequence[Iterable[Params]]) -> list[Params]:
    """One dict for each way to pick a value for every key.

    A key such as ``'a,b'`` takes pairs. A list of lists of dicts goes to :func:`product_dict`.
    """
    if not isinstance(parameter, Mapping):
        return product_dict(*parameter)
    axes = (from_pytest_parameterize(names, parameter[names]) for names in sorted(parameter))
    return product_dict(*axes)


def product_dict(*parameters: Iterable[Mapping[str, Any]]) -> list[Params]:
    """One merged dict for each way to pick a dict from every list."""
    return [
        {name: value for part in parts for name, value in part.items()}
        for parts in itertools.product(*parameters)
    ]
