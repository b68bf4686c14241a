"""How a GPU tells of a label out of range, without the host waiting for it at each step."""

from __future__ import annotations

import ctypes
import os
import traceback
from collections.abc import Callable
from typing import Any

from kusari.extend import IndexOutOfRange

_SUBJECTS_KEPT = 4096
_ANY_SUBJECT = "an operation: the index"


class IndexReport:
    """The host memory that the ``check_indices`` kernel writes to.

    Args:
        fields: An int64 NumPy array of ``BYTES`` bytes that the GPU can reach.
        wait: Waits for the GPU.
    """

    BYTES = 40

    def __init__(self, fields: Any, wait: Callable[[], object]) -> None:
        fields[...] = 0
        self._fields, self._wait, self._process = fields, wait, os.getpid()
        self._subjects = {_ANY_SUBJECT: 0}
        self.address: int = fields.ctypes.data

    def number(self, what: str) -> int:
        """The number that stands for ``what`` in a report, for good: graphs hold it."""
        if len(self._subjects) >= _SUBJECTS_KEPT:  # some spell out shapes, so they have no end
            return self._subjects.get(what, 0)
        return self._subjects.setdefault(what, len(self._subjects))

    def raise_pending(self, wait: bool = False) -> None:
        """Raise the error for a bad label that the GPU has met so far, or with ``wait``, will."""
        if wait or self._fields[0]:
            self._wait()
        if self._fields[0]:
            _, value, low, high, number = self._fields.tolist()
            self._fields[0] = 0
            raise IndexOutOfRange.of(list(self._subjects)[number], value, low, high)

    def fail_at_exit(self) -> None:
        """For ``atexit``: print an error that nobody has met, and make the exit status 1."""
        try:
            if os.getpid() == self._process:  # a forked child cannot use the GPU
                self.raise_pending(wait=True)
        except IndexOutOfRange as error:
            traceback.print_exception(error)
            if os.name == "posix":  # C's handlers run after Python has closed the program's files
                libc = ctypes.CDLL(None)
                libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)
