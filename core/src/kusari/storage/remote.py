"""Locations on any file system that fsspec knows."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import datetime
import errno
import fnmatch
import glob
import io
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Self, TypeVar

from kusari.storage.clients import Client, client_for
from kusari.storage.location import PARTIAL_SUFFIX, Location

T = TypeVar("T")
#: These have no folders, and show an object only once all of it has come.
_OBJECT_STORES = {"abfs", "az", "gcs", "gs", "memory", "oci", "oss", "s3"}
_SCRATCH = "kusari-copy-"
_LEAST_READ, _MOST_READ = 1 << 16, 1 << 24


def _modified(system: Any, path: str) -> int:
    """In nanoseconds, or 0 on a file system that does not tell."""
    try:
        time = system.modified(path)
    except NotImplementedError:
        details = system.info(path)
        time = details.get("mtime", 0)
        if "modify" in details:  # FTP's
            time = datetime.datetime.strptime(details["modify"][:14] + "Z", "%Y%m%d%H%M%S%z")
    seconds = time.timestamp() if isinstance(time, datetime.datetime) else time
    return int(seconds * 1e9) if isinstance(seconds, (int, float)) else 0


@dataclasses.dataclass(frozen=True, repr=False)
class RemoteLocation(Location):
    """A location whose root is a URL."""

    options: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    process: int = dataclasses.field(default_factory=os.getpid, compare=False)

    def __str__(self) -> str:
        root = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", self.root)  # without a password
        return posixpath.join(root, self.path) if self.path else root

    def __repr__(self) -> str:
        return f"<RemoteLocation {self}>"

    def __fspath__(self) -> str:
        raise TypeError(f"{self} has no path on this machine; use its open, local or replacing")

    def __truediv__(self, path: str | os.PathLike[str]) -> Location:
        scratch = os.path.join(tempfile.gettempdir(), _SCRATCH)
        if isinstance(path, str) and os.path.normpath(path).startswith(scratch):
            return Location(path=path)  # `local` or `replacing` has handed it out
        return super().__truediv__(path)

    def _client(self) -> Client:
        return client_for(self.root, self.options, str(self))

    def connected(self) -> Self:
        """Itself, or the error that says why there can be no client for it."""
        client_for(self.root, self.options, str(self), fresh=True)
        return self

    def _ask(self, request: Callable[[Any, str], T]) -> T:
        """``request(file_system, path)``. Use only methods that expand no wildcards."""
        client = self._client()
        path = posixpath.join(client.top, self.path) if self.path else client.top
        try:
            return client.ask(lambda system: request(system, path))
        except (FileNotFoundError, PermissionError) as error:
            code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EACCES
            plain = not self.path or self.path in str(error)
            raise OSError(code, os.strerror(code) if plain else str(error), str(self)) from error
        except Exception as error:  # each library has classes of its own
            raise OSError(f"{self}: {str(error) or type(error).__name__}") from error

    def _has_folders(self) -> bool:
        protocol = self._client().system.protocol
        return _OBJECT_STORES.isdisjoint([protocol] if isinstance(protocol, str) else protocol)

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):  # its own `exists` takes any failure for a no
            return self._ask(lambda system, path: system.info(path)["type"])
        return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def open(self) -> Any:
        return io.BufferedReader(_Ranges(self))

    def read_bytes(self) -> bytes:
        return self._ask(lambda system, path: system.cat_file(path))

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix=_SCRATCH) as folder:
            yield os.path.join(folder, posixpath.basename(self.path) or "file")

    @contextlib.contextmanager
    def local(self) -> Iterator[str]:
        with self._scratch() as copy:
            self._ask(lambda system, path: system.get_file(path, copy))
            try:
                yield copy
            except Exception as error:  # it should name the file that the user knows
                error.args = tuple(
                    each.replace(copy, str(self)) if isinstance(each, str) else each
                    for each in error.args
                )
                raise

    def lasting(self) -> str:
        stack = contextlib.ExitStack()
        atexit.register(stack.close)
        return stack.enter_context(self.local())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        with self.replacing() as path, open(path, "wb") as stream:
            yield stream

    @contextlib.contextmanager
    def replacing(self, *, overwrite: bool = True) -> Iterator[str]:
        with self._scratch() as written:
            yield written
            if not os.path.isfile(written):
                raise OSError(f"cannot write {self}: expected one file at {written}")
            if overwrite or not self.exists():
                self._ask(lambda system, path: self._put(system, written, path))

    def _put(self, system: Any, written: str, path: str) -> None:
        if system.protocol == "memory" and self.process != os.getpid():
            raise OSError("memory:// belongs to one process, so another cannot write there")
        if not self._has_folders():
            system.put_file(written, path)
            return
        folder, name = posixpath.split(path)
        partial = posixpath.join(folder, f".{name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        system.makedirs(folder, exist_ok=True)
        try:
            system.put_file(written, partial)
            system.mv(partial, path)
        except BaseException:
            with contextlib.suppress(Exception):
                system.rm_file(partial)
            raise

    def discard_partial(self, pattern: str) -> None:
        if self._has_folders():
            folder, name = posixpath.split(pattern)
            for leftover in self.find(posixpath.join(folder, f".{name}.*{PARTIAL_SUFFIX}")):
                (self / leftover).remove()

    def find(self, pattern: str) -> dict[str, int]:
        head, slash, rest = pattern.replace(os.sep, "/").partition("/")
        if slash:
            folders = self._listed(head, "directory") if glob.has_magic(head) else [head]
            return {
                f"{folder}/{name}": time
                for folder in folders
                for name, time in self._at(folder or "/").find(rest).items()
            }
        found = {}
        for name in self._listed(head, "file"):
            with contextlib.suppress(FileNotFoundError):
                found[name] = self._at(name)._ask(_modified)
        return found

    def _at(self, path: str) -> Self:
        return dataclasses.replace(self, path=(self / path).path)

    def _listed(self, pattern: str, kind: str) -> list[str]:
        entries = []
        with contextlib.suppress(FileNotFoundError):
            entries = self._ask(lambda system, path: system.ls(path, detail=True))
        names = [posixpath.basename(e["name"].rstrip("/")) for e in entries if e["type"] == kind]
        visible = [name for name in names if pattern[:1] == "." or name[:1] != "."]
        return [name for name in visible if fnmatch.fnmatchcase(name, pattern)]

    def make_folder(self) -> None:
        """Nothing: a file's folders are made when it is written."""

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask(lambda system, path: system.rm_file(path))


class _Ranges(io.RawIOBase):
    """Reads little after a seek, and more and more at a time while it is read in order."""

    def __init__(self, location: RemoteLocation) -> None:
        self.name, self.location = str(location), location
        self._size = location._ask(lambda system, path: int(system.size(path)))
        self._position, self._start, self._block = 0, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= (offset := self._position - self._start) < len(self._block):
            ahead = min(2 * offset, _MOST_READ) if offset == len(self._block) else 0
            self._fetch(max(len(buffer), ahead, _LEAST_READ))
        piece = self._block[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, count: int) -> None:
        start = 0 if self._size <= count else self._position
        end = min(start + count, self._size)

        def read(system: Any, path: str) -> bytes:
            block = system.cat_file(path, start=start, end=end)
            if len(block) != end - start:
                raise OSError(f"asked for {end - start} bytes of it, and got {len(block)}")
            return block

        self._start, self._block = start, memoryview(self.location._ask(read))
