"""Replaces attributes of classes and modules for as long as any thread is recording.

Eager code so pays nothing for the checks that a recording needs.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

_ABSENT = object()
_lock = threading.Lock()
_users: Counter[tuple[int, str]] = Counter()
_originals: dict[tuple[int, str], Any] = {}


@contextlib.contextmanager
def patched(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """A block in which an attribute is ``wrap(attribute)``. Blocks may overlap; the first wraps."""
    key = id(owner), name
    with _lock:
        if not _users[key]:
            _originals[key] = vars(owner).get(name, _ABSENT)
            setattr(owner, name, wrap(getattr(owner, name)))
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                if (original := _originals.pop(key)) is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
