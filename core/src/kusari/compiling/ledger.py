"""The objects that a recorded run has reached, and the places in them."""

from __future__ import annotations

from collections.abc import Hashable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kusari.compiling.objects import is_member
from kusari.compiling.places import ABSENT, Access, Node, Slot, read
from kusari.compiling.signatures import outline_of

if TYPE_CHECKING:
    from kusari.compiling.interception import Interception

#: Bookkeeping that has no bearing on what a step computes.
_UNWATCHED = """
    _assigned_in_scope _compiled_methods _first_grad _given_rule _grad_assigned _grad_dtype
    _grad_retained _loan _node _readers _stepped_at _twins _unapplied_node
    _updating _within_init_scope
"""
UNWATCHED = frozenset(_UNWATCHED.split())


class Ledger:
    """One node for each object, and one slot for each place.

    Attributes:
        nodes: By number. The first two are the positional and the keyword arguments.
    """

    def __init__(self, recorder: Interception) -> None:
        self._recorder = recorder
        self.nodes: list[Node] = []
        self.slots: list[Slot] = []
        self._by_id: dict[int, Node] = {}

    def node_of(self, thing: Any) -> Node | None:
        """That of an older object, or of a tuple that is shown for one."""
        return self._by_id.get(id(thing))

    def close(self) -> None:
        """Break the cycles among the nodes, so that the stand-ins and their arrays go at once."""
        for each in (*self.nodes, *self.slots):
            vars(each).clear()

    def _new_node(self, thing: Any, path: Hashable, found: bool) -> Node:
        node = self._by_id[id(thing)] = Node(thing, len(self.nodes), path, found, thing)
        self.nodes.append(node)
        if found:
            with self._recorder.paused():
                node.outline = outline_of(thing)(thing)
        return node

    def _slot(self, owner: Node, access: Access, key: Any, old: Any = ABSENT) -> Slot:
        slot = owner.slots.get((access, key))
        if slot is None:
            if access is Access.ENTRY and isinstance(owner.before, dict):
                old = owner.before.get(key, ABSENT)
            elif old is ABSENT:
                old = read(owner.thing, access, key)
            slot = owner.slots[access, key] = Slot(owner, access, key, old, old)
            self.slots.append(slot)
        return slot

    def slot_of(self, thing: Any, name: str) -> Slot | None:
        """That of an attribute of an older object."""
        node = self.node_of(thing)
        if node is None or name in UNWATCHED or not isinstance(node.before, dict):
            return None
        if isinstance(thing, ModuleType):
            known = self._space_of(thing).slots.get((Access.ITEM, name))
            return known or self._slot(node, Access.ENTRY, name)
        return self._slot(node, Access.MEMBER if is_member(thing, name) else Access.ENTRY, name)

    def _follow_at_once(self, slot: Slot, found: bool) -> Node:
        """The node in a slot, with nothing in it followed yet."""
        slot.loaded = True
        slot.child = self.node_of(slot.old) or self._new_node(slot.old, slot.path, found)
        return slot.child

    def _space_of(self, module: ModuleType) -> Node:
        return self.node_of(vars(module)) or self._new_node(vars(module), id(module), False)
