"""Giving a forked worker positions of its own in the files that it has inherited."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple


class OpenFile(NamedTuple):
    """A descriptor of the parent, as it is just before the fork."""

    descriptor: int
    status: os.stat_result
    access: int
    position: int


def open_files(datasets_own: Iterable[Any]) -> list[OpenFile]:
    """Those that are only read, and the dataset's own. Others may be logs that all write to."""
    if sys.platform == "win32":
        return []
    import fcntl

    own, found = set(), []
    for file in datasets_own:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            own.add(file.fileno())
    listed = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []
    for number in {*own, *map(int, listed)} - {0, 1, 2}:
        with contextlib.suppress(OSError):
            status = os.fstat(number)
            access = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_RDWR | os.O_WRONLY | os.O_APPEND)
            if stat.S_ISREG(status.st_mode) and (access == os.O_RDONLY or number in own):
                found.append(OpenFile(number, status, access, os.lseek(number, 0, os.SEEK_CUR)))
    return found


def _path_of(descriptor: int) -> str | bytes:
    if sys.platform == "darwin":
        import fcntl

        return fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
    return f"/proc/self/fd/{descriptor}"


def reopen(files: Iterable[OpenFile]) -> None:
    """In the worker, open each file anew under the same descriptor."""
    for number, status, access, position in files:
        with contextlib.suppress(OSError):  # it was not inherited, or cannot be opened again
            if os.path.samestat(os.fstat(number), status):
                fresh = os.open(_path_of(number), access)
                os.lseek(fresh, position, os.SEEK_SET)
                os.dup2(fresh, number, os.get_inheritable(number))
                os.close(fresh)
