"""Declining a call from deep within a kernel, such as from a cached plan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kusari.extend import decline


class Unsupported(Exception):
    """A kernel cannot do what was asked, so the call goes to the parent table."""


def declining(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Have a kernel decline where it raises :class:`Unsupported`."""

    @functools.wraps(kernel)
    def call(*args: Any) -> Any:
        try:
            return kernel(*args)
        except Unsupported as reason:
            return decline(str(reason))

    return call
