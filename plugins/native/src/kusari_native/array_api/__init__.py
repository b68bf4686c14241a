"""A device over any library that follows the array API standard.

The reference kernels are written for NumPy. So the library's arrays get a wrapper, and its
namespace a facade, that have NumPy's dtypes, promotion, indexing, views and writes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy

from kusari.extend import Array, Device, KernelTable, array_kernels, is_half, leaves_of, mapped
from kusari_native.array_api.arrays import Wrapped
from kusari_native.array_api.namespace import EXTENSIONS, Namespace
from kusari_native.precision import narrow, widen

__all__ = ["ArrayApiDevice"]


class ArrayApiDevice(Device):
    """A subclass sets ``name`` and implements :meth:`load`.

    Attributes:
        table: Its own kernels. The reference kernels serve in the place of those that it lacks.
        refused: The names of dtypes that the library has and is not to be given.
    """

    refused: Collection[str] = ()

    def __init__(self) -> None:
        self._xp = Namespace(self)
        self.array_type = self._xp.ndarray
        self.table = KernelTable(self.name.lstrip("@"), bfloat16=True)

    def load(self) -> Any:
        """Import the library and return its namespace. The first use of the device calls this."""
        raise NotImplementedError

    def to_numpy(self, value: Any) -> Array:
        """Read one of the library's arrays. One that is not in host memory needs an override."""
        value = self._xp.library.asarray(value, copy=True)  # neither read-only nor a scalar
        if not hasattr(value, "__dlpack__"):
            raise NotImplementedError(f"the arrays of {self} have no DLPack; override to_numpy")
        return numpy.from_dlpack(value)

    def lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a kernel of a function on the library's arrays, which must not write into them.

        It gets 16-bit floats as float32, and its float32 results are then rounded back.
        """

        @functools.wraps(function)
        def kernel(*args: Any) -> Any:
            dtypes = [each.dtype for each in leaves_of(args) if isinstance(each, Wrapped)]
            half = next(filter(is_half, dtypes), None)

            def wrap(value: Any) -> Array:
                y = self._xp.wrap(value)
                return narrow(y, half) if half is not None and y.dtype == "float32" else y

            values = mapped(lambda x: widen(x).value if isinstance(x, Wrapped) else x, args)
            return mapped(wrap, function(*values))

        return kernel

    @property
    def xp(self) -> Namespace:
        """The part of NumPy's namespace that the reference kernels use."""
        return self._xp

    def from_host(self, array: Array) -> Array:
        return self._xp.asarray(array)

    def to_host(self, array: Array) -> Array:
        return array.get()

    def kernel_table(self) -> KernelTable:
        library = self._xp.library  # loading may add kernels
        self.table.parent = inherited = array_kernels(self._xp)
        for extension, names in EXTENSIONS.items():
            for name in names:
                if not hasattr(getattr(library, extension, None), name):
                    inherited.kernels.pop(name, None)  # so it runs on the host
        return self.table
