"""Safetensors files, for exchange with other frameworks."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

import numpy

from kusari.devices.device import HostArray
from kusari.serializers.atomic import writing
from kusari.serializers.loading import NameFilters, SourceDeserializer
from kusari.serializers.npz import arrays_of
from kusari.serializers.source import (
    MAX_BYTES,
    SAFETENSORS,
    Entry,
    blaming,
    kind_of,
    name_of,
    require_serializable,
    unreadable,
)
from kusari.utils.optional import require

#: The format has only numbers. Text and ``None`` go into its metadata, as JSON under this key.
_OTHER_VALUES = "kusari.values"
_DTYPES = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _library(module: str = "safetensors") -> Any:
    return require(module, "safetensors", "the safetensors format")


class Tensors:
    """An open safetensors file, as a source. The library has checked its sizes."""

    def __init__(self, path: str, handle: Any) -> None:
        self.name, self._path, self._handle = name_of(path), path, handle
        self._errors = (_library().SafetensorError, RecursionError, TypeError, ValueError)
        with blaming(self, _OTHER_VALUES, self._errors):
            self._others = dict(json.loads((handle.metadata() or {}).get(_OTHER_VALUES, "{}")))
            if not all(isinstance(each, str | None) for each in self._others.values()):
                raise ValueError("it holds other values than text and null")
        self._keys = {*handle.keys(), *map(str, self._others)}

    def keys(self) -> Set[str]:
        """The names of the tensors and of the other values."""
        return self._keys

    def nbytes(self) -> int:
        """The size of the file, in which nothing is compressed."""
        return os.path.getsize(self._path)

    def entry(self, key: str) -> Entry:
        """A tensor's header."""
        if key in self._others:
            return Entry() if self._others[key] is None else Entry.of((), self.read(key).dtype)
        with blaming(self, key, self._errors):
            header = self._handle.get_slice(key)
            shape, code = tuple(header.get_shape()), header.get_dtype()
        if code in _DTYPES:
            return Entry.of(shape, numpy.dtype(_DTYPES[code]))
        if code == "BF16":
            return Entry(shape, "bfloat16", 2 * math.prod(shape))
        return Entry(shape, code, math.prod(shape) * int(code[1]) // 8)  # F8_E4M3 and the like

    def read(self, key: str) -> HostArray:
        """A tensor. NumPy has no bfloat16, so that is widened to float32, which is exact."""
        if key in self._others:
            return numpy.array(self._others[key])
        shape, dtype, _ = self.entry(key)
        with blaming(self, key, self._errors):
            if dtype == "bfloat16":
                halves = numpy.frombuffer(self._raw[key]["data"], "<u2")
                return (halves.astype(numpy.uint32) << 16).view(numpy.float32).reshape(shape or ())
            if dtype not in _DTYPES.values():
                raise ValueError(f"NumPy has no dtype for {dtype}")
            return numpy.require(self._handle.get_tensor(key), requirements="W")

    @functools.cached_property
    def _raw(self) -> dict[str, Any]:
        return dict(_library().deserialize(Path(self._path).read_bytes()))


@contextlib.contextmanager
def open_safetensors(file: Any) -> Iterator[Tensors]:
    """Open a path."""
    library, path = _library(), os.fsdecode(file)
    with open(path, "rb") as stream:
        kind = kind_of(stream)
    try:
        handle = library.safe_open(path, "numpy")
    except (library.SafetensorError, OSError) as error:
        raise unreadable(name_of(path), SAFETENSORS, kind, error) from error
    with handle:
        yield Tensors(path, handle)


def save_safetensors(file: Any, obj: Any) -> None:
    """Save ``obj``, or a dictionary of arrays, as :func:`save_npz` does, but as safetensors."""
    library = _library("safetensors.numpy")
    tensors, others = {}, {}
    for key, array in arrays_of("save_safetensors", obj).items():
        if array.dtype.name in _DTYPES.values() and key != "__metadata__":
            tensors[key] = numpy.asarray(array, array.dtype.newbyteorder("="), order="C")
        elif array.dtype.kind in "OU" and not array.ndim:
            others[key] = array.item()
        else:
            raise TypeError(
                f"save_safetensors: the format cannot hold {key!r}, which is {array.dtype} "
                f"{array.shape}; use save_npz"
            )
    image = library.save(tensors, {_OTHER_VALUES: json.dumps(others)} if others else None)
    with writing(file) as stream:
        stream.write(image)


def load_safetensors(
    file: Any,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: NameFilters = None,
    *,
    max_bytes: int = MAX_BYTES,
) -> None:
    """Load ``obj`` as :func:`load_npz` does, but from the path of a safetensors file."""
    require_serializable("load_safetensors", obj)
    with open_safetensors(file) as tensors:
        SourceDeserializer(tensors, path, strict, ignore_names, max_bytes).load(obj)
