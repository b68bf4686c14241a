"""The folder of downloaded datasets, which is shared with Chainer."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from kusari import storage

T = TypeVar("T")
_TIMEOUT_SECONDS = 60
_root: str | None = None


def get_dataset_root() -> str:
    """The folder of all cached datasets.

    It is the first of: what :func:`set_dataset_root` set, ``$KUSARI_DATASET_ROOT``,
    ``$CHAINER_DATASET_ROOT`` and ``~/.chainer/dataset``. In a session with a ``data_fs`` it is the
    root of that, or the folder there that was set; so it may be a URL.
    """
    if storage.data().root:
        return str(storage.data(_root or ""))
    default = os.path.join("~", ".chainer", "dataset")
    chosen = os.environ.get("KUSARI_DATASET_ROOT") or os.environ.get("CHAINER_DATASET_ROOT")
    return _root or os.path.expanduser(chosen or default)


def set_dataset_root(path: str | os.PathLike[str]) -> None:
    """Keep datasets under ``path`` from now on."""
    global _root
    _root = os.fspath(path)


def get_dataset_directory(dataset_name: str, create_directory: bool = True) -> str:
    """The folder ``dataset_name``, which may have slashes, under the root."""
    path = os.path.join(get_dataset_root(), dataset_name)
    if create_directory:
        storage.data(path).make_folder()
    return path


def cached_download(url: str, *, checksum: str | None = None) -> str:
    """The path of a copy of ``url``, which is downloaded unless the cache has it.

    Args:
        checksum: Such as ``'sha256:9f86…'``. A cached copy that differs is downloaded again, and a
            download that differs is an ``OSError``. A failed download leaves nothing in the cache.

    If the cache is on a remote ``data_fs``, this is a copy that lasts until the program ends.
    """
    return downloaded(url, checksum).lasting()


def downloaded(url: str, checksum: str | None) -> storage.Location:
    """The file in the cache behind :func:`cached_download`."""
    import http.client

    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    path = storage.data(get_dataset_directory("_dl_cache")) / name
    if checksum is not None and checksum.partition(":")[0] not in hashlib.algorithms_available:
        raise ValueError(f"cached_download: expected a checksum like 'sha256:…', got {checksum!r}")
    if path.exists() and (checksum is None or _checksum(path, checksum) == checksum.lower()):
        return path
    try:
        with path.replacing() as partial:
            with open(partial, "wb") as stream:
                _fetch(url, stream)
            written = storage.Location(path=partial)
            if checksum and (actual := _checksum(written, checksum)) != checksum.lower():
                raise OSError(f"expected the checksum {checksum}, got {actual}")
    except (OSError, http.client.HTTPException) as error:
        message = f"could not download {url}: {error}. If you have the file, put it at {path}"
        raise OSError(message) from error
    return path


def _checksum(path: storage.Location, like: str) -> str:
    algorithm = like.partition(":")[0]
    with path.open() as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return f"{algorithm}:{digest.hexdigest()}"


def _fetch(url: str, stream: BinaryIO) -> None:
    import urllib.request

    from tqdm.auto import tqdm

    print(f"Downloading {url}", file=sys.stderr)
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        length = response.headers.get("Content-Length", "")
        size = int(length) if length.isdecimal() else None
        with tqdm.wrapattr(response, "read", total=size, disable=None) as counted:
            shutil.copyfileobj(counted, stream)
    if size is not None and stream.tell() != size:
        raise OSError(f"it broke off after {stream.tell()} of {size} bytes")


def cache_or_load_file(path: Any, creator: Callable[[str], T], loader: Callable[[Any], T]) -> T:
    """``loader(path)`` if that file exists; else ``creator(temporary)``, whose file becomes it.

    Processes may do this at the same time: none of them sees half a file. ``path`` is on the
    session's ``data_fs``, and both functions get paths on this machine.
    """
    file = storage.data(path)
    if file.exists():
        return loader(path if file is path or not file.root else file.lasting())
    try:
        storage.data(get_dataset_root()).make_folder()
        file.absolute().parent().make_folder()
    except OSError as error:
        raise RuntimeError(f"cache_or_load_file: cannot make a folder: {error}") from error
    with file.replacing(overwrite=False) as temporary:
        return creator(temporary)
