"""How a kernel states its sample calls and its reference."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy

from kusari.errors import InvalidType
from kusari.kernels import DECLARATIONS, Kernels
from kusari.kernels.declaration import Kernel
from kusari.kernels.dispatch import kernels_of
from kusari.runtime.containers import mapped
from kusari.runtime.dtypes import dtype_of, is_float
from kusari.runtime.registry import host_device
from kusari.runtime.types import Array


class Wide(numpy.ndarray[Any, Any]):
    """``array.view(Wide)`` marks an argument that is float32 when a 16-bit dtype is under test."""


#: Stands for the dtype under test in a sample's arguments.
DTYPE = object()


@dataclass(frozen=True)
class Sample:
    """One call. Its float64 arrays are cast to each dtype under test; others are left alone.

    A bare tuple of arguments is a sample too.

    Attributes:
        args: The kernel's arguments, without a trailing cache.
        forward: For a kernel that takes a cache, the name and arguments of the call that makes it.
        verify: For a random kernel, asserts on its arguments and results in place of a reference.
        varies: Whether a second call must give other results, unless the device's generator is
            first put back or seeded alike.
    """

    args: tuple[Any, ...]
    forward: tuple[str, tuple[Any, ...]] | None = None
    verify: Callable[[tuple[Any, ...], Any], None] | None = None
    varies: bool = False


def _rounded(values: Any) -> Any:
    if not (isinstance(values, numpy.ndarray) and is_float(values.dtype)):
        return values
    return values.astype(dtype_of("bfloat16")).astype("e").astype("d")


class Draw:
    """Seeded values for samples. Each 16-bit dtype holds them exactly, so all see the same ones."""

    def __init__(self) -> None:
        self.rng = numpy.random.default_rng(0)

    def __call__(self, *shape: int, low: float = -2, high: float = 2) -> Array:
        """Uniform float64 values."""
        return _rounded(numpy.asarray(self.rng.uniform(low, high, shape)))

    def integers(self, *shape: int, low: int = 0, high: int, dtype: Any = numpy.int32) -> Array:
        """Uniform integers from ``low`` to ``high - 1``."""
        return numpy.asarray(self.rng.integers(low, high, shape), dtype)

    def mask(self, *shape: int) -> Array:
        """Fair booleans."""
        return numpy.asarray(self.rng.random(shape) < 0.5)


SampleSource = Callable[[Draw], Iterable[Sample | tuple[Any, ...]]]
_S = TypeVar("_S", bound=SampleSource)

SAMPLES: dict[str, list[SampleSource]] = {}
#: Plain NumPy for each primitive. Fused kernels are checked against their compositions over these.
REFERENCES: dict[str, Kernel] = {}


def samples(*names: str) -> Callable[[_S], _S]:
    """Register a generator of sample calls for the kernels of these names."""

    def register(source: _S) -> _S:
        for name in names:
            SAMPLES.setdefault(name, []).append(source)
        return source

    return register


class ReferenceKernels(Kernels):
    """The kernels, computed without any plugin."""

    def __getattr__(self, name: str) -> Kernel:
        composition = DECLARATIONS[name].composition
        if composition is not None:
            return functools.partial(composition, self)

        def call(*args: Any) -> Any:
            plain = REFERENCES.get(name) or DECLARATIONS[name].on_host
            result = (plain or getattr(kernels_of(host_device()), name))(*args)
            return numpy.asarray(result) if isinstance(result, numpy.generic) else result

        return call


reference = ReferenceKernels()


def samples_of(name: str) -> list[Sample]:
    """The suite's calls of a kernel, or those that its declaration carries."""
    calls = [each for source in SAMPLES.get(name, ()) for each in source(Draw())]
    if (own := DECLARATIONS[name].samples) is not None:
        given = [mapped(_rounded, tuple(args)) for args in (own(Draw()) if callable(own) else own)]
        guessed = hasattr(own, "are_guesses")
        declared, on_host = DECLARATIONS[name], kernels_of(host_device()).tables
        if declared.composition or declared.on_host or any(name in t.kernels for t in on_host):
            calls += [args for args in given if not guessed or _is_legal(name, args)]
        if declared.draws:  # only its arguments can be compared
            calls = [Sample(args, verify=lambda *_: None) for args in calls if type(args) is tuple]
    return [each if isinstance(each, Sample) else Sample(each) for each in calls]


def _is_legal(name: str, args: tuple[Any, ...]) -> bool:
    try:
        getattr(reference, name)(*mapped(copy.copy, args))
    except (ArithmeticError, AttributeError, InvalidType, LookupError, TypeError, ValueError):
        return False
    return True
