"""Open files and text lines for datasets that threads and worker processes share."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from kusari import storage

Path = str | os.PathLike[str]


class SharedFile:
    """``opener(location)``, for one thread at a time. A fork or a copy opens the file anew."""

    def __init__(self, opener: Callable[[storage.Location], Any], path: Path) -> None:
        self._opener, self._path, self._closed = opener, storage.data(path).absolute(), False
        self._by_process: dict[int, tuple[Any, threading.Lock]] = {}

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Any]:
        """The open file, at whatever position its last user left it."""
        if self._closed:
            raise ValueError(f"the dataset of {str(self._path)!r} is closed")
        process = os.getpid()
        if process not in self._by_process:
            file = self._opener(self._path)
            weakref.finalize(self, file.close)
            self._by_process.setdefault(process, (file, threading.Lock()))
        file, lock = self._by_process[process]
        with lock:
            yield file

    def close(self) -> None:
        """Close it for good."""
        self._closed = True
        if own := self._by_process.pop(os.getpid(), None):
            own[0].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_process": {}}


def read_line(file: TextIO, number: int) -> str:
    """The next line, which is line ``number``, without a byte order mark; '' at the end."""
    try:
        line = file.readline()
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)  # it decodes beyond the line
        raise UnicodeDecodeError(
            error.encoding,
            error.object,
            error.start,
            error.end,
            f"{file.name!r}, line {number}, is not {file.encoding} text",
        ) from None
    return line.removeprefix("\ufeff") if number == 1 else line


def refuse_nul(file: TextIO, line: str, number: int) -> None:
    """UTF-16 without a byte order mark passes for UTF-8, with a NUL beside the first line end."""
    if number <= 2 and "\0" in line:
        raise ValueError(f"{file.name!r}, line {number}, has a NUL, so it is not UTF-8 text")
