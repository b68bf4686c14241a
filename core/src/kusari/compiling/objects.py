"""What a recording has to know of one object: its attributes, and whether they tell all."""

from __future__ import annotations

import enum
import functools
import types
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy

from kusari.autograd.variable import Variable
from kusari.compiling import purity
from kusari.compiling.places import COLLECTIONS, Slot, items_of, space_of
from kusari.compiling.signatures import ATOMS, is_loose, is_pinned
from kusari.runtime.configuration import GlobalConfig, LocalConfig
from kusari.runtime.device import Device
from kusari.runtime.registry import is_array

#: The longest container whose elements are followed.
MOST_ITEMS = 4096
_TITLES = ("__name__", "__qualname__", "__doc__")
_FIELDS = ("_requires_grad", "_device", "_grad", "_loss_scale")
VALUES = (*ATOMS, type(...), range, slice, enum.Enum, Device, LocalConfig, GlobalConfig, CodeType)
#: The parts through which C objects of these classes lead on.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
}
C_FUNCTIONS = (
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
INERT = (types.MemberDescriptorType, types.GetSetDescriptorType, types.GenericAlias, numpy.ufunc)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def objection_to(thing: Any) -> str | None:
    """What the program may do with this that no guard would show. It is no C function."""
    if isinstance(thing, (FunctionType, type, type(numpy.sum))):
        title = purity.title_of(thing)
        if purity.is_array_code(title):
            return None if purity.is_pure_array_code(thing) else f"may call {title}"
        if isinstance(thing, type) and not _is_harmless(thing):
            return f"may make a {title.removeprefix('builtins.')}"
        return None
    kind: type = type(thing)
    if is_array(thing) or _is_transparent(kind):
        return None
    return f"uses a {kind.__name__}, whose state it cannot see"


def is_wrapper(thing: Any) -> bool:
    """Whether it is a compiled function or link, which within a recording only passes calls on."""
    return any(
        base.__name__ == "Compiled" and purity.is_ours(base.__module__)
        for base in type(thing).__mro__
    )


def _is_harmless(kind: type) -> bool:
    compiled = filter(is_compiled, kind.__mro__)
    return purity.is_ours(kind.__module__) or all(map(purity.is_pure_type, compiled))


def is_compiled(kind: type) -> bool:
    """Whether a class is written in C."""
    python = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    own_new = isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    return not python or own_new


def is_foreign(thing: type | ModuleType) -> bool:
    """Whether a class or a module is one that programs leave as it is."""
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    compiled = isinstance(thing, type) and is_compiled(thing)
    return compiled or purity.trust_of(str(name)) is not purity.Trust.PROGRAM or name == "kusari"


@functools.lru_cache(1024)
def _is_transparent(kind: type) -> bool:
    """Whether all the state of its objects is in attributes, items or parts that are followed."""
    if purity.is_array_code(kind.__module__):
        return issubclass(kind, VALUES) or purity.has_no_state(kind)
    if purity.is_ours(kind.__module__):
        return True
    plain = (object, ModuleType, types.SimpleNamespace, *COLLECTIONS, *PARTS, *VALUES, *INERT)
    bases = kind.__mro__
    if any("__getattribute__" in vars(base) for base in bases if not is_compiled(base)):
        return False
    is_field = kind.__name__ == "_tuplegetter"
    return is_field or all(base in plain for base in bases if is_compiled(base))


def has_own_code(value: Any) -> bool:
    """Whether a number, a string or the like is of a class that the program wrote."""
    return not is_foreign(type(value)) and not isinstance(value, Device)


@functools.lru_cache(1024)
def _has_library_base(kind: type) -> bool:
    return any(purity.is_ours(base.__module__) for base in kind.__mro__)


def serves_library(thing: Any) -> bool:
    """Whether Kusari's code may read its attributes: it is of one of its classes, or a subclass."""
    if isinstance(thing, type):
        return _has_library_base(thing) and not is_foreign(thing)
    kind: type = type(thing)
    return _has_library_base(kind) and not isinstance(thing, ModuleType)


def is_member(thing: Any, name: str) -> bool:
    """Whether that attribute is read from the object, and not from its dictionary."""
    if isinstance(thing, Variable) and name in ("_array", "_grad", "_loss_scale"):
        # A parameter makes its first gradient when asked.
        return name == "_array" or is_loose(thing)
    if isinstance(thing, FunctionType):
        return name in _TITLES
    member = None if isinstance(thing, type) else getattr(type(thing), name, None)
    return isinstance(member, types.MemberDescriptorType) or member is Variable.name


def names_in(thing: Any) -> list[str]:
    """Those of its own attributes."""
    if isinstance(thing, type) and is_compiled(thing):
        return []
    names = [name for name in space_of(thing) or () if type(name) is str]
    if isinstance(thing, FunctionType):
        names += _TITLES
    elif not isinstance(thing, (type, ModuleType)):
        kind: type = type(thing)
        names += ["name", "update_rule"] if isinstance(thing, Variable) else slot_names(kind)
    return names


@functools.lru_cache(1024)
def slot_names(kind: type) -> list[str]:
    """Those in the ``__slots__`` of a class and its bases."""
    members = (
        item for base in kind.__mro__ if not is_compiled(base) for item in vars(base).items()
    )
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def implicit_names(thing: Any) -> Iterable[str]:
    """The attributes that are read with no code naming them."""
    space = space_of(thing) or {}
    if isinstance(thing, Variable):
        return _FIELDS
    if isinstance(thing, type):
        if is_compiled(thing):
            return ()
        hooks = (name for name, member in space.items() if name[:2] == "__" and callable(member))
        return [*space.keys() & ("forward", "__call__")] if is_foreign(thing) else list(hooks)
    if type(thing) is types.SimpleNamespace:  # its == and its repr are C
        return list(space)
    registers = (space.get(name) for name in ("_params", "_persistent", "_children"))
    names = [name for register in registers if type(register) is set for name in sorted(register)]
    return [*names, *space.keys() & ("_params", "_persistent", "_children")]


def is_found(thing: Any, slot: Slot | None) -> bool:
    """Arrays and Variables come and go, with the containers that hold them; so do arguments."""
    if slot is None or isinstance(slot.owner.thing, (set, frozenset)):
        return False
    if is_array(thing) or is_loose(thing):
        return True
    if slot.owner.found and slot.key != "__class__":
        return not is_pinned(thing)
    return _holds_loose(thing, 4)


def _holds_loose(thing: Any, depth: int) -> bool:
    if is_array(thing) or is_loose(thing):
        return True
    plain = type(thing) in (list, dict, COLLECTIONS[0]) or isinstance(thing, tuple)
    if not (depth and plain and len(thing) <= MOST_ITEMS):
        return False
    return any(_holds_loose(each, depth - 1) for _, each in items_of(thing))
