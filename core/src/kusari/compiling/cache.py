"""The plans of one compiled function, within a bound."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from kusari.compiling.errors import Obstacle
from kusari.compiling.replay import Replay


@dataclass(eq=False)
class Entry:
    """What is known of the calls with one kind of arguments under one config.

    Attributes:
        key: That kind and config.
        arguments: A description of the former.
        settings: The latter.
        replays: One for each kind of state, the latest first.
        unused: How many calls were recorded since one was replayed.
        obstacle: Why they stay eager.
    """

    key: Hashable
    arguments: str
    settings: dict[str, Any]
    replays: list[Replay] = field(default_factory=list)
    unused: int = 0
    obstacle: Obstacle | None = None


class Cache:
    """At most ``size`` entries and as many plans. Those unused for longest go first."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self.get = self._entries.get
        self._misses = 0  # in a row
        self._passed_over: deque[int] = deque(maxlen=4 * size)
        self._lock = threading.RLock()

    def entries(self) -> list[Entry]:
        """The latest first."""
        with self._lock:
            return list(reversed(self._entries.values()))

    @property
    def plans(self) -> int:
        """How many there are."""
        return sum(len(entry.replays) for entry in self.entries())

    def admits(self, key: Hashable) -> bool:
        """Whether to record a new kind of call. That is slow, so it stops where none recurs."""
        with self._lock:
            self._misses += 1
            if self._misses <= self.size or hash(key) in self._passed_over:
                return True
            self._passed_over.append(hash(key))
            return False

    def note_use(self, entry: Entry, replay: Replay) -> None:
        """Count a hit."""
        with self._lock:
            self._misses = entry.unused = 0
            if next(reversed(self._entries.values()), None) is not entry:
                self.keep(entry)
            if entry.replays[:1] != [replay]:
                entry.replays = [replay, *(each for each in entry.replays if each is not replay)]

    def keep(self, entry: Entry, replay: Replay | None = None) -> None:
        """Make ``entry`` the latest, with a further plan if one is given."""
        with self._lock:
            if replay is not None:
                entry.replays = [replay, *entry.replays[: self.size - 1]]
            self._entries[entry.key] = entry
            self._entries.move_to_end(entry.key)
            while len(self._entries) > self.size or self.plans > self.size:
                self._entries.popitem(last=False)
