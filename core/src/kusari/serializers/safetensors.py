"""Safetensors files, for exchange with other frameworks."""

from __future__ import annotations

import contextlib
import json
import math
import os
import zlib
from collections.abc import Iterator, Set
from typing import IO, Any

import numpy

from kusari.runtime.device import HostArray
from kusari.runtime.dtypes import dtype_of
from kusari.serializers.loading import NameFilters, SourceDeserializer
from kusari.serializers.npz import arrays_of, states_numbering
from kusari.serializers.source import (
    MAX_BYTES,
    NUMBERED,
    SAFETENSORS,
    Entry,
    blaming,
    kind_of,
    name_of,
    opened,
    require_serializable,
    unreadable,
)
from kusari.storage.atomic import writing
from kusari.utils.optional import require

#: The format has only numbers. Text and ``None`` go into its metadata, as JSON under this key.
_OTHER_VALUES = "kusari.values"
#: Nor has it checksums. Each tensor's CRC-32 goes there too.
_CHECKSUMS = "kusari.crc32"
_LONGEST_HEADER = 100_000_000  # the format's own limit
_PIECE = 1 << 20
_DAMAGE = (AttributeError, KeyError, RecursionError, TypeError, ValueError)
_DTYPES = {
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class Tensors:
    """A safetensors stream, as a source. The format's own library reads only from paths."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.name, self._stream = name_of(stream), stream
        length = int.from_bytes(stream.read(8), "little")
        if length > _LONGEST_HEADER:
            raise ValueError(f"its header claims {length} bytes")
        self._headers = json.loads(stream.read(length))
        self._start = stream.tell()
        self._size = stream.seek(0, os.SEEK_END) - self._start
        metadata = self._headers.pop("__metadata__", None) or {}
        self._others = dict(json.loads(metadata.get(_OTHER_VALUES, "{}")))
        self.states_numbering = NUMBERED in metadata
        self._checksums = dict(json.loads(metadata.get(_CHECKSUMS, "{}")))
        if not all(isinstance(each, str | None) for each in self._others.values()):
            raise ValueError(f"{_OTHER_VALUES} holds other values than text and null")
        self._keys = {*self._headers, *map(str, self._others)}
        reached = 0
        for begin, end in sorted(each["data_offsets"] for each in self._headers.values()):
            if not (type(begin) is type(end) is int and reached == begin <= end):
                raise ValueError("its tensors overlap or leave gaps")
            reached = end
        if reached != self._size:
            raise ValueError(f"its header claims {reached} bytes, but it holds {self._size}")

    def keys(self) -> Set[str]:
        """The names of the tensors and of the other values."""
        return self._keys

    def nbytes(self) -> int:
        """The size of the tensors, none of which is compressed."""
        return self._size

    def entry(self, key: str) -> Entry:
        """A tensor's header."""
        if key in self._others:
            return Entry() if self._others[key] is None else Entry.of((), self.read(key).dtype)
        with blaming(self, key, _DAMAGE):
            header = self._headers[key]
            shape, code, (begin, end) = (
                tuple(header["shape"]),
                header["dtype"],
                header["data_offsets"],
            )
            if not all(type(length) is int and length >= 0 for length in shape):
                raise ValueError(f"its header claims the shape {shape}")
            if code not in _DTYPES:  # F8_E4M3 and the like
                return Entry(shape, str(code), end - begin)
            dtype = dtype_of(_DTYPES[code])
            if math.prod(shape) * dtype.itemsize != end - begin:
                raise ValueError(
                    f"its header claims {dtype} {shape}, but it holds {end - begin} bytes"
                )
            return Entry.of(shape, dtype)

    def read(self, key: str) -> HostArray:
        """A tensor."""
        if key in self._others:
            return numpy.array(self._others[key])
        shape, dtype, size = self.entry(key)
        with blaming(self, key, _DAMAGE):
            if dtype not in _DTYPES.values():
                raise ValueError(f"NumPy has no dtype for {dtype}")
            self._stream.seek(self._start + self._headers[key]["data_offsets"][0])
            array = numpy.empty(shape or (), dtype_of(dtype))
            data = array.reshape(-1).view("u1").data
            for start in range(0, size, _PIECE):
                data[start : start + _PIECE] = self._stream.read(min(_PIECE, size - start))
            if key in self._checksums and zlib.crc32(data) != self._checksums[key]:
                raise ValueError(
                    "it fails its checksum: it is damaged, or was changed after saving"
                )
            return array


@contextlib.contextmanager
def open_tensors(file: Any) -> Iterator[Tensors]:
    """Open a path, or a binary stream that can seek and is left open."""
    with opened(file) as stream:
        kind = kind_of(stream)
        try:
            tensors = Tensors(stream)
        except _DAMAGE as error:
            raise unreadable(name_of(file), SAFETENSORS, kind, error) from error
        yield tensors


def save_safetensors(file: Any, obj: Any) -> None:
    """Save ``obj``, or a dictionary, as :func:`save_npz` does, but as safetensors."""
    library = require("safetensors.numpy", "safetensors", "saving as safetensors")
    tensors, others = {}, {}
    for key, array in arrays_of("save_safetensors", obj).items():
        if array.dtype.name in _DTYPES.values() and key != "__metadata__":
            tensors[key] = numpy.asarray(array, dtype_of(array.dtype.name), order="C")
        elif array.dtype.kind in "OU" and not array.ndim:
            others[key] = array.item()
        else:
            raise TypeError(
                f"save_safetensors: the format cannot hold {key!r}, which is {array.dtype} "
                f"{array.shape}; use save_npz"
            )
    checksums = {key: zlib.crc32(each.reshape(-1).view("u1").data) for key, each in tensors.items()}
    metadata = {_OTHER_VALUES: json.dumps(others), _CHECKSUMS: json.dumps(checksums)}
    image = library.save(tensors, metadata | ({NUMBERED: "1"} if states_numbering(obj) else {}))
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
    """Load ``obj`` as :func:`load_npz` does, but from safetensors."""
    require_serializable("load_safetensors", obj)
    with open_tensors(file) as tensors:
        SourceDeserializer(tensors, path, strict, ignore_names, max_bytes).load(obj)
