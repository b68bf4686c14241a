"""Temporary files."""

from __future__ import annotations

from contextlib import AbstractContextManager
from tempfile import TemporaryDirectory
from typing import Any


def tempdir(*, ignore_errors: bool = False, **kwargs: Any) -> AbstractContextManager[Any]:
    """A ``with`` block that gives the path of a new directory, and removes it afterwards.

    ``kwargs`` are those of ``tempfile.mkdtemp``; ``ignore_errors`` concerns the removal.
    """
    return TemporaryDirectory(ignore_cleanup_errors=ignore_errors, **kwargs)
