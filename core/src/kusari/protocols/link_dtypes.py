"""Converts what a link holds to another floating-point dtype."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from kusari.autograd.variable import as_array
from kusari.kernels.dispatch import kernels_of
from kusari.protocols.parameter import Parameter
from kusari.runtime.dtypes import DType, accumulator_dtype, is_float
from kusari.runtime.registry import device_of, is_array
from kusari.runtime.types import Array

if TYPE_CHECKING:
    from kusari.protocols.link import Link


def _converted(array: Array, dtype: DType) -> Array:
    if not is_array(array) or not is_float(array.dtype) or array.dtype == dtype:
        return array
    return kernels_of(device_of(array)).astype(array, dtype)


class _Initializing:
    """An initializer that has no dtype of its own, with one."""

    def __init__(self, initializer: Any, dtype: DType) -> None:
        self._initializer, self.dtype = initializer, dtype

    def __call__(self, array: Array) -> None:
        self._initializer(array)


def _convert_parameter(param: Parameter, dtype: DType) -> None:
    if param.array is not None and not is_float(param.dtype):
        return
    grad = as_array(vars(param).get("_grad"))  # a first gradient is not made for this
    param.array = _converted(param.array, dtype)
    if grad is not None:
        param._grad = _converted(grad, dtype)
    elif param._first_grad is not None:
        param._first_grad = (*param._first_grad[:2], dtype)
    if hasattr(param.initializer, "dtype"):
        param.initializer = copy.copy(param.initializer)  # other links may use it too
        param.initializer.dtype = dtype
    else:
        param.initializer = _Initializing(param.initializer, dtype)
    if getattr(param.update_rule, "_state", None) is not None:
        param.update_rule._state_device = None  # so that its state is looked at again


def convert(root: Link, dtype: DType) -> None:
    """Do what ``Link.astype`` says."""
    for link in root.links():
        own, attributes = accumulator_dtype(dtype) if link._keeps_statistics else dtype, vars(link)
        for name in link._params:
            _convert_parameter(attributes[name], own)
        for name in link._persistent:
            attributes[name] = _converted(attributes[name], own)
        link._adopt_dtype(own)
