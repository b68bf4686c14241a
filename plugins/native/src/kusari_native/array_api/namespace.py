"""NumPy's functions over a standard namespace. NumPy, not the library, chooses every dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy

from kusari.extend import Array, BackendUnavailable, dtype_of, is_half
from kusari_native.array_api import indexing
from kusari_native.array_api.arrays import Wrapped

DType = numpy.dtype[Any]

_DTYPES = """
    float32 int64 bool float64 int32 int16 int8 uint8 uint16 uint32 uint64 complex64 complex128
    float16 bfloat16
"""
#: The standard's names. Those that begin with 'arc' in NumPy begin with 'a'.
_RENAMED = {
    "absolute": "abs",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_REDUCTIONS = ("sum", "max", "min", "argmax", "argmin", "any", "all")
_LINALG = ("det", "slogdet", "solve", "inv", "cholesky", "eigh", "qr", "svd")
_REFUSED = {"inv": "singular", "solve": "singular", "cholesky": "not positive definite"}
#: The kernels that need each of the standard's optional parts.
EXTENSIONS = {"linalg": _LINALG, "fft": ("fft",)}


class Namespace:
    """The ``xp`` of one device."""

    def __init__(self, device: Any) -> None:
        self.device, self.__name__ = device, f"{device.name}.xp"
        self.ndarray: type[Wrapped] = type("ndarray", (Wrapped,), {"xp": self})
        self.linalg = SimpleNamespace(**{name: self._from("linalg", name) for name in _LINALG})
        self.fft = SimpleNamespace(fft=self._from("fft", "fft"))
        self.add.at = lambda x, index, y: indexing.put(x, index, self.asarray(y, x.dtype), add=True)

    @functools.cached_property
    def library(self) -> Any:
        """The standard namespace."""
        try:
            return self.device.load()
        except Exception as error:
            raise BackendUnavailable(f"{self.device} did not load: {error!r}") from error

    @functools.cached_property
    def _dtypes(self) -> dict[DType, Any]:
        lib, names = self.library, (n for n in _DTYPES.split() if n not in self.device.refused)
        return {dtype_of(name): getattr(lib, name) for name in names if hasattr(lib, name)}

    def own_dtype(self, dtype: DType) -> Any:
        """The library's object for a dtype."""
        if (own := self._dtypes.get(dtype)) is None:
            raise TypeError(f"the library of {self.device} has no {dtype}")
        return own

    def wrap(self, value: Any, dtype: DType | None = None) -> Wrapped:
        """Take in one of the library's arrays, which must have ``dtype`` if that is given."""
        if dtype is None:
            dtype = next(each for each, own in self._dtypes.items() if own == value.dtype)
        elif value.dtype != self.own_dtype(dtype):
            raise TypeError(f"the library of {self.device} made {value.dtype} of {dtype}")
        return self.ndarray(value, dtype)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        if isinstance(values, self.ndarray):
            return values if dtype is None else values.astype(dtype, copy=False)
        host = numpy.array(values, dtype, order="C")  # a copy, which the library may keep
        dtype = host.dtype.newbyteorder("=")
        self.own_dtype(dtype)
        if not is_half(dtype):
            return self.wrap(self.library.asarray(host.astype(dtype, copy=False)), dtype)
        wide = host.astype(numpy.float32)  # since few libraries read NumPy's bfloat16
        y = self.asarray(wide).astype(dtype)
        if numpy.isnan(wide).any():  # whose sign a cast may lose
            signs = self.asarray(numpy.copysign(1, wide)).astype(dtype)
            y = self.wrap(self.library.copysign(y.value, signs.value), dtype)
        return y

    def array(self, values: Any, dtype: Any = None) -> Array:
        return self.asarray(values, dtype).copy()

    def full(self, shape: Any, value: Any, dtype: Any = None) -> Array:
        return self.broadcast_to(self.asarray(value, dtype), shape).copy()

    def zeros(self, shape: Any, dtype: Any = float) -> Array:
        return self.full(shape, 0, dtype)

    def ones(self, shape: Any, dtype: Any = float) -> Array:
        return self.full(shape, 1, dtype)

    empty = zeros

    def zeros_like(self, x: Array) -> Array:
        return self.zeros(x.shape, x.dtype)

    def ones_like(self, x: Array) -> Array:
        return self.ones(x.shape, x.dtype)

    def arange(self, *bounds: Any, dtype: Any = None) -> Array:
        if len(bounds) > 1 or type(bounds[0]) is not int or bounds[0] < 0:
            return self.asarray(numpy.arange(*bounds, dtype=dtype))
        counted = self.library.arange(*bounds, dtype=self.library.int64)
        return self.asarray(self.wrap(counted, dtype_of("int64")), dtype)

    def broadcast_to(self, x: Array, shape: Any) -> Array:
        layout, spread = numpy.broadcast_to(x.layout, shape), self.library.broadcast_to
        return x.view_by(layout, lambda value: spread(value, layout.shape), None)

    def concatenate(self, xs: Sequence[Array], axis: int = 0) -> Array:
        dtype = numpy.result_type(*{x.dtype for x in xs})
        return self.wrap(self.library.concat([self._operand(x, dtype) for x in xs], axis=axis))

    def where(self, condition: Array, a: Any, b: Any) -> Array:
        dtype = numpy.result_type(getattr(a, "dtype", a), getattr(b, "dtype", b))
        operands = self._operand(condition, bool), self._operand(a, dtype), self._operand(b, dtype)
        return self.wrap(self.library.where(*operands), dtype)

    def argsort(self, x: Array, axis: int = -1, kind: str = "stable") -> Array:
        order = self.library.argsort(self._operand(x, _numeric(x.dtype)), axis=axis, stable=True)
        return self.wrap(order).astype(numpy.int64)

    def cumsum(self, x: Array, axis: int) -> Array:
        return self.wrap(self.library.cumulative_sum(self._operand(x, _total(x.dtype)), axis=axis))

    def cumprod(self, x: Array, axis: int) -> Array:
        return self.wrap(self.library.cumulative_prod(self._operand(x, _total(x.dtype)), axis=axis))

    def __getattr__(self, name: str) -> Any:
        """The reductions, and NumPy's ufuncs and scalar types."""
        member = None if name.startswith("_") else getattr(numpy, name, None)
        if name in _REDUCTIONS:
            member = functools.partial(self._reduce, name)
        elif isinstance(member, numpy.ufunc):
            member = functools.partial(self._apply, member)
        elif not (isinstance(member, type) and issubclass(member, numpy.generic)):
            raise AttributeError(f"{self.__name__} has no {name!r}; use kusari.functions")
        return vars(self).setdefault(name, member)

    def _operand(self, x: Any, dtype: Any) -> Any:
        if isinstance(x, numpy.ndarray):
            raise TypeError(f"got a NumPy array; send it to {self.device} first")
        return self.asarray(x, dtype).value

    def _apply(self, ufunc: numpy.ufunc, *operands: Any) -> Array:
        name, lib = ufunc.__name__, self.library
        kinds = [
            getattr(x, "dtype", dtype_of(bool) if type(x) is bool else type(x)) for x in operands
        ]
        *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
        if name in _COMPARISONS and dtypes[0].kind in "iu" and any(kind is int for kind in kinds):
            dtypes = [numpy.promote_types(dtypes[0], numpy.int64)] * 2  # it may not fit
        if name == "matmul" and result.kind == "b":
            dtypes = [dtype_of("int64")] * 2  # so that no count wraps to 0
        if not name.startswith(("bitwise", "invert", "logical")):
            dtypes = [_numeric(each) for each in dtypes]
        values = [self._operand(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
        if name == "power" and result.kind == "i" and lib.any(values[1] < 0):
            raise ValueError("pow: integers have no negative integer powers")
        by_zero = None
        if name in ("floor_divide", "remainder", "fmod") and result.kind in "iu":
            by_zero = values[1] == 0  # for which NumPy gives 0
            values[1] = lib.where(by_zero, lib.ones_like(values[1]), values[1])
        if name == "fmod" and result.kind in "iu":  # which the standard lacks
            (a, b), rest = values, lib.remainder(*values)
            y = lib.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
        elif name == "fmod":
            size = lib.remainder(*map(lib.abs, values))
            y = lib.where(values[0] < 0, -size, size)
        else:
            y = getattr(lib, _RENAMED.get(name, name.replace("arc", "a")))(*values)
        y = y if by_zero is None else lib.where(by_zero, lib.zeros_like(y), y)
        return self.wrap(y).astype(result, copy=False)

    def _reduce(
        self, name: str, x: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Array:
        if name == "sum":
            dtype = result = _total(x.dtype) if dtype is None else dtype_of(dtype)
        else:
            dtype = x.dtype
            result = {"max": dtype, "min": dtype, "any": bool, "all": bool}.get(name, numpy.int64)
        if axis == ():  # which some libraries take for all axes
            return x.astype(result)
        y = getattr(self.library, name)(
            self._operand(x, _numeric(dtype)), axis=axis, keepdims=keepdims
        )
        return self.wrap(y).astype(result, copy=False)

    def _from(self, extension: str, name: str) -> Callable[..., Any]:
        def function(*operands: Array, **options: Any) -> Any:
            own = getattr(getattr(self.library, extension), name)
            lib, values = self.library, [x.value for x in operands]
            if name in ("cholesky", "eigh"):  # NumPy reads only the lower triangle
                values = [lib.tril(a) + lib.matrix_transpose(lib.tril(a, k=-1)) for a in values]
            try:
                y = own(*values, **options)
            except Exception as error:
                if "LinAlgError" not in type(error).__name__:
                    raise
                raise numpy.linalg.LinAlgError(str(error)) from error
            failed = name in _REFUSED and not lib.all(lib.isfinite(y))  # some never raise
            if failed and all(lib.all(lib.isfinite(each)) for each in values):
                raise numpy.linalg.LinAlgError(f"{name}: the matrix is {_REFUSED[name]}")
            return tuple(map(self.wrap, y)) if isinstance(y, tuple) else self.wrap(y)

        return function


def _numeric(dtype: DType) -> DType:
    """The standard neither orders booleans nor computes with them."""
    return dtype_of("int8") if dtype.kind == "b" else dtype


def _total(dtype: DType) -> DType:
    """The dtype of NumPy's sums."""
    return (
        dtype_of("int64")
        if dtype.kind in "bi"
        else dtype_of("uint64")
        if dtype.kind == "u"
        else dtype
    )
