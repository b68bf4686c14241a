"""What the code that a replay calls back can get at, whether or not the recorded run did."""

from __future__ import annotations

import enum
import functools
from collections import OrderedDict, defaultdict, deque
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from kusari.compiling.bytecode import summary_of
from kusari.compiling.objects import is_foreign, slot_names
from kusari.compiling.places import ABSENT, COLLECTIONS, Access, items_of, read, space_of
from kusari.compiling.purity import Trust, is_ours, trust_of
from kusari.compiling.signatures import ATOMS
from kusari.compiling.stand_ins import Traced, traced_in
from kusari.compiling.state import State
from kusari.runtime.device import Device
from kusari.runtime.registry import is_array

_FEW_ITEMS, _ANY = 256, "any name"
_VALUES = (*ATOMS, range, type(...), enum.Enum, Device, ModuleType)
_METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)
#: The containers that can change.
MUTABLE = (list, dict, set, deque, OrderedDict)
#: Their methods that are known to leave them as they are.
_READING = {"copy", "count", "get", "index", "items", "keys", "values"}
#: The functions of Python, NumPy and Kusari that may change a container.
_REACHING_IN = {"eval", "exec", "report_scope", "scope", "shuffle"}


def _parts(thing: Any) -> list[Any]:
    """What it holds, other than by attribute names."""
    if isinstance(thing, FunctionType):
        cells = [read(cell, Access.MEMBER, "cell_contents") for cell in thing.__closure__ or ()]
        return [*cells, thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, (*_METHODS, staticmethod, classmethod)):
        return [getattr(thing, name, None) for name in ("__func__", "__self__")]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if isinstance(thing, COLLECTIONS) and len(thing) <= _FEW_ITEMS:
        return [each for _, each in items_of(thing)]
    kinds = thing.__bases__ if isinstance(thing, type) else [type(thing)]
    return [kind for kind in kinds if not is_foreign(kind)]


def _attributes(thing: Any) -> dict[str, Any]:
    is_closed = isinstance(thing, (type, ModuleType)) and is_foreign(thing)
    kind: type = type(thing)
    slots = {name: read(thing, Access.MEMBER, name) for name in slot_names(kind)}
    return {} if is_closed else slots | dict(space_of(thing) or {})


def is_lasting(state: State, thing: Any) -> bool:
    """Whether a replay may give a callback this very object: it is older, or can never change.

    So no function, class or other object that the program has made in the run is, whatever it
    holds at present. Kusari's own closures, such as those that send messages, keep their cells.
    """
    if isinstance(thing, Traced):
        return False
    if (node := state.node_of(thing)) is not None:
        return not (node.found or traced_in(thing))
    if type(thing) is slice:
        return is_lasting(state, (thing.start, thing.stop, thing.step))
    if isinstance(thing, (tuple, frozenset)) and not space_of(thing):
        return all(is_lasting(state, each) for each in (type(thing), *thing))
    if isinstance(thing, _METHODS):
        return is_lasting(state, tuple(_parts(thing)))
    if isinstance(thing, FunctionType):
        parts = tuple(_parts(thing))
        is_nested = any(isinstance(x, FunctionType) and not state.node_of(x) for x in parts)
        is_library = trust_of(str(thing.__globals__.get("__name__"))) is Trust.LIBRARY
        return is_library and not is_nested and is_lasting(state, parts)
    if isinstance(thing, type):
        return is_foreign(thing)
    return isinstance(thing, _VALUES)


def can_be_given(state: State, thing: Any) -> bool:
    """Whether it is lasting, an array or a stand-in, or a tuple of such things."""
    if isinstance(thing, Traced) or is_array(thing):
        return True
    if isinstance(thing, tuple) and not space_of(thing) and is_lasting(state, type(thing)):
        return all(can_be_given(state, each) for each in thing)
    return is_lasting(state, thing)


def _is_kin(function: FunctionType, space: dict[str, Any]) -> bool:
    """Whether it is the program's. An installed library knows nothing of the program's state."""
    modules = [str(each.get("__name__")) for each in (function.__globals__, space)]
    same_package = len({module.partition(".")[0] for module in modules}) == 1
    is_installed = "-packages" in function.__code__.co_filename
    return trust_of(modules[0]) is Trust.PROGRAM and (same_package or not is_installed)


class Behind(NamedTuple):
    """The program's code that a function may run, and the objects that this may get at."""

    code: set[CodeType]
    objects: list[Any]

    def may_keep(self) -> bool:
        """Whether it may assign an attribute, a global or a cell."""
        return any(summary_of(code).stores for code in self.code)

    def only_reads(self, container: Any) -> bool:
        """Whether nothing in it could change that container, whichever branches it takes."""
        summaries = list(map(summary_of, self.code))
        names = {name for each in summaries for _, name in (*each.loads, *each.blind)}
        return (
            type(container) in MUTABLE
            and not any(each.edits or each.reflects or each.imports for each in summaries)
            and names.isdisjoint(_REACHING_IN.union(dir(container)) - _READING)
            and all(map(self._is_known, self.objects))
        )

    def _is_known(self, thing: Any) -> bool:
        """Whether handing it a container runs no code but this, Kusari's or an array library's."""
        if isinstance(thing, FunctionType):
            return thing.__code__ in self.code or is_ours(thing.__globals__.get("__name__"))
        if isinstance(thing, ModuleType):
            is_ours_or_math = is_ours(thing.__name__) or thing.__name__ == "math"
            return is_ours_or_math or not is_foreign(thing)
        if isinstance(thing, type):
            return thing is object or is_ours(thing.__module__) or not is_foreign(thing)
        plain = (*_VALUES, *COLLECTIONS, SimpleNamespace, MethodType, functools.partial, property)
        is_plain = isinstance(thing, (*plain, staticmethod, classmethod)) or thing is ABSENT
        return is_plain or is_array(thing) or self._is_known(type(thing))


def behind(code: CodeType, space: dict[str, Any], arguments: list[Any]) -> Behind:
    """For a function, given with its globals and its arguments."""
    found, names, stack = set[CodeType](), set[str](), list[Any]()
    seen: dict[int, Any] = {}
    unnamed: dict[str, list[Any]] = defaultdict(list)

    def enter(code: CodeType, space: dict[str, Any]) -> None:
        found.add(code)
        if summary_of(code).reflects:
            names.add(_ANY)
            stack.extend(each for name in list(unnamed) for each in unnamed.pop(name))
        for kind, name in (*summary_of(code).loads, *summary_of(code).blind):
            if kind == "global":
                stack.append(space.get(name))
            elif kind == "attribute":
                names.add(name)
                stack.extend(unnamed.pop(name, ()))
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                enter(inner, space)

    enter(code, space)
    stack += arguments
    while stack:
        if id(thing := stack.pop()) in seen or isinstance(thing, Traced):
            continue
        seen[id(thing)] = thing
        stack += _parts(thing)
        for name, value in _attributes(thing).items():
            is_special = str(name).startswith("__") and name != "__init__" and callable(value)
            is_named = name in names or _ANY in names or is_special
            (stack if is_named else unnamed[name]).append(value)
        if isinstance(thing, FunctionType) and _is_kin(thing, space):
            enter(thing.__code__, thing.__globals__)
    return Behind(found, list(seen.values()))
