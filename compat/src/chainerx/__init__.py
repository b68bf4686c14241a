"""``import chainerx`` where there is no ChainerX plugin, as in a Chainer built without it."""

from __future__ import annotations

from typing import Any

import kusari


def is_available() -> bool:
    """Whether ChainerX arrays can be made."""
    return False


class ndarray:
    """Serves ``isinstance``. Making one raises the reason why it cannot be done."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kusari.get_device("native:0")
