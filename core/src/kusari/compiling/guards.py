"""Before a replay: checks that the state is as the plan assumes, and fetches the plan's inputs."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterator
from itertools import chain, repeat
from operator import attrgetter, contains, getitem, is_
from types import ModuleType
from typing import Any

import numpy

from kusari.compiling.bytecode import REFLECTIVE
from kusari.compiling.frames import Frames
from kusari.compiling.ledger import UNWATCHED
from kusari.compiling.numbers import Arithmetic
from kusari.compiling.objects import is_foreign, serves_library
from kusari.compiling.places import ABSENT, COLLECTIONS, Access, Node, Slot, read, space_of
from kusari.compiling.plan import Value
from kusari.compiling.signatures import Changed, is_number, outline_of, signature, sketch
from kusari.compiling.state import State
from kusari.protocols.lending import lend
from kusari.protocols.parameter import Parameter
from kusari.runtime.registry import to_host

_form = attrgetter("__class__", "shape", "dtype")
#: Takes the objects by number and the registers, and fills one of those in or checks one.
_Step = Callable[[list[Any], list[Any]], None]


def _is_alike(now: Any, old: Any) -> bool:
    """Whether two values that cannot change, or two tuples of such, do the same."""
    if type(now) is type(old) and isinstance(old, tuple):
        return len(now) == len(old) and all(map(_is_alike, now, old))
    return now is old or (type(now) is type(old) and signature(now) == signature(old))


def _step_for(slot: Slot, finds: bool) -> _Step:
    """It holds no object that is found, so that a plan keeps no batch and no graph alive."""
    owner, access, key, title = slot.owner.number, slot.access, slot.key, slot.title
    child, register, kind = slot.child, slot.register, type(slot.old)
    number = -1 if child is None else child.number

    def fail(now: Any) -> Changed:
        return Changed(f"{title} is now {sketch(now)}")

    def find(objects: list[Any], registers: list[Any]) -> None:
        now = objects[number] = read(objects[owner], access, key)
        if type(now) is not kind or outline(now) != expected:
            raise fail(now)

    def match(objects: list[Any], registers: list[Any]) -> None:
        if (now := read(objects[owner], access, key)) is not objects[number]:
            raise fail(now)

    def take(objects: list[Any], registers: list[Any]) -> None:
        now = registers[register or 0] = read(objects[owner], access, key)
        if type(now) is not kind:
            raise fail(now)

    def require(objects: list[Any], registers: list[Any]) -> None:
        if (now := read(objects[owner], access, key)) is not old and not _is_alike(now, old):
            raise fail(now)

    if child is not None and finds:
        outline, expected = outline_of(child.thing), child.outline
        return find
    if child is not None and child.found:
        return match
    old = slot.old
    return require if register is None else take


class _Facts:
    """What must hold of pinned objects. There may be thousands, so the loops run in C."""

    def __init__(self, slots: list[Slot], containers: list[Node], objects: list[Node]) -> None:
        # Guards hold on to these objects' dictionaries, which an assignment can replace.
        spaces = [(node, space_of(node.thing)) for node in objects]
        slots = [*slots, *(Slot(n, Access.MEMBER, "__dict__", each, each) for n, each in spaces)]
        absent = [slot for slot in slots if slot.old is ABSENT]
        members = [s for s in slots if s.old is not ABSENT and s.access is Access.MEMBER]
        entries = [s for s in slots if s.old is not ABSENT and s.access is not Access.MEMBER]
        self._old = [slot.old for slot in members + entries]
        self._places = [(s.owner.thing, s.access, s.key, s.title) for s in members + entries]
        self._members = [s.owner.thing for s in members], [s.key for s in members]
        self._entries = list(map(_space, entries)), [slot.key for slot in entries]
        self._absent = list(map(_space, absent)), [slot.key for slot in absent]
        lists = [node for node in containers if isinstance(node.thing, (list, deque))]
        sets = [node for node in containers if isinstance(node.thing, set)]
        dicts = [node for node in containers if isinstance(node.thing, dict)]
        self._lists = [n.thing for n in lists], [len(n.before) for n in lists]
        self._sets = [n.thing for n in sets], [{each for _, each in n.before} for n in sets]
        self._dicts = [n.thing for n in dicts], [[key for key, _ in n.before] for n in dicts]

    def check(self) -> None:
        if (
            list(map(len, self._lists[0])) != self._lists[1]
            or self._sets[0] != self._sets[1]
            or list(map(list, self._dicts[0])) != self._dicts[1]
        ):
            raise Changed("a list, a set or a dictionary has other elements")
        try:
            now = [*map(object.__getattribute__, *self._members), *map(getitem, *self._entries)]
        except (AttributeError, LookupError, ValueError):
            now = [read(*place[:3]) for place in self._places]
        if not all(map(is_, now, self._old)):
            for place, value, old in zip(self._places, now, self._old, strict=True):
                if value is not old and not _is_alike(value, old):
                    raise Changed(f"{place[3]} is now {sketch(value)}")
        if any(map(contains, *self._absent)):
            key = next(key for space, key in zip(*self._absent, strict=True) if key in space)
            raise Changed(f"there is a new {key!r:.40}")


class _HeldArrays:
    """Finds the NumPy arrays among the attributes of pinned objects, likewise in C."""

    def __init__(self, slots: list[Slot]) -> None:
        self._places = list(map(_space, slots)), [slot.key for slot in slots]
        self._numbers = [slot.child.number for slot in slots if slot.child]
        self._forms = [(numpy.ndarray, *slot.child.outline) for slot in slots if slot.child]
        self._steps = [_step_for(slot, True) for slot in slots]

    @staticmethod
    def takes(slot: Slot) -> bool:
        owner = slot.owner
        is_entry = slot.access is Access.ENTRY and not isinstance(owner.thing, type)
        return is_entry and not owner.found and type(slot.old) is numpy.ndarray

    def find(self, objects: list[Any]) -> None:
        arrays = list(map(dict.get, *self._places))
        if {*map(type, arrays)} == {numpy.ndarray} and list(map(_form, arrays)) == self._forms:
            list(map(objects.__setitem__, self._numbers, arrays))
            return
        for step in self._steps:
            step(objects, [])


def _space(slot: Slot) -> Any:
    return space_of(slot.owner.thing) if slot.access is Access.ENTRY else slot.owner.thing


def _has_entries(node: Node) -> bool:
    """Whether it is an instance, and the run reached into its ``__dict__``."""
    is_instance = not isinstance(node.thing, type) and space_of(node.thing) is not None
    return is_instance and any(access is Access.ENTRY for access, _ in node.slots)


def _is_fact(slot: Slot) -> bool:
    plain = slot.access is not Access.ITEM or type(slot.owner.thing) in (dict, list)
    readable = slot.access is not Access.MEMBER or slot.old is not ABSENT
    found = slot.owner.found or (slot.child is not None and slot.child.found)
    return plain and readable and not found and slot.register is None


def _is_settled(slot: Slot) -> bool:
    """Whether it is in a pinned tuple, and nothing is to be taken from it."""
    finds = slot.register is not None or (slot.child is not None and slot.child.found)
    return isinstance(slot.owner.thing, tuple) and not (slot.owner.found or finds)


class _Names:
    """No object may have gained an attribute that the run looked for."""

    def __init__(self, state: State, nodes: Collection[Node], catches: bool) -> None:
        program = frozenset(state.program_names)
        library = program | state.library_names
        asks = catches or not state.loaded.isdisjoint(("global", name) for name in REFLECTIVE)
        named = [n for n in nodes if isinstance(n.before, dict) and _may_gain_names(n, asks)]
        self._bare = [
            node.number
            for node in nodes
            if isinstance(node.thing, COLLECTIONS) and space_of(node.thing) is not None
        ]
        self._numbers = [node.number for node in named]
        self._known = [
            {*UNWATCHED, *node.before, *(key for _, key in node.slots)} for node in named
        ]
        self._passed: tuple[list[int], list[str]] | None = None
        self._sought = [
            None if node.wide or node.probed else library if _is_read_by_library(node) else program
            for node in named
        ]

    def check(self, objects: list[Any]) -> None:
        if self._bare and any(vars(objects[number]) for number in self._bare):
            raise Changed("a container has attributes")
        things = list(map(objects.__getitem__, self._numbers))
        spaces = list(map(vars, things))
        if (names := (list(map(len, spaces)), list(chain.from_iterable(spaces)))) == self._passed:
            return
        for thing, known, sought in zip(things, self._known, self._sought, strict=True):
            for name in vars(thing).keys() - known:
                special = isinstance(thing, type) and callable(vars(thing)[name])
                if sought is None or name in sought or (special and name[:2] == "__"):
                    raise Changed(f"a {type(thing).__name__} has a new attribute {name}")
                known.add(name)
        self._passed = names


def _is_read_by_library(node: Node) -> bool:
    return serves_library(node.thing) and not isinstance(node.thing, Parameter)


def _may_gain_names(node: Node, asks: bool) -> bool:
    """Parameters are many, and only a program that ``asks`` can tell what one lacks."""
    if isinstance(node.thing, (type, ModuleType)):
        return not is_foreign(node.thing)
    exempt = node.is_wrapper or (type(node.thing) is Parameter and not asks)
    return space_of(node.thing) is not None and not exempt


class Guards:
    """Does for a replay the reads that the recorded run may have done.

    Args:
        state: That of the recorded run, when it is over.
        needless: The slots that it did not read after all.
        arithmetic: What it computed of live numbers.
        used: The inputs that the plan takes.
        lent: Those of them that it only borrows from parameters: see ``protocols.lending``.
        frames: What is known of its code.

    Attributes:
        values: What :meth:`fetch` gives inputs for. A memo for each borrowed one follows them.
        borrowed: The last of those.
        reached: The numbers of the objects that a replay has.
        assumes_values: Whether the plan holds only while some array has the same elements.
    """

    def __init__(
        self,
        state: State,
        needless: Collection[Slot],
        arithmetic: Arithmetic,
        used: Collection[Value],
        lent: Collection[Value],
        frames: Frames,
    ) -> None:
        self._arithmetic, self._compares_identity = arithmetic, "values" in frames.compared
        self._template = [None if node.found else node.thing for node in state.nodes]
        self._steps: list[_Step] = []
        self._trails: dict[int, tuple[int, Access, Any]] = {}
        self._numbers: list[tuple[Hashable, tuple[int, Access, Any], Any]] = []
        nodes, facts, own = self._walk(state, needless)
        pinned = [node for node in nodes if not node.found]
        containers = [node for node in pinned if isinstance(node.before, list)]
        self._facts = _Facts(facts, containers, list(filter(_has_entries, pinned)))
        self._names = _Names(state, nodes, frames.catches)
        self.reached = {node.number for node in nodes}
        self._frozen = [(node.number, node.before) for node in nodes if node.frozen]
        self.assumes_values = bool(self._frozen)
        self._distinct = [node.number for node in nodes if node.found and _has_identity(node)]
        self._pinned = {id(node.thing) for node in pinned}

        arrays = [node for node in nodes if node.value in used]
        self._arrays = [node.number for node in arrays]
        numbers = {value: at for value, at in arithmetic.values.items() if value in used}
        self._registers = list(numbers.values())
        held = {value: slot for value, slot in own.items() if value not in lent}
        self._parameters = [slot.owner.thing for slot in held.values()]
        self._forms = [_form(slot.old) for slot in held.values()]
        self._taken = [place for place, value in enumerate(held) if value in used]
        self.borrowed = [value for value in own if value in lent]
        self._loans = [(own[value].owner.thing, _form(own[value].old)) for value in self.borrowed]
        found = [node.value for node in arrays if node.value is not None]
        self.values = [*found, *numbers, *(v for v in held if v in used), *self.borrowed]

    def _walk(
        self, state: State, needless: Collection[Slot]
    ) -> tuple[list[Node], list[Slot], dict[Value, Slot]]:
        """Make a step for each slot, after the one that finds its owner.

        Returns:
            The nodes that are reached; the slots that need no step, as they are facts; and those
            that hold an array which only a parameter has.
        """
        homes = Counter(slot.child for slot in state.slots if slot not in needless)
        reached = dict.fromkeys([*state.nodes[:2], *(n for n in state.nodes if not n.found)])
        queue, facts, own, held = deque(reached), [], {}, []
        while queue:
            owner = queue.popleft()
            for slot in owner.slots.values():
                if slot in needless or isinstance(owner.thing, (set, frozenset)):
                    continue
                child, place = slot.child, (owner.number, slot.access, slot.key)
                finds = child is not None and child not in reached
                if is_number(slot.old) and slot.register is None:
                    self._numbers.append((slot.path, place, slot.old))
                if child and child.value and homes[child] == 1 and is_parameter_array(slot):
                    own[child.value] = slot
                elif _is_fact(slot):
                    facts.append(slot)
                elif not _is_settled(slot):
                    if finds and _HeldArrays.takes(slot):
                        held.append(slot)
                    else:
                        self._steps.append(_step_for(slot, finds))
                    if child is not None and finds:
                        reached[child], self._trails[child.number] = None, place
                        queue.append(child)
        self._held = _HeldArrays(held)
        return list(reached), facts, own

    def fetch(self, args: Any, kwargs: Any) -> tuple[list[Any], list[Any], list[Any]]:
        """The objects by number, the registers, and the inputs. It may raise ``Changed``."""
        objects, registers = self._template.copy(), self._arithmetic.registers.copy()
        objects[0], objects[1] = args, kwargs
        self._facts.check()
        self._held.find(objects)
        for step in self._steps:
            step(objects, registers)
        self._names.check(objects)
        identities = set(map(id, map(objects.__getitem__, self._distinct)))
        if len(identities) < len(self._distinct) or not self._pinned.isdisjoint(identities):
            raise Changed("other objects than before are one and the same")
        for number, content in self._frozen:
            if to_host(objects[number]).tobytes() != content:
                raise Changed("an array whose values it looks at has others")
        self._arithmetic.repeat(registers)
        inputs = [
            *map(objects.__getitem__, self._arrays),
            *map(registers.__getitem__, self._registers),
            *map(self._parameter_arrays().__getitem__, self._taken),
        ]
        if self._compares_identity:
            owners = (*self._parameters, *(param for param, _ in self._loans))
            if not identities.isdisjoint(id(param._array) for param in owners):
                raise Changed("an array is now that of a parameter")
        if self._loans:
            for part in zip(*self._borrow(), strict=True):
                inputs += part
        return objects, registers, inputs

    def _parameter_arrays(self) -> list[Any]:
        arrays = list(map(getattr, self._parameters, repeat("_array")))
        try:
            if list(map(_form, arrays)) == self._forms:
                return arrays
        except AttributeError:
            pass
        return list(map(_checked, self._parameters, arrays, self._forms))

    def _borrow(self) -> Iterator[tuple[Any, dict[str, Any] | None]]:
        for param, form in self._loans:
            array, memo = lend(param) or (param._array, None)
            yield _checked(param, array, form), memo

    def frozen_arrays(self, objects: list[Any]) -> list[Any]:
        """Those whose values the plan assumes."""
        return [objects[number] for number, _ in self._frozen]

    def moved_numbers(self, args: Any, kwargs: Any) -> Iterator[Hashable]:
        """The paths of the numbers that the plan takes for fixed, and that have moved."""

        def look_up(owner: int, access: Access, key: Any) -> Any:
            if owner in self._trails:
                return read(look_up(*self._trails[owner]), access, key)
            return read((args, kwargs)[owner] if owner < 2 else self._template[owner], access, key)

        for path, place, old in self._numbers:
            if type(now := look_up(*place)) is type(old) and not _is_alike(now, old):
                yield path


def is_parameter_array(slot: Slot) -> bool:
    """Whether it is the array of a parameter."""
    return slot.key == "_array" and isinstance(slot.owner.thing, Parameter)


def _has_identity(node: Node) -> bool:
    """Whether a run could tell it from its equal."""
    if node.value is not None:
        return node.visible
    return node.number > 1 and not isinstance(node.thing, tuple)


def _checked(param: Parameter, array: Any, form: tuple[Any, ...]) -> Any:
    if type(array) is not form[0] or _form(array) != form:
        raise Changed(f"array of Parameter {param.name!r} is now {sketch(array)}")
    return array
