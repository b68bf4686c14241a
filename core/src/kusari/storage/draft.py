"""A file that is written bit by bit, and takes its place only when it is closed."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from kusari.storage.location import Location


def _discard(stack: contextlib.ExitStack[Any]) -> None:
    stack.__exit__(GeneratorExit, GeneratorExit(), None)


def _settle(stack: contextlib.ExitStack[Any], owner: int, earlier_error: Any) -> None:
    """What was never closed is kept, as any file is, unless the program is dying of an error."""
    if os.getpid() == owner:
        failed = getattr(sys, "last_value", None) is not earlier_error and not hasattr(sys, "ps1")
        _discard(stack) if failed else stack.close()


class Draft:
    """See ``Location.create``."""

    _flushed: ClassVar[weakref.WeakValueDictionary[Location, Draft]] = weakref.WeakValueDictionary()

    def __init__(self, location: Location) -> None:
        self._location, self._stack = location.absolute(), contextlib.ExitStack()
        self._stream = self._stack.enter_context(location._writing())
        weakref.finalize(self, _settle, self._stack, os.getpid(), getattr(sys, "last_value", None))

    @classmethod
    def latest(cls, location: Location) -> Location:
        """``location``, to be read. A draft of it that has been flushed takes its place first."""
        draft = cls._flushed.get(location.absolute())
        if draft is not None and not draft._stream.closed:
            draft.close()
            if not location.root or os.path.isabs(location.root):
                draft._stream = draft._stack.enter_context(open(location, "ab"))  # noqa: SIM115
        return location

    def write(self, data: bytes) -> None:
        """Add bytes. If that fails, a part of them may be written, so the file is given up."""
        try:
            self._stream.write(data)
        except OSError:
            self.abandon()
            raise

    def flush(self) -> None:
        """Let :meth:`latest` see what has been written."""
        self._stream.flush()
        self._flushed[self._location] = self

    def close(self) -> None:
        """Put the file in its place."""
        self._stack.close()

    def abandon(self) -> None:
        """Leave what was there before."""
        with contextlib.suppress(OSError):
            _discard(self._stack)
