"""Importing a library that only some users need."""

from __future__ import annotations

import importlib
from typing import Any


class MissingExtra(ImportError, RuntimeError):
    """An optional library is not installed. Chainer raised either of the two base classes."""


def require(module: str, extra: str, user: str) -> Any:
    """The module, or an error that tells which extra ``user`` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{user} needs {module}, which the extra kusari[{extra}] installs ({error})"
        raise MissingExtra(message, name=module) from error
