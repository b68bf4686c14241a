"""All that a plugin needs, and the only module of the core that it imports.

A plugin is a module, named by an entry point in the group ``kusari.plugins``, that sets
``KUSARI_API = 1`` and has functions marked with :data:`hookimpl`. docs/plugins.md walks through it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kusari.autograd.backprop import backward, grad
from kusari.autograd.graph_kernels import graph_kernels_of
from kusari.autograd.hooks import FunctionHook
from kusari.autograd.op import Op
from kusari.autograd.variable import Variable, as_variable
from kusari.configuration import config, using_config
from kusari.devices.device import Backend, Collectives, Device, Overlay
from kusari.devices.dispatch import DeviceKernels, kernels_of
from kusari.devices.registry import array_kernels, device_of, get_device
from kusari.dtypes import accumulator_dtype, dtype_kind, dtype_of, is_bfloat16, is_float, is_half
from kusari.errors import BackendUnavailable, DeviceMismatch, IndexOutOfRange, InvalidType
from kusari.flags import Flag, switch
from kusari.kernels import DECLARATIONS, Declaration, Kernels, KernelTable, Window, decline
from kusari.plan import Call, Executor, Pass, Plan, Runner, Value, values_in
from kusari.plugins.hookspecs import API_VERSION, hookimpl
from kusari.shapes import as_int, as_ints, broadcast_shapes, normalize_axes, normalize_axis
from kusari.types import Array, Axes, Cache, Operand, Shape
from kusari.utils.tables import format_table

if TYPE_CHECKING:
    from kusari import functions as functions
    from kusari.compiling import executors as executors
    from kusari.compiling import passes as passes

__all__ = [
    "API_VERSION",
    "DECLARATIONS",
    "Array",
    "Axes",
    "Backend",
    "BackendUnavailable",
    "Cache",
    "Call",
    "Collectives",
    "Declaration",
    "Device",
    "DeviceKernels",
    "DeviceMismatch",
    "Executor",
    "Flag",
    "FunctionHook",
    "IndexOutOfRange",
    "InvalidType",
    "KernelTable",
    "Kernels",
    "Op",
    "Operand",
    "Overlay",
    "Pass",
    "Plan",
    "Runner",
    "Shape",
    "Value",
    "Variable",
    "Window",
    "accumulator_dtype",
    "array_kernels",
    "as_int",
    "as_ints",
    "as_variable",
    "backward",
    "broadcast_shapes",
    "config",
    "decline",
    "device_of",
    "dtype_kind",
    "dtype_of",
    "format_table",
    "get_device",
    "grad",
    "graph_kernels_of",
    "hookimpl",
    "is_bfloat16",
    "is_float",
    "is_half",
    "kernels_of",
    "normalize_axes",
    "normalize_axis",
    "switch",
    "using_config",
    "values_in",
]


_LAZY = {
    "functions": "kusari.functions",
    "executors": "kusari.compiling.executors",
    "passes": "kusari.compiling.passes",
}


def __getattr__(name: str) -> Any:
    """``functions``, ``executors`` and ``passes`` are slow to import: look them up at first use."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, importlib.import_module(_LAZY[name]))
