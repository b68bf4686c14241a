"""What the three file formats have in common: named entries, whose headers can be read alone."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Set
from typing import IO, Any, NamedTuple, Protocol

import numpy

from kusari.runtime.device import HostArray
from kusari.runtime.dtypes import dtype_of, require_known
from kusari.runtime.registry import device_of, is_array
from kusari.runtime.types import Shape

#: How many bytes of arrays a file may hold, unless the caller allows more.
MAX_BYTES = 64 << 30
#: The most bytes that one byte of deflated data can stand for.
DEFLATE_RATIO = 1032
NPZ, HDF5, SAFETENSORS = "an .npz file", "an HDF5 file", "a safetensors file"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
#: Beside the keys, this marks a file in which a Sequential with no ``numbering`` has the plain one.
NUMBERED = "kusari.numbered"
#: How NumPy stores bfloat16, for which it has no name: as two plain bytes.
TWO_BYTES = numpy.dtype("V2")
_KINDS = {
    b"PK": NPZ,
    b"\x89HDF": HDF5,
    b"\x93NUMPY": "a single .npy array",
    b"\x80": "a pickle",
    b"\x1f\x8b": "a gzip file",
    b"version https:": "a Git LFS pointer",
    b"<": "a web page",
}


class FileFormatError(ValueError):
    """A file is damaged, is of another kind, or holds what cannot be loaded safely."""


class Entry(NamedTuple):
    """The header of a stored value. A stored ``None`` has neither shape nor dtype."""

    shape: Shape | None = None
    dtype: str | None = None
    nbytes: int = 0

    @classmethod
    def of(cls, shape: Shape, dtype: numpy.dtype[Any]) -> Entry:
        """The header of an array."""
        name = "text" if dtype.kind in "OSU" else named_dtype(dtype).name
        return cls(tuple(shape), name, math.prod(shape) * dtype.itemsize)


class Source(Protocol):
    """An open file. Its methods raise :class:`FileFormatError` for whatever is wrong with it."""

    name: str
    states_numbering: bool

    def keys(self) -> Set[str]:
        """All keys."""

    def nbytes(self) -> int:
        """The size that it claims for all its arrays together."""

    def entry(self, key: str) -> Entry:
        """A header, checked against what the file holds."""

    def read(self, key: str) -> HostArray:
        """A new array, for a key whose :meth:`entry` has a shape."""


def named_dtype(stored: numpy.dtype[Any]) -> numpy.dtype[Any]:
    """The dtype that a stored one stands for."""
    return dtype_of("bfloat16") if stored == TWO_BYTES else stored


def as_stored(key: str, value: Any) -> HostArray:
    """``value`` as a host array, which is ``numpy.array(None)`` if it has the dtype object."""
    if is_array(value):
        device = device_of(value)
        device.synchronize()  # if its work has failed, nothing of it may be saved
        array = device.to_host(value)
    else:
        array = numpy.asarray(value)
    require_known(f"saving {key!r}", array.dtype)
    if array.dtype.hasobject and (array.ndim or array[()] is not None):
        raise TypeError(
            f"cannot save {key!r}: expected numbers, text or None, got {type(value).__name__}, "
            "which only a pickle could hold"
        )
    return array


def require_serializable(operation: str, obj: Any) -> None:
    """Catch swapped arguments before any file is touched."""
    if not (hasattr(obj, "serialize") or isinstance(obj, dict)):
        raise TypeError(
            f"{operation}: expected a file and then an object with a serialize method, or a "
            f"dictionary; got {type(obj).__name__}"
        )


def name_of(file: Any) -> str:
    """How to speak of a path or a stream in a message."""
    path = file if isinstance(file, (str, bytes, os.PathLike)) else getattr(file, "name", None)
    return repr(os.fsdecode(path)) if isinstance(path, (str, bytes, os.PathLike)) else "the stream"


@contextlib.contextmanager
def opened(file: Any) -> Iterator[IO[bytes]]:
    """A path, opened for the block; or a binary stream, which is left open."""
    if hasattr(file, "read"):
        yield file
    else:
        with open(os.fspath(file), "rb") as stream:
            yield stream


def kind_of(stream: IO[bytes]) -> str:
    """What a stream's next bytes say that it is. It stays where it was."""
    start = stream.tell()
    head = stream.read(16)
    if not isinstance(head, bytes):
        raise TypeError("expected a stream of bytes; open the file with 'rb'")
    stream.seek(start)
    if head[4:9] == b"\0\0\0\0{":  # after the length of the header, which may look like anything
        return SAFETENSORS
    kinds = (kind for magic, kind in _KINDS.items() if head.startswith(magic))
    kind = next(kinds, "of an unknown format" if head else "empty")
    return HDF5 if kind not in (NPZ, HDF5) and _has_user_block(stream) else kind


def _has_user_block(stream: IO[bytes]) -> bool:
    """HDF5 may follow 512, 1024, 2048 or more bytes of anything, as in MATLAB's files."""
    start, size = stream.tell(), stream.seek(0, os.SEEK_END)
    found = set()
    for power in range(9, size.bit_length()):
        stream.seek(2**power)
        found.add(stream.read(len(_HDF5_SIGNATURE)))
    stream.seek(start)
    return _HDF5_SIGNATURE in found


def unreadable(name: str, expected: str, kind: str, cause: Exception) -> FileFormatError:
    """The error for a file of ``kind`` that could not be opened as ``expected``."""
    problem = f"cut short or damaged ({cause})" if kind == expected else kind
    return FileFormatError(f"cannot load {name} as {expected}: it is {problem}")


@contextlib.contextmanager
def blaming(source: Source, key: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turn ``errors`` into one that names the file and the key."""
    try:
        yield
    except errors as error:
        cause = str(error) or "it is cut short"
        raise FileFormatError(f"cannot load {key!r} from {source.name}: {cause}") from error
