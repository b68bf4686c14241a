"""Hooks that change gradients before an update: penalties, clipping and noise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd.variable import Variable
from kusari.devices.dispatch import kernels_of
from kusari.kernels.compose import cast
from kusari.types import Array

__all__ = ["WeightDecay"]


class WeightDecay:
    """``g += rate * p``"""

    name = "WeightDecay"
    call_for_each_param = True
    timing = "pre"

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def __call__(self, rule: Any, param: Variable) -> None:
        self.call_for_all_params([param])

    def call_for_all_params(self, params: Sequence[Variable]) -> None:
        """Decay many parameters, with one kernel call for each device and dtype."""
        groups: dict[tuple[Any, Any], tuple[list[Array], list[Array]]] = {}
        for param in params:
            array, grad = param._array, param.grad
            if array is not None and grad is not None:
                if grad.dtype != array.dtype:  # under loss scaling
                    array = cast(kernels_of(param._device), array, grad.dtype)
                grads, arrays = groups.setdefault((param._device, grad.dtype), ([], []))
                grads.append(grad)
                arrays.append(array)
        for (device, _), (grads, arrays) in groups.items():
            kernels_of(device).add_scaled(grads, arrays, float(self.rate))
