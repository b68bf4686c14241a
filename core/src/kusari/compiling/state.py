"""Finds all that a recorded run can reach of what was there before it.

Whatever code reads, it reaches from its arguments, its globals and its closure, by the attribute
names in it. So each name that a function brings is followed through every object reached so far,
before that function runs. Objects that the run makes itself are never met on the way.
"""

from __future__ import annotations

import contextlib
import enum
import importlib.util
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Hashable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy

from kusari.autograd.variable import Variable
from kusari.compiling import purity
from kusari.compiling.bytecode import REFLECTIVE, Name, Summary, fields_in
from kusari.compiling.ledger import UNWATCHED, Ledger
from kusari.compiling.numbers import Number
from kusari.compiling.objects import (
    C_FUNCTIONS,
    INERT,
    MOST_ITEMS,
    PARTS,
    VALUES,
    has_own_code,
    implicit_names,
    is_compiled,
    is_foreign,
    is_found,
    is_member,
    is_wrapper,
    names_in,
    objection_to,
    serves_library,
)
from kusari.compiling.places import (
    ABSENT,
    COLLECTIONS,
    Access,
    Node,
    Slot,
    items_of,
    read,
    space_of,
)
from kusari.compiling.signatures import is_number
from kusari.compiling.stand_ins import Traced
from kusari.compiling.tracer import is_traceable
from kusari.protocols.link import Link
from kusari.runtime.configuration import GlobalConfig
from kusari.runtime.registry import is_array, to_host

if TYPE_CHECKING:
    from kusari.compiling.interception import Interception

#: Beyond so many places, or bytes of arrays to compare, checking costs more than a replay saves.
MOST_PLACES, MOST_FROZEN = 100_000, 1 << 22
_SMALL = 1 << 16
#: Through these the program sees more than a plan knows of.
_INSIGHTS = (
    "creator",
    "creator_node",
    "node",
    "observation",
    "__closure__",
    "__globals__",
    "Hashable",
)


class Reach(enum.IntEnum):
    """Who gets hold of an object."""

    HIDDEN = 0  # at most the library
    BLIND = 1  # the program, but only to append to it
    KEYED = 2  # the program, but only to assign an item or to append to one
    VISIBLE = 3  # the program, as it is
    MASKED = 4  # the program, which can be given a stand-in


