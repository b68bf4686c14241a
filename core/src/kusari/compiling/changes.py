"""What a recorded run did to the older objects, and how to put real objects back into them."""

from __future__ import annotations

import gc
import operator
import threading
import types
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from kusari.autograd.function_node import FunctionNode
from kusari.autograd.variable import Variable
from kusari.compiling.objects import serves_library, slot_names
from kusari.compiling.places import (
    ABSENT,
    COLLECTIONS,
    MAPPINGS,
    Access,
    Node,
    Slot,
    items_of,
    read,
    space_of,
    write,
)
from kusari.compiling.purity import is_ours
from kusari.compiling.stand_ins import Traced, real
from kusari.compiling.state import State
from kusari.optimizer import Hyperparameter, Optimizer, UpdateRule
from kusari.runtime.containers import mapped
from kusari.runtime.registry import to_host

if TYPE_CHECKING:
    from kusari.compiling.interception import Interception

STEERING = (Optimizer, UpdateRule, Hyperparameter)
_VARIABLE_FIELDS = ("_array", "_grad", "_loss_scale")
_MOST_STRAYS = 64


class Changes(NamedTuple):
    """All that a replay must repeat.

    Attributes:
        slots: The places that hold something new, which is given with each.
        edits: The lists and dictionaries that were changed, with all their items.
        additions: The lists that were only appended to, with the new elements.
    """

    slots: dict[Slot, Any]
    edits: dict[Node, list[tuple[Any, Any]]]
    additions: dict[Node, list[Any]]


def is_element(slot: Slot) -> bool:
    """Whether it is in a container whose items are compared as a whole."""
    return isinstance(slot.owner.before, list) and slot.access is Access.ITEM


def is_bookkeeping(slot: Slot, counts: dict[int, tuple[Any, Any]]) -> bool:
    """Whether the optimizers' steps, which left these ``counts``, see to it, at a replay too."""
    owner = slot.owner.thing
    if slot.key == "t" and id(owner) in counts:
        return slot.now() is counts[id(owner)][1]
    own = isinstance(owner, (*STEERING, Variable)) and not slot.stored
    return own and slot.key in ("t", "update_rule", "_members", "_adopted", "_displaced")


def is_edited(node: Node) -> bool:
    """Whether it is a container that has other items than before the run."""
    if not isinstance(node.before, list):
        return node.length is not None and len(node.thing) != node.length
    now = items_of(node.thing)
    if len(now) != len(node.before):
        return True
    if isinstance(node.thing, (set, frozenset)):
        return {id(each) for _, each in now} != {id(each) for _, each in node.before}
    return any(
        not (key is old_key or key == old_key) or node.slots[Access.ITEM, old_key].differs(each)
        for (key, each), (old_key, _) in zip(now, node.before, strict=True)
    )


def _add_unnamed_slots(state: State, node: Node) -> None:
    """Those of the attributes that are new, or that the library set by a computed name."""
    thing = node.thing
    by_library = serves_library(thing) and not isinstance(thing, type)
    for name, value in list((space_of(thing) or {}).items()):
        if value is node.before.get(name, ABSENT):
            continue
        stored = node.wide or name in state.stored_names
        is_read = node.wide or bool(state.program_names.get(name))
        cached = is_read and _is_cached(thing, name)
        if (stored or by_library or cached) and (slot := state.slot_of(thing, name)):
            slot.stored |= stored
            slot.loaded |= is_read or node.probed or (by_library and name in state.library_names)


def find_changes(state: State) -> Changes:
    """Compare the objects with what they were."""
    for node in list(state.nodes):
        if isinstance(node.before, dict) and not node.is_wrapper:
            _add_unnamed_slots(state, node)
    changed = (s for s in state.slots if not is_element(s) and (s.overwritten or s.is_changed()))
    containers = [node for node in state.nodes if isinstance(node.before, list)]
    appended = [node for node in state.nodes if node.length is not None]
    return Changes(
        {slot: slot.now() for slot in changed},
        {node: items_of(node.thing) for node in containers if is_edited(node)},
        {node: node.thing[node.length :] for node in appended if is_edited(node)},
    )


def vet(changes: Changes, recorder: Interception) -> None:
    """Give up on changes that a replay cannot make, or that may be none of this run's."""
    give_up = recorder.give_up
    for slot, value in list(changes.slots.items()):
        owner = slot.owner.thing
        is_counted = recorder.steps_optimizers and is_bookkeeping(slot, recorder.counts)
        by_itself = slot in recorder.changed_by_callbacks or is_counted
        if by_itself or (value is ABSENT and not slot.is_changed()):
            del changes.slots[slot]
        elif value is ABSENT:
            give_up(f"deletes {slot.title}")
        elif isinstance(owner, STEERING) and recorder.steps_optimizers:
            by_library = str(slot.key).startswith("_") and not slot.stored
            give_up(f"sets {slot.title}; do so outside of the step", passes=by_library)
        elif isinstance(owner, Variable) and slot.key[0] == "_":
            if slot.key not in _VARIABLE_FIELDS:
                recorder.try_again(f"sets {slot.title}")
        elif not (slot.stored or serves_library(owner) or _is_cached(owner, slot.key)):
            recorder.try_again(f"finds that {slot.title} changed meanwhile")
    for node, items in (changes.edits | changes.additions).items():
        kind = type(node.thing)
        if not issubclass(kind, (list, dict)) or node.number < 2:
            if node.number != 1:  # the keyword arguments are the call's own
                give_up(f"changes a {kind.__name__}")
        elif threading.active_count() > 1 and not recorder.made_any(items):
            recorder.try_again(f"cannot tell which thread changed a {kind.__name__}")
    changes.edits.pop(recorder.state.nodes[1], None)
    for node in recorder.state.nodes:
        if isinstance(node.thing, COLLECTIONS) and space_of(node.thing):
            give_up(f"gives a {type(node.thing).__name__} attributes")
        if node.frozen and to_host(node.thing).tobytes() != node.before:
            give_up("writes into an array that it reaches through a global or NumPy")


