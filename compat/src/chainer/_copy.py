"""``functions.copy`` with the one limit that it has in Chainer."""

from __future__ import annotations

from typing import Any

import kusari.backend

__all__ = ["copy"]


def copy(x: Any, dst: Any) -> kusari.Variable:
    """``x`` on the device ``dst``. No gradient can pass into or out of ChainerX this way."""
    x, dst = kusari.as_variable(x), kusari.get_device(dst)
    inside = [isinstance(each, kusari.backend.ChainerxDevice) for each in (x.device, dst)]
    if x.requires_grad and inside[0] != inside[1]:
        raise RuntimeError(
            f"copy: Chainer takes no Variable that requires a gradient from {x.device} to {dst}; "
            "kusari.functions.copy does"
        )
    return kusari.functions.copy(x, dst)
