"""``import chainerx``: the array module of the ChainerX plugin's devices.

Without that plugin it is this module, as in a Chainer built without ChainerX.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import kusari
from kusari.errors import BackendUnavailable


def is_available() -> bool:
    """Whether ChainerX arrays can be made."""
    return False


class ndarray:
    """Serves ``isinstance``. Making one raises the reason why it cannot be done."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kusari.get_device("native:0")


# Programs test ``xp is chainerx``, so the import must give that very module.
with contextlib.suppress(BackendUnavailable):
    _xp = sys.modules[__name__] = kusari.get_device("native:0").xp
    for _name in ("linalg", "random", "testing"):
        sys.modules[f"{__name__}.{_name}"] = getattr(_xp, _name)
