"""The ``.npz`` container, read without unpickling and without trusting the sizes that it states."""

from __future__ import annotations

import contextlib
import math
import os
import pickletools
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Set
from typing import IO, Any

import numpy
from numpy.lib import format as npy

from kusari.runtime.device import HostArray
from kusari.runtime.dtypes import is_bfloat16
from kusari.serializers.source import (
    DEFLATE_RATIO,
    NPZ,
    NUMBERED,
    TWO_BYTES,
    Entry,
    FileFormatError,
    blaming,
    kind_of,
    name_of,
    opened,
    unreadable,
)

#: ``numpy.array(None)``. NumPy 2's own pickle names a module that Chainer's NumPy 1 lacks.
_PICKLED_NONE = b"\x80\x02cnumpy\narray\nN\x85R."
#: The last opcodes of a pickled object array whose items are ``[None]``.
_NONE_ENDING = ["EMPTY_LIST", "NONE", "APPEND", "TUPLE", "BUILD", "STOP"]
_LONGEST_NONE = 1024
#: The most bytes that one stored byte can stand for.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: DEFLATE_RATIO}
#: What zipfile and NumPy's header parser raise for bad bytes.
_DAMAGE = (
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class Archive:
    """The arrays of an open zip file, by key. Each is read when it is asked for."""

    def __init__(self, container: zipfile.ZipFile) -> None:
        self.name = name_of(container.filename)
        self._zip = container
        self.states_numbering = all(m.comment == NUMBERED.encode() for m in container.infolist())
        self._size = container.fp.seek(0, os.SEEK_END) if container.fp else 0
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in container.infolist()
            if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/")
        }
        if container.infolist() and not self._members:
            pytorch = any(name.endswith("/data.pkl") for name in container.namelist())
            kind = "a PyTorch checkpoint" if pytorch else "a zip file without .npy arrays"
            raise FileFormatError(f"cannot load {self.name}: it is {kind}")

    def keys(self) -> Set[str]:
        """The keys, as a set-like view."""
        return self._members.keys()

    def nbytes(self) -> int:
        """The size of all entries, once unpacked."""
        return sum(member.file_size for member in self._members.values())

    def entry(self, key: str) -> Entry:
        """An entry's header."""
        member = self._members[key]
        with self._open(key) as stream:
            version = npy.read_magic(stream)
            parse = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = parse(stream)
            if dtype.hasobject:
                if shape or not _is_pickled_none(stream.read(_LONGEST_NONE)):
                    raise ValueError("it is a pickled object, and unpickling could run any code")
                return Entry()
            claimed, held = math.prod(shape) * dtype.itemsize, member.file_size - stream.tell()
            if claimed != held or min(shape, default=0) < 0 or (shape and not dtype.itemsize):
                raise ValueError(
                    f"its header claims {dtype} {shape}, which is {claimed} bytes, "
                    f"but it holds {held}"
                )
            return Entry.of(shape, dtype)

    def read(self, key: str) -> HostArray:
        """An entry for which :meth:`entry` has returned a shape."""
        with self._open(key) as stream:
            return npy.read_array(stream, allow_pickle=False)

    @contextlib.contextmanager
    def _open(self, key: str) -> Iterator[IO[bytes]]:
        member = self._members[key]
        with blaming(self, key, _DAMAGE):
            if member.compress_type not in _EXPANSION:
                raise ValueError("it is compressed by another method than deflate")
            limit = member.compress_size * _EXPANSION[member.compress_type]
            if member.compress_size > self._size or member.file_size > limit:
                raise ValueError(f"it claims {member.file_size} bytes, more than the file holds")
            with self._zip.open(member) as stream:
                yield stream


def _is_pickled_none(data: bytes) -> bool:
    """Tell from the opcodes alone, without running them."""
    opcodes = [opcode.name for opcode, _, _ in pickletools.genops(data)]
    effective = [name for name in opcodes if not name.endswith(("PUT", "MEMOIZE"))]
    return data == _PICKLED_NONE or effective[-len(_NONE_ENDING) :] == _NONE_ENDING


@contextlib.contextmanager
def open_archive(file: Any) -> Iterator[Archive]:
    """Open a path, or a binary stream that can seek and is left open."""
    with opened(file) as stream:
        kind = kind_of(stream)
        try:
            container = zipfile.ZipFile(stream)
        except _DAMAGE as error:
            raise unreadable(name_of(stream), NPZ, kind, error) from error
        with container:
            yield Archive(container)


def write_archive(
    stream: IO[bytes], arrays: Mapping[str, HostArray], compress: bool, numbered: bool
) -> None:
    """Write ``arrays``, among which any object array is ``numpy.array(None)``."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(stream, "w", method) as container:
        for key, array in arrays.items():
            with container.open(f"{key}.npy", "w", force_zip64=True) as member:
                if array.dtype == numpy.object_:
                    npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                    member.write(_PICKLED_NONE)
                else:
                    plain = array.view(TWO_BYTES) if is_bfloat16(array.dtype) else array
                    npy.write_array(member, plain, allow_pickle=False)
            container.infolist()[-1].comment = NUMBERED.encode() if numbered else b""
