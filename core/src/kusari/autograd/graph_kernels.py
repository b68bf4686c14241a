"""The kernel names over Variables: what ``k`` is under double backprop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from kusari.autograd.late import load_functions
from kusari.autograd.variable import Variable
from kusari.devices.device import Device
from kusari.devices.dispatch import kernels_of
from kusari.devices.registry import is_array
from kusari.dtypes import is_float
from kusari.kernels import DECLARATIONS, Declaration, Kernels
from kusari.kernels.declaration import Kernel
from kusari.types import Array

_F = TypeVar("_F", bound=Kernel)
_differentiable: dict[str, Kernel] = {}


def graph_kernel(name: str) -> Callable[[_F], _F]:
    """Register a function on Variables, with a kernel's signature, as that kernel's twin.

    Every differentiable primitive needs one. A fused kernel has its composition, so it gets one
    only to keep second derivatives on the fast path.
    """
    if name not in DECLARATIONS:
        raise ValueError(f"graph_kernel: no kernel is called {name!r}")

    def register(function: _F) -> _F:
        _differentiable[name] = function
        return function

    return register


def _each(value: Any, convert: Callable[[Any], Any]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_each(item, convert) for item in value)
    return convert(value)


class GraphKernels(Kernels):
    """Kernels that take and return Variables, and record what they do."""

    builds_graph = True

    def __init__(self, device: Device) -> None:
        load_functions()
        self.device = device
        for declaration in DECLARATIONS.values():
            setattr(self, declaration.name, functools.partial(self._call, declaration))

    def constant(self, array: Array) -> Variable:
        return Variable._wrap(array, self.device)

    def _call(self, declaration: Declaration, *args: Any) -> Any:
        name = declaration.name
        if declaration.takes_cache:
            args = (*args[:-1], None)
        if not declaration.differentiable:
            arrays = _each(args, lambda arg: arg._array if isinstance(arg, Variable) else arg)
            result = getattr(kernels_of(self.device), name)(*arrays)
            return None if result is None else self.constant(result)
        _refuse_arrays(name, args)
        if name in _differentiable:
            return _differentiable[name](*args)
        if declaration.composition is None:
            raise NotImplementedError(f"the kernel {name} cannot be differentiated")
        return declaration.composition(self, *args)


def _refuse_arrays(kernel: str, arguments: Sequence[Any]) -> None:
    for argument in arguments:
        if type(argument) in (tuple, list):
            _refuse_arrays(kernel, argument)
        elif not isinstance(argument, Variable) and is_array(argument) and is_float(argument.dtype):
            raise TypeError(
                f"{kernel}: got a bare array under double backprop, which would make the second "
                "derivative wrong. Recompute it from retained inputs and outputs, or pass it "
                "through k.constant if it depends on none of them."
            )


graph_kernels_of = functools.cache(GraphKernels)
