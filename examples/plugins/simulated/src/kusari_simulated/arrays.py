"""The simulated array library: NumPy inside, and as unforgiving as a GPU library outside.

An array never turns into a NumPy array by itself, takes no NumPy operand but a scalar, and does not
mix with an array of the other device. New arrays appear on the thread's current device.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy


class _Current(threading.local):
    index = 0


current = _Current()


class SimArray:
    """An array on the simulated device number ``index``."""

    __slots__ = ("__weakref__", "_base", "_values", "index")
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: numpy.ndarray[Any, Any], index: int) -> None:
        self._values = values
        self.index = index
        self._base: SimArray | None = None

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)

    @property
    def base(self) -> Any:
        """For a view, the array that has its memory: the same object for all views of that."""
        return call(operator.attrgetter("base"), self) if self._base is None else self._base

    def get(self) -> numpy.ndarray[Any, Any]:
        """A copy on the host."""
        return self._values.copy()

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"an array on @sim:{self.index} does not convert to NumPy implicitly")

    def __array_function__(self, function: Any, *_: Any) -> Any:
        raise TypeError(f"numpy.{function.__name__} does not take an array on @sim:{self.index}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("ctypes", "data", "flat"):
            raise AttributeError(f"a simulated array has no attribute {name!r}")
        member = getattr(numpy.ndarray, name)
        if callable(member):
            return lambda *args, **kwargs: call(member, self, *args, **kwargs)
        return call(operator.attrgetter(name), self)

    def __iter__(self) -> Iterator[Any]:
        return (call(operator.getitem, self, i) for i in range(len(self._values)))

    def __repr__(self) -> str:
        return f"sim{self._values!r}"


class _Operands:
    """The arrays that one call has met, all on one device."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.seen: list[SimArray] = []

    def unwrap(self, value: Any) -> Any:
        if isinstance(value, SimArray):
            if self.seen and self.seen[0].index != value.index:
                devices = f"@sim:{self.seen[0].index} and @sim:{value.index}"
                raise ValueError(f"{self.name}: got arrays on {devices}")
            self.seen.append(value)
            return value._values
        if isinstance(value, numpy.ndarray):
            raise TypeError(f"{self.name}: got a NumPy array; send it to the device first")
        if type(value) in (tuple, list):
            return type(value)([self.unwrap(each) for each in value])
        return value

    def wrap(self, value: Any) -> Any:
        if isinstance(value, (numpy.ndarray, numpy.generic)):
            for operand in self.seen:
                if operand._values is value:
                    return operand
            array = SimArray(numpy.asarray(value), (self.seen[0] if self.seen else current).index)
            if isinstance(base := value.base, numpy.ndarray):
                roots = (each if each._base is None else each._base for each in self.seen)
                known = next((each for each in roots if each._values is base), None)
                array._base = SimArray(base, array.index) if known is None else known
            return array
        if isinstance(value, (tuple, list)):
            return (list if isinstance(value, list) else tuple)(map(self.wrap, value))
        return value


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a NumPy function on simulated arrays."""
    operands = _Operands(getattr(function, "__name__", "attribute"))
    keywords = {name: operands.unwrap(value) for name, value in kwargs.items()}
    return operands.wrap(function(*operands.unwrap(args), **keywords))


def require_device(index: int, values: Any) -> None:
    """Refuse any array, however nested, that is not on that device."""
    operands = _Operands("kernel")
    operands.unwrap(values)
    if operands.seen and operands.seen[0].index != index:
        raise ValueError(f"kernel of @sim:{index}: got an array on @sim:{operands.seen[0].index}")


def _special_method(name: str, arithmetic: bool) -> Callable[..., Any]:
    function = getattr(numpy.ndarray, name)
    known = (SimArray, numpy.ndarray, numpy.generic, int, float, complex)

    def method(*args: Any) -> Any:
        if arithmetic and not isinstance(args[1], known):
            return NotImplemented  # a Variable, for one, takes it from here
        return call(function, *args)

    return method


def _add_special_methods() -> None:
    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    binary += ["and", "or", "xor", "lshift", "rshift"]
    arithmetic = [prefix + name for name in binary for prefix in ("", "r", "i")]
    arithmetic += ["eq", "ne", "lt", "le", "gt", "ge"]
    others = ["neg", "pos", "abs", "invert", "bool", "int", "float", "len", "getitem", "setitem"]
    for name in arithmetic + others:
        setattr(SimArray, f"__{name}__", _special_method(f"__{name}__", name in arithmetic))


_add_special_methods()


class Namespace:
    """One of NumPy's modules or functions, made to take and return simulated arrays."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self._original, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._original, name)
        if isinstance(member, ModuleType) or (callable(member) and not isinstance(member, type)):
            member = Namespace(member)
        return vars(self).setdefault(name, member)


def _accepting_host_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(values: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(values, numpy.ndarray):
            values = SimArray(values.copy(), current.index)
        return call(function, values, *args, **kwargs)

    return convert


xp: Any = Namespace(numpy)
xp.__name__ = "kusari_simulated.xp"
xp.ndarray = SimArray
xp.array = _accepting_host_arrays(numpy.array)
xp.asarray = _accepting_host_arrays(numpy.asarray)
