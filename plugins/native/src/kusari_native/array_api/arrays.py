"""NumPy's array, with its views and its writes, over values that are never written into."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy

from kusari.extend import Shape, dtype_of, is_half
from kusari_native.array_api import indexing

if TYPE_CHECKING:
    from kusari_native.array_api.namespace import Namespace


class Step(NamedTuple):
    """How a view follows from an array's values, and how new values of the view change those."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]


class Wrapped:
    """An array of a library. A write gives it a new value, so an immutable library serves too.

    Attributes:
        base: For a view, the array that holds the values.
    """

    xp: ClassVar[Namespace]
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any, dtype: numpy.dtype[Any]) -> None:
        self._shape: Shape = tuple(value.shape)
        self.dtype, self.ndim, self.size = dtype, len(self.shape), math.prod(self.shape)
        self.base: Wrapped | None = None
        self._value, self._version = value, 0
        self._steps: tuple[Step, ...] = ()
        self._layout: Any = None

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def value(self) -> Any:
        """The library's array. Others may share it, so do not write into it."""
        if self.base is not None and self._version != self.base._version:
            self._value, self._version = self._stages()[-1], self.base._version
        return self._value

    def _root(self) -> Wrapped:
        return self if self.base is None else self.base

    def _stages(self) -> list[Any]:
        stages = [self._root()._value]
        for step in self._steps:
            stages.append(step.read(stages[-1]))
        return stages

    def store(self, value: Any) -> None:
        """Take a library's array of this shape and dtype as the value, here and in all views."""
        if not self.layout.flags.writeable:
            raise ValueError("assignment destination is read-only")
        for step, stage in zip(self._steps[::-1], self._stages()[-2::-1], strict=True):
            value = step.write(stage, value)
        root = self._root()
        root._value, root._version = value, root._version + 1

    @property
    def layout(self) -> Any:
        """Unfilled host bytes in its shape, on which NumPy decides what is a view of what."""
        if self._layout is None:
            self._layout = numpy.empty(self.shape, bool)
        return self._layout

    def view_by(self, layout: Any, read: Callable[..., Any], write: Callable[..., Any]) -> Wrapped:
        """What a :class:`Step` leads to: a view, if ``layout`` is one of this array's."""
        result, root = type(self)(read(self.value), self.dtype), self._root()
        if layout.base is root.layout:
            result.base, result._version, result._layout = root, root._version, layout
            result._steps = (*self._steps, Step(read, write))
        return result

    def reshape(self, *shape: Any) -> Wrapped:
        layout, old, reshape = self.layout.reshape(*shape), self.shape, self.xp.library.reshape
        return self.view_by(
            layout, lambda x: reshape(x, layout.shape), lambda _, y: reshape(y, old)
        )

    def transpose(self, *axes: Any) -> Wrapped:
        layout, permute = self.layout.transpose(*axes), self.xp.library.permute_dims
        order = tuple(int(a) % self.ndim for a in numpy.ravel(axes or range(self.ndim)[::-1]))
        back = tuple(map(order.index, range(self.ndim)))
        return self.view_by(layout, lambda x: permute(x, order), lambda _, y: permute(y, back))

    def __getitem__(self, index: Any) -> Wrapped:
        return indexing.get(self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        indexing.put(self, index, self.xp.asarray(values, self.dtype), add=False)

    def astype(self, dtype: Any, copy: bool = True) -> Wrapped:
        if (dtype := dtype_of(dtype)) == self.dtype:
            return self.copy() if copy else self
        return self.xp.wrap(self.xp.library.astype(self.value, self.xp.own_dtype(dtype)), dtype)

    def copy(self) -> Wrapped:
        return type(self)(self.value, self.dtype)

    def get(self) -> Any:
        """A copy on the host."""
        wide = self.astype(numpy.float32) if is_half(self.dtype) else self
        return self.xp.device.to_numpy(wide.value).astype(self.dtype, order="C")

    def item(self) -> Any:
        return self.get().item()

    T = property(transpose)
    strides = property(lambda self: tuple(n * self.dtype.itemsize for n in self.layout.strides))
    real = property(lambda self: self._part("real") if self.dtype.kind == "c" else self)
    imag = property(lambda self: self._part("imag"))

    def _part(self, name: str) -> Wrapped:
        """It is no view, so a write is refused."""
        part = self.xp.wrap(getattr(self.xp.library, name)(self.value))
        part.layout.flags.writeable = False
        return part

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator[Wrapped]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self.get())

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec) if spec else repr(self)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"an array on {self.xp.device} does not convert to NumPy implicitly")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.xp.device.send_array, (self.get(),)

    def __repr__(self) -> str:
        return f"{self.xp.device} {self.get()!r}"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.xp, name)(self, *args, **kwargs)


def _operator(name: str, form: str) -> Callable[..., Any]:
    def method(self: Wrapped, other: Any) -> Any:
        if isinstance(other, (list, tuple, range)):
            other = self.xp.asarray(other)
        if not isinstance(other, (Wrapped, numpy.ndarray, numpy.generic, int, float, complex)):
            return NotImplemented  # a Variable, for one, takes it from here
        y = getattr(self.xp, name)(*((other, self) if form == "r" else (self, other)))
        if form != "i":
            return y
        if y.dtype.kind != self.dtype.kind and self.dtype.kind in "biu":
            raise TypeError(f"{name}: cannot store {y.dtype} values in a {self.dtype} array")
        self[...] = y
        return self

    return method


_ARITHMETIC = """
    add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power
    matmul:matmul and:bitwise_and or:bitwise_or xor:bitwise_xor
"""
_COMPARISONS = "eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal"
for _pairs, _forms in ((_ARITHMETIC, ("", "r", "i")), (_COMPARISONS, ("",))):
    for _short, _name in (pair.split(":") for pair in _pairs.split()):
        for _form in _forms:
            setattr(Wrapped, f"__{_form}{_short}__", _operator(_name, _form))
for _short, _name in {"__neg__": "negative", "__abs__": "abs", "__invert__": "invert"}.items():
    setattr(Wrapped, _short, _method(_name))
for _name in ("sum", "max", "min", "argmax", "argmin", "any", "all"):
    setattr(Wrapped, _name, _method(_name))
