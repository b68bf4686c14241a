"""fsspec's clients, made fit for threads, forks and connections that get dropped."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from kusari.utils.optional import require

T = TypeVar("T")


class Client:
    """The connection of one process to one root.

    Attributes:
        top: The root's path on the file system.
    """

    def __init__(self, url: str, options: dict[str, Any], name: str) -> None:
        self._fsspec = require("fsspec", "fsspec", f"the file system {name}")
        self._url, self._options, self._lock = url, options, threading.RLock()
        self._connect()

    def _connect(self) -> None:
        self.system, self.top = self._fsspec.url_to_fs(
            self._url, skip_instance_cache=True, **self._options
        )
        self.system.dircache.use_listings_cache = False  # other processes write there too
        self._sound = True

    def ask(self, request: Callable[[Any], T]) -> T:
        """``request(file_system)``, which must be safe to repeat."""
        if self.system.async_impl:  # these serve many threads, and reconnect, by themselves
            return request(self.system)
        with self._lock:  # the others have one connection, or one position in an archive
            if self._sound:
                try:
                    return self._confirmed(request)
                except (FileNotFoundError, PermissionError):
                    raise
                except Exception:  # each library has classes of its own for a lost connection
                    pass
            self._connect()
            return self._confirmed(request)

    def _confirmed(self, request: Callable[[Any], T]) -> T:
        """FTP's client takes a server's goodbye for "nothing there", so that is asked twice."""
        try:
            with contextlib.suppress(FileNotFoundError):
                if (answer := request(self.system)) != []:
                    return answer
            return request(self.system)
        except BaseException as error:  # also an interrupt may leave an answer half read
            self._sound = isinstance(error, (FileNotFoundError, PermissionError))
            raise


#: A fork must not even free its parent's: they share their sockets.
_clients: dict[tuple[int, str, str], Client] = {}


def client_for(url: str, options: dict[str, Any], name: str, fresh: bool = False) -> Client:
    """That of this process. ``name`` is the URL as errors may show it."""
    key = os.getpid(), url, repr(options)
    if fresh:  # the URL may mean another archive by now
        _clients.pop(key, None)
    return _clients.get(key) or _clients.setdefault(key, Client(url, options, name))