class State(Ledger):
    """Enters into the ledger what each name leads to.

    Args:
        live: The paths of the numbers that get stand-ins.

    Attributes:
        loaded: The names that the program's code loads.
        has_two_faces: Whether the program may get one array both as it is and as a stand-in.
        suspects: The impure functions that it names, and may not have called.
    """

    def __init__(self, recorder: Interception, live: Collection[Hashable]) -> None:
        super().__init__(recorder)
        self._live = live
        self.loaded: set[Name] = set()
        self.suspects: list[Any] = []
        self.library_names: set[str] = set()
        self.program_names: dict[str, Reach] = {}
        self.stored_names: set[str] = set()
        self.library_stores: set[str] = set()
        self._holders: dict[str, list[Node]] = defaultdict(list)
        self._objects: list[Node] = []
        self._functions: dict[CodeType, list[Node]] = defaultdict(list)
        self._summaries: dict[CodeType, Summary] = {}
        self._reach: dict[Slot, Reach] = {}
        self._queue: deque[tuple[Slot, Reach]] = deque()
        self._all_wide = self.has_two_faces = False

    def has_function(self, code: CodeType) -> bool:
        """Whether a function with that code is among the nodes."""
        return code in self._functions

    def take(self, args: tuple[Any, ...], kwargs: dict[str, Any], *roots: Any) -> tuple[Any, Any]:
        """Begin with a call's arguments, and return them with stand-ins."""
        nodes = [self._new_node(each, place, True) for place, each in enumerate((args, kwargs))]
        for root in roots:
            self._visit(root, Reach.VISIBLE)
        self._settle()
        for node in nodes:
            self._open(node, Reach.MASKED)
        self._settle()
        return nodes[0].shown, kwargs

    def name_in_library(self, summary: Summary) -> None:
        """Follow the names of a function of Kusari's, through objects of Kusari's classes."""
        self.library_stores.update(name for _, name in summary.stores)
        for space, name in (*summary.loads, *summary.blind):
            if space == "attribute" and name not in self.library_names:
                self.library_names.add(name)
                self._follow_name(name)
        self._settle()

    def name_in_program(self, frame: FrameType, summary: Summary) -> None:
        """Follow the names of a function that is about to run."""
        self.loaded.update(summary.loads)
        self._summaries[frame.f_code] = summary
        for function in self._functions.get(frame.f_code, ()):
            self._open_closure(function, summary)
        for name in sorted({*summary.loads, *summary.blind, *summary.stores}):
            if name[0] == "attribute":
                self._name(name[1], _reach_of(summary, name), name in summary.stores)
            elif name[0] == "global":
                self._global(frame, name[1], _reach_of(summary, name), name in summary.stores)
        for imported in summary.imports:
            with contextlib.suppress(ImportError, KeyError):
                path = importlib.util.resolve_name(imported, frame.f_globals.get("__package__"))
                for module in (path, path.partition(".")[0]):
                    self._visit(sys.modules[module], Reach.VISIBLE)
        self._settle()

    def name_by_library(self, thing: Any, name: str) -> None:
        """The library is about to hand the program an attribute."""
        if (node := self.node_of(thing)) is not None:
            self._attribute(node, name, Reach.MASKED)
            self._settle()

    def probe(self, thing: Any) -> None:
        """The library may read any attribute of a link."""
        node = self.node_of(thing)
        if node is not None and isinstance(thing, Link) and not node.probed:
            node.probed = True
            for name in names_in(thing):
                self._attribute(node, name, Reach.HIDDEN, loaded=True)
            self._settle()

    def reflect(self, *things: Any) -> None:
        """The program may reach any attribute of these; if there are none, of any object."""
        self._all_wide |= not things
        for node in map(self.node_of, things) if things else list(self._objects):
            if node is not None:
                self._widen(node)
        self._settle()

    def _name(self, name: str, reach: Reach, stored: bool) -> None:
        if name in _INSIGHTS and reach > Reach.HIDDEN:
            self._recorder.give_up(f"looks at .{name}")
        if name in ("xp", "get_array_module"):
            self._visit(numpy, Reach.VISIBLE)
        if stored:
            self.stored_names.add(name)
        self.program_names[name] = max(reach, self.program_names.get(name, reach))
        self._follow_name(name)

    def _global(self, frame: FrameType, name: str, reach: Reach, stored: bool) -> None:
        for space in (frame.f_globals, frame.f_builtins):
            owner = self.node_of(space) or self._new_node(space, id(space), False)
            slot = self._slot(owner, Access.ITEM, name)
            slot.name = name
            slot.loaded |= reach > Reach.HIDDEN
            slot.stored |= stored
            self._queue.append((slot, min(reach, Reach.VISIBLE)))
            if slot.old is not ABSENT or reach is Reach.HIDDEN:
                break

    def _follow_name(self, name: str) -> None:
        for node in self._holders.get(name, ()):
            self._follow_attribute(node, name)

    def _follow_attribute(self, node: Node, name: str) -> None:
        thing = node.thing
        if node.wide:
            self._attribute(node, name, Reach.MASKED)
        elif name in self.program_names:
            self._attribute(node, name, self.program_names[name])
        is_name = name == "name" and isinstance(thing, Variable)
        if name in self.library_names and serves_library(thing) and not is_name:
            self._attribute(node, name, Reach.HIDDEN, loaded=True)

    def _attribute(self, node: Node, name: str, reach: Reach, loaded: bool = False) -> None:
        thing = node.thing
        if name in UNWATCHED or (name == "_array" and isinstance(thing, Variable)):
            return
        if isinstance(thing, ModuleType):
            if name == "random" and purity.is_ours(thing.__name__) and reach:
                self._recorder.give_up(f"calls {thing.__name__}.random")
            slot = self._slot(self._space_of(thing), Access.ITEM, name)
        else:
            slot = self._slot(node, Access.MEMBER if is_member(thing, name) else Access.ENTRY, name)
        slot.loaded |= loaded or reach > Reach.HIDDEN
        slot.stored |= node.wide or name in self.stored_names
        shared = isinstance(thing, (type, ModuleType))
        self._queue.append((slot, min(reach, Reach.VISIBLE) if shared else reach))

    def _widen(self, node: Node) -> None:
        thing = node.thing
        if node.wide or not isinstance(node.before, dict):
            return
        if isinstance(thing, (type, ModuleType)) and is_foreign(thing):
            name = getattr(thing, "__name__", "")
            if isinstance(thing, ModuleType) and not name.startswith(("kusari", "chainer")):
                self._recorder.give_up(f"may reach any attribute of {name}")
            return
        node.wide = True
        for name in names_in(thing):
            if not (isinstance(thing, (type, ModuleType)) and name.startswith("__")):
                self._attribute(node, name, Reach.MASKED)
        for base in thing.__mro__[1:] if isinstance(thing, type) else type(thing).__mro__:
            if known := self.node_of(base):
                self._widen(known)

    def _settle(self) -> None:
        """Follow the slots that wait. It is no recursion, since objects may form long chains."""
        while self._queue and self._recorder.obstacle is None:
            self._follow(*self._queue.popleft())
            if len(self.slots) > MOST_PLACES:
                self._recorder.give_up("can reach too many objects to check them all")
        self._queue.clear()

    def _follow(self, slot: Slot, reach: Reach) -> None:
        if self._reach.get(slot, -1) >= reach:
            return
        self._reach[slot], shown = reach, slot.old
        settable = not isinstance(slot.owner.thing, (type, tuple, set, frozenset))
        is_intact = not (slot.overwritten or slot.is_changed())
        if type(shown) is str and "{" in shown and reach > Reach.HIDDEN:
            for name in fields_in(shown):
                self._name(name, Reach.VISIBLE, False)
        elif is_number(shown):
            can_mask = is_intact and (settable or slot.owner.shown is not slot.owner.thing)
            if can_mask and slot.path in self._live:
                if slot.register is None:
                    slot.register = self._recorder.arithmetic.hold(shown)
                shown = Number(self._recorder, slot.register)
        elif (child := self._visit(shown, reach, slot)) is not None:
            slot.child, shown = child, child.shown if reach is Reach.MASKED else shown
        if shown is not slot.old and is_intact:
            slot.shown = shown
            if settable:
                slot.put(shown)

    def _visit(self, thing: Any, reach: Reach, slot: Slot | None = None) -> Node | None:
        if isinstance(thing, Traced):
            self._recorder.give_up("meets an array that another recording stands in for")
            return None
        if reach > Reach.HIDDEN and isinstance(thing, (numpy.void, GlobalConfig)):
            self._recorder.give_up(f"uses a {type(thing).__name__}, whose state it cannot see")
        if thing is ABSENT or (isinstance(thing, VALUES) and not has_own_code(thing)):
            return None
        node = self.node_of(thing)
        if node is None:
            found = is_found(thing, slot)
            node = self._new_node(thing, slot.path if found and slot else id(thing), found)
        if callable(thing) and not isinstance(thing, COLLECTIONS):
            reach = max(reach, Reach.VISIBLE)  # the library may call it
        if is_array(thing):
            self._array(node, reach)
            node.homes.add(slot)
            self.has_two_faces |= node.frozen and (len(node.homes) > 1 or node.shown is not thing)
        elif isinstance(thing, COLLECTIONS):
            self._open(node, reach)
        if space_of(thing) is not None or not isinstance(thing, COLLECTIONS):
            self._object(node, reach, slot)
        node.visible |= reach >= Reach.VISIBLE
        return node

    def _array(self, node: Node, reach: Reach) -> None:
        array, recorder = node.thing, self._recorder
        if not is_traceable(array):
            return recorder.give_up(f"uses a {type(array).__name__} of {array.dtype}")
        tracer = recorder.input(array)
        node.value = tracer._value
        if reach is Reach.MASKED:
            node.shown = tracer
        elif reach > Reach.HIDDEN:
            node.frozen = True
        if reach > Reach.HIDDEN and node.before is None:
            is_argument = _root(node.path) in (0, 1) and not node.frozen
            size = array.size * array.dtype.itemsize
            if node.frozen and size > MOST_FROZEN:
                recorder.give_up("uses a large global array; pass it as an argument")
            elif node.frozen or (size <= _SMALL and not is_argument):
                with recorder.paused():
                    node.before = to_host(array).tobytes()

    def _open(self, node: Node, reach: Reach) -> None:
        """Take in a container's elements."""
        thing = node.thing
        if reach is Reach.BLIND and type(thing) is list and not node.found and node.before is None:
            node.length = len(thing) if node.length is None else node.length
            return
        if len(thing) > MOST_ITEMS:
            if reach:
                self._recorder.give_up(f"can reach a {type(thing).__name__} of {len(thing)} items")
            return
        if not isinstance(node.before, list):
            node.before, node.length = items_of(thing)[: node.length], None
        plain = type(thing) in (list, dict, tuple) or node.found
        reach = reach if plain else min(reach, Reach.VISIBLE)
        reach = Reach.BLIND if reach is Reach.KEYED else reach
        rebuilds = isinstance(thing, tuple) and reach is Reach.MASKED and node.shown is thing
        node.shown = None if rebuilds else node.shown
        for key, element in node.before:
            slot = self._slot(node, Access.ITEM, key, element)
            slot.loaded = True
            self._visit(key, min(reach, Reach.VISIBLE))
            if rebuilds:
                self._follow(slot, reach)
            else:
                self._queue.append((slot, reach))
        if rebuilds:
            shown = [node.slots[Access.ITEM, key].shown for key, _ in node.before]
            same = all(map(operator.is_, shown, thing))
            node.shown = thing if same else tuple.__new__(type(thing), shown)
            self._by_id[id(node.shown)] = node

    def _object(self, node: Node, reach: Reach, slot: Slot | None) -> None:
        thing = node.thing
        if reach >= Reach.BLIND and not node.visible:
            self._judge(thing, slot)
        if isinstance(node.before, dict) or is_array(thing) or isinstance(thing, INERT):
            return
        if isinstance(thing, FunctionType):
            self._function(node)
        for name in PARTS.get(type(thing), ()):
            if not isinstance(part := getattr(thing, name), (ModuleType, type(None))):
                self._part(node, name, Reach.VISIBLE, part)
        if isinstance(thing, COLLECTIONS):
            if space_of(thing):
                self._recorder.give_up(f"uses a {type(thing).__name__} with attributes")
            self._visit(type(thing), Reach.VISIBLE)
            return
        node.before = dict(space_of(thing) or {})
        if is_wrapper(thing):
            is_link = isinstance(thing, Link)
            node.is_wrapper = True
            node.before = {k: v for k, v in node.before.items() if k[0] != "_" and not is_link}
            self._part(node, "_compiled_link" if is_link else "_function", Reach.VISIBLE)
            for name in node.before:
                self._holders[name].append(node)
                self._follow_attribute(node, name)
            return
        self._objects.append(node)
        if isinstance(thing, type):
            for base in (*thing.__bases__, type(thing)):
                self._visit(base, Reach.HIDDEN if is_compiled(base) else Reach.VISIBLE)
        elif not (is_compiled(type(thing)) or isinstance(thing, ModuleType)):
            self._part(node, "__class__", Reach.VISIBLE)
        for name in names_in(thing):
            self._holders[name].append(node)
            self._follow_attribute(node, name)
        for name in implicit_names(thing):
            self._attribute(node, name, Reach.HIDDEN, loaded=True)
        if isinstance(thing, Variable):
            self._part(node, "_array", Reach.HIDDEN)
        if self._all_wide:
            self._widen(node)

    def _part(self, node: Node, name: str, reach: Reach, old: Any = ABSENT) -> Slot:
        slot = self._slot(node, Access.MEMBER, name, old)
        slot.loaded = True
        self._queue.append((slot, reach))
        return slot

    def _function(self, node: Node) -> None:
        function = node.thing
        if purity.is_ours(function.__globals__.get("__name__")):
            self._visit(vars(function).get("__wrapped__"), Reach.VISIBLE)
            for cell in function.__closure__ or ():  # a wrapper's, such as static_graph's
                if callable(wrapped := read(cell, Access.MEMBER, "cell_contents")):
                    self._visit(wrapped, Reach.VISIBLE)
            return
        self._functions[function.__code__].append(node)
        if summary := self._summaries.get(function.__code__):
            self._open_closure(node, summary)
        self._part(node, "__code__", Reach.HIDDEN)

    def _open_closure(self, node: Node, summary: Summary) -> None:
        function = node.thing
        for name in ("__defaults__", "__kwdefaults__"):
            self._part(node, name, Reach.VISIBLE)
        cells = function.__closure__ or ()
        if node.found and cells:
            holder = self._follow_at_once(self._slot(node, Access.MEMBER, "__closure__"), True)
        for place, (name, cell) in enumerate(
            zip(function.__code__.co_freevars, cells, strict=True)
        ):
            owner = self.node_of(cell)
            if node.found:
                owner = self._follow_at_once(self._slot(holder, Access.ITEM, place), True)
            owner = owner or self._new_node(cell, id(cell), False)
            slot, reach = (
                self._slot(owner, Access.MEMBER, "cell_contents"),
                _reach_of(summary, ("cell", name)),
            )
            slot.loaded |= reach > Reach.HIDDEN
            slot.name = name
            slot.stored |= ("cell", name) in summary.stores
            self._queue.append((slot, reach))

    def _judge(self, thing: Any, slot: Slot | None) -> None:
        """Give up if the program may do with this what no guard would show."""
        if not isinstance(thing, C_FUNCTIONS):
            if objection := objection_to(thing):
                self._recorder.give_up(objection)
            return
        goes_by_its_name = slot is not None and slot.key == thing.__name__
        if thing.__name__ in REFLECTIVE and not goes_by_its_name:
            self._all_wide = True
            for node in list(self._objects):
                self._widen(node)
        elif not purity.is_pure_builtin(thing):
            is_global = slot is not None and slot.access is not Access.MEMBER
            if is_global and goes_by_its_name and purity.is_seen_when_called(thing):
                self.suspects.append(thing)
            else:
                title = purity.title_of(thing).removeprefix("builtins.")
                self._recorder.give_up(f"may call {title}")


def _reach_of(summary: Summary, name: Name) -> Reach:
    if name in summary.loads:
        return Reach.MASKED
    if name in summary.keyed:
        return Reach.KEYED
    return Reach.BLIND if name in summary.blind else Reach.HIDDEN


def _root(path: Hashable) -> Hashable:
    while type(path) is tuple:
        path = path[0]
    return path
