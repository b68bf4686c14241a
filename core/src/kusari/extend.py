"""All that a plugin needs, and the only module of the core that it imports.

A plugin is a module, named by an entry point in the group ``kusari.plugins``, that sets
``KUSARI_API = 1`` and has functions marked with :data:`hookimpl`. docs/plugins.md walks through it.
"""

from kusari.autograd.hooks import FunctionHook
from kusari.configuration import config, using_config
from kusari.devices.device import Backend, Collectives, Device, Overlay
from kusari.devices.dispatch import kernels_of
from kusari.devices.registry import array_kernels, device_of, get_device
from kusari.errors import BackendUnavailable, IndexOutOfRange
from kusari.flags import Flag, switch
from kusari.kernels import DECLARATIONS, Declaration, Kernels, KernelTable, Window, decline
from kusari.plugins.hookspecs import API_VERSION, hookimpl
from kusari.types import Array, Axes, Cache, Operand, Shape
from kusari.utils.tables import format_table

__all__ = [
    "API_VERSION",
    "DECLARATIONS",
    "Array",
    "Axes",
    "Backend",
    "BackendUnavailable",
    "Cache",
    "Collectives",
    "Declaration",
    "Device",
    "Flag",
    "FunctionHook",
    "IndexOutOfRange",
    "KernelTable",
    "Kernels",
    "Operand",
    "Overlay",
    "Shape",
    "Window",
    "array_kernels",
    "config",
    "decline",
    "device_of",
    "format_table",
    "get_device",
    "hookimpl",
    "kernels_of",
    "switch",
    "using_config",
]
