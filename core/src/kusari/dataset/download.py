"""The folder of downloaded datasets, which is shared with Chainer."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from kusari.serializers.atomic import atomic_write

T = TypeVar("T")
_TIMEOUT_SECONDS = 60
_root: str | None = None


def get_dataset_root() -> str:
    """The folder of all cached datasets.

    It is the first of: what :func:`set_dataset_root` set, ``$KUSARI_DATASET_ROOT``,
    ``$CHAINER_DATASET_ROOT`` and ``~/.chainer/dataset``.
    """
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
        os.makedirs(path, exist_ok=True)
    return path


def cached_download(url: str, *, checksum: str | None = None) -> str:
    """The path of a copy of ``url``, which is downloaded unless the cache has it.

    Args:
        checksum: Such as ``'sha256:9f86…'``. A cached copy that differs is downloaded again, and a
            download that differs is an ``OSError``. A failed download leaves nothing in the cache.
    """
    import http.client

    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    path = os.path.join(get_dataset_directory("_dl_cache"), name)
    if checksum is not None and checksum.partition(":")[0] not in hashlib.algorithms_available:
        raise ValueError(f"cached_download: expected a checksum like 'sha256:…', got {checksum!r}")
    if os.path.exists(path) and (checksum is None or _checksum(path, checksum) == checksum.lower()):
        return path
    try:
        with atomic_write(path) as stream:
            _fetch(url, stream)
            stream.flush()
            if checksum and (actual := _checksum(stream.name, checksum)) != checksum.lower():
                raise OSError(f"expected the checksum {checksum}, got {actual}")
    except (OSError, http.client.HTTPException) as error:
        message = f"could not download {url}: {error}. If you have the file, put it at {path}"
        raise OSError(message) from error
    return path


def _checksum(path: str, like: str) -> str:
    algorithm = like.partition(":")[0]
    with open(path, "rb") as stream:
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

    Processes may do this at the same time: none of them sees half a file.
    """
    if os.path.exists(path):
        return loader(path)
    folder, name = os.path.split(os.path.abspath(path))
    try:
        os.makedirs(get_dataset_root(), exist_ok=True)
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise RuntimeError(f"cache_or_load_file: cannot make a folder: {error}") from error
    with tempfile.TemporaryDirectory(".partial", ".", folder) as scratch:
        temporary = os.path.join(scratch, name)
        content = creator(temporary)
        if os.path.isfile(temporary):
            with open(temporary, "r+b") as stream:
                os.fsync(stream.fileno())
        if not os.path.exists(path):
            os.replace(temporary, path)
    return content