def _is_cached(owner: Any, name: Any) -> bool:
    """Whether a descriptor, such as ``cached_property``, has filled an attribute in."""
    return type(name) is str and hasattr(getattr(type(owner), name, None), "__get__")


def refill(container: Any, items: Iterable[tuple[Any, Any]]) -> None:
    """Have a list or a dictionary hold just these items."""
    if isinstance(container, list):
        list.__setitem__(container, slice(None), [each for _, each in items])
        return
    base: Any = next(kind for kind in MAPPINGS if isinstance(container, kind))
    base.clear(container)
    for key, each in items:
        base.__setitem__(container, key, each)


def undo(changes: Changes) -> bool:
    """Put all back as it was before the run, if that can be done."""
    if not all(isinstance(node.thing, (list, dict)) for node in changes.edits):
        return False
    for slot in changes.slots:
        if slot.is_changed():
            slot.put(slot.old)
    for node in changes.edits:
        refill(node.thing, node.before)
    for node in changes.additions:
        del node.thing[node.length :]
    return True


def unmask_state(state: State) -> None:
    """Take the stand-ins out of the places where they were put."""
    for slot in state.slots:
        is_masked = slot.shown is not slot.old and not isinstance(slot.owner.thing, tuple)
        if is_masked and slot.now() is slot.shown:
            slot.put(slot.old)
            slot.shown = slot.old


class Unmasking:
    """Replaces the stand-ins in what a run leaves behind. Lists and objects stay the same ones."""

    def __init__(self, state: State) -> None:
        self._state, self._seen = state, dict[int, tuple[Any, Any]]()

    def __call__(self, thing: Any) -> Any:
        if isinstance(thing, Traced) or type(thing) is slice:
            return real(thing)
        if id(thing) in self._seen:
            return self._seen[id(thing)][1]
        node = self._state.node_of(thing)
        if isinstance(thing, tuple):
            parts = list(map(self, tuple.__iter__(thing)))
            same = all(map(operator.is_, parts, tuple.__iter__(thing)))
            new = node.thing if node else thing if same else tuple.__new__(type(thing), parts)
            self._seen[id(thing)] = thing, new
            return new
        self._seen[id(thing)] = thing, thing
        if node is None:
            self.within(thing)
        return thing

    def within(self, thing: Any) -> None:
        """The items and the attributes of a container or an object."""
        if isinstance(thing, (list, dict, deque)):
            for key, each in (items := items_of(thing)):
                if (new := self(each)) is not each:
                    write(thing, Access.ITEM, key, new)
            if isinstance(thing, dict) and any(self(key) is not key for key, _ in items):
                refill(thing, [(self(key), each) for key, each in items_of(thing)])
        elif isinstance(thing, set):
            if masked := [each for _, each in items_of(thing) if self(each) is not each]:
                set.difference_update(thing, masked)
                set.update(thing, map(self, masked))
        elif isinstance(thing, types.CellType):
            if (each := read(thing, Access.MEMBER, "cell_contents")) is not (new := self(each)):
                thing.cell_contents = new
        elif isinstance(thing, Variable):
            space = vars(thing)
            space.update({key: self(space[key]) for key in ("_array", "_grad") if key in space})
            if thing._node is not None:
                thing._node._data = real(thing._node._data)
        elif not (callable(thing) or isinstance(thing, types.ModuleType)):
            self._within_object(thing)

    def _within_object(self, thing: Any) -> None:
        kind: type = type(thing)
        if is_ours(kind.__module__):
            return
        if type(space := space_of(thing)) is dict:
            self.within(space)
        for name in (*slot_names(kind), *["args"] * isinstance(thing, BaseException)):
            if (new := self(each := read(thing, Access.MEMBER, name))) is not each:
                write(thing, Access.MEMBER, name, new)

    def graph(self, functions: Iterable[FunctionNode]) -> None:
        """The functions of the run, and the Variables at their ends."""
        for function in functions:
            for space in (vars(function), vars(function._public)):
                space.update({key: mapped(real, value) for key, value in space.items()})
            outputs = (reference() for reference in function.outputs or ())
            for node in filter(None, (*(function.inputs or ()), *outputs)):
                node._data = real(node._data)
                if (variable := node._variable()) is not None:
                    self.within(variable)

    def strays(self, stand_ins: list[Traced]) -> None:
        """Those that went where nobody was looking. This searches all objects of the process."""
        if 0 < len(stand_ins) <= _MOST_STRAYS:
            for holder in gc.get_referrers(*stand_ins):
                if holder is not stand_ins and not isinstance(holder, (tuple, types.FrameType)):
                    self.within(holder)
