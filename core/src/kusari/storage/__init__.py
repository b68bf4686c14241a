"""Where datasets and snapshots live: on the local disk, or under the root that a session names.

Readers and writers turn a user's path into a :class:`Location` with :func:`data` or
:func:`snapshots`, and keep that: it can be pickled, and works in any thread or process.
"""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kusari.storage.location import Location
from kusari.storage.remote import RemoteLocation

__all__ = ["Location", "data", "file_system", "location_of", "snapshots"]

AnyPath = str | os.PathLike[str]


@dataclass
class _Roots:
    data: Location = Location()  # noqa: RUF009
    snapshots: Location = Location()  # noqa: RUF009


#: A session sets these while it runs.
roots = _Roots()


def data(path: AnyPath = "") -> Location:
    """``path`` on the file system of datasets."""
    return roots.data / path


def snapshots(path: AnyPath = "") -> Location:
    """``path`` on the file system of snapshots."""
    return roots.snapshots / path


def location_of(stream: Any) -> Location | None:
    """Where a binary stream's file can be opened again, if that is known."""
    if not isinstance(stream, io.BufferedReader):
        return None
    name = getattr(stream, "name", None)
    if isinstance(name, str) and os.path.isfile(name):
        return Location(path=name)
    return getattr(stream.raw, "location", None)


def file_system(url: AnyPath | None, options: Mapping[str, Any] | None = None) -> Location:
    """The root that a folder or an fsspec URL names; for ``None``, the local disk as it is.

    ``options`` go to fsspec's class for the URL's protocol.
    """
    text = os.fspath(url or "").removeprefix("file://")
    if "://" in text:
        return RemoteLocation(text, options=dict(options or {})).connected()
    if options:
        raise ValueError(f"a local folder takes no options, got {', '.join(options)}")
    return Location(os.path.abspath(os.path.expanduser(text)) if text else "")
