"""``chainer.backends.intel64``. The iDeep plugin computes on plain NumPy arrays."""

from __future__ import annotations

from typing import Any

import kusari
from chainer._devices import Intel64Device as Intel64Device
from kusari.errors import BackendUnavailable


class mdarray:
    """The array class of ``ideep4py``. No array is one."""


def check_ideep_available() -> None:
    """Raise ``RuntimeError``, with the reason, unless the iDeep plugin works."""
    kusari.get_device("@intel64")


def is_ideep_available() -> bool:
    """Whether the iDeep plugin is installed and works."""
    try:
        check_ideep_available()
    except BackendUnavailable:
        return False
    return True


def should_use_ideep(level: str) -> bool:
    """Whether ``config.use_ideep`` reaches ``level``, ``'==always'`` or ``'>=auto'``."""
    reached_by = {"==always": ("always",), ">=auto": ("always", "auto")}
    if level not in reached_by:
        raise ValueError(f"should_use_ideep: expected '==always' or '>=auto', got {level!r}")
    return kusari.config.use_ideep in reached_by[level] and is_ideep_available()


def inputs_all_ready(inputs: Any, supported_ndim: Any = (2, 4)) -> bool:
    """Always false, which keeps users' functions off their own calls into ``ideep4py``."""
    return False
