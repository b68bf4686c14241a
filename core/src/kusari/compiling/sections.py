"""One call within a recorded run, and whether its plan is all that it did."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from kusari.autograd.function_node import FunctionNode
from kusari.autograd.variable import Variable
from kusari.compiling import passes
from kusari.compiling.changes import find_changes
from kusari.compiling.errors import Obstacle, start_of
from kusari.compiling.interception import Interception
from kusari.compiling.objects import is_foreign
from kusari.compiling.places import COLLECTIONS, items_of, space_of
from kusari.compiling.plan import Call, Plan, Value
from kusari.compiling.purity import is_ours
from kusari.compiling.recorder import checksum
from kusari.compiling.signatures import ATOMS
from kusari.compiling.stand_ins import Traced
from kusari.compiling.verdicts import judge_calls
from kusari.protocols.link import Link
from kusari.runtime.configuration import this_thread
from kusari.runtime.registry import is_array, to_host


def _parts(thing: Any) -> list[Any]:
    """What an object that the run has made holds."""
    kind = type(thing)
    if isinstance(thing, Variable):
        return [thing._array, vars(thing).get("_grad")]
    if isinstance(thing, FunctionType):
        return [thing.__closure__, thing.__defaults__, thing.__kwdefaults__, vars(thing)]
    if isinstance(thing, COLLECTIONS):
        is_mapping, items = isinstance(thing, dict), items_of(thing)
        return [part for pair in items for part in pair[not is_mapping :]]
    if isinstance(thing, ModuleType) or (isinstance(thing, type) and is_foreign(thing)):
        return []
    if is_ours(kind.__module__) and not isinstance(thing, Link):
        return [(space_of(thing) or {}).get("__wrapped__")]
    space_of(thing)  # or a later look at it would change the referents
    return gc.get_referents(thing)


def _state(recorder: Interception, roots: list[Any]) -> list[Any]:
    """All that a call could change, as objects that are equal or the same while it has not."""
    slots, edits, additions = find_changes(recorder.state)
    state = [*slots, *slots.values(), len(recorder.observations), len(recorder.floats)]
    for node, items in edits.items():
        state += [node, *(part for pair in items for part in pair)]
    for node, added in additions.items():
        state += [node, *added]
    pending, seen = list(roots), set[int]()
    while pending:
        state.append(thing := pending.pop())
        is_plain = isinstance(thing, (*ATOMS, Traced)) or recorder.state.node_of(thing)
        if is_plain or id(thing) in seen:
            continue
        seen.add(id(thing))
        if is_array(thing):
            with recorder.paused():
                state.append(checksum(thing))
        elif hasattr(type(thing), "__next__"):
            state.append(object())  # whose position cannot be seen
        else:
            pending += _parts(thing)
    return state


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is int and a == b)


class Section:
    """What a recorder hears during one call.

    Attributes:
        stand_ins: Those that were given to calls, by their values.
        functions: Those that were applied, in order.
        looked: The values that the Python has seen.
        obstacle: Why another call, on other arrays, might not come to the same plan.
    """

    def __init__(self) -> None:
        self.stand_ins: dict[Value, Traced] = {}
        self.functions: list[FunctionNode] = []
        self.looked: dict[Value | None, Obstacle] = {}
        self.obstacle: Obstacle | None = None
        self._calls: list[Call] = []

    @contextlib.contextmanager
    def around(self, function: Any, shared: Any) -> Iterator[None]:
        """The block of a call to ``function``, which can reach ``shared`` too."""
        recorder, place = this_thread.recorder, start_of(function)
        if recorder is None or not recorder.is_running:
            reason = "runs where nothing is recorded, as under a hook or a profiler"
            self.obstacle = (recorder and recorder.obstacle) or Obstacle(reason, place)
            yield
            return
        before, start = _state(recorder, [function, shared]), len(recorder.calls)
        recorder.sections.append(self)
        try:
            yield
        finally:
            recorder.sections.remove(self)
        self._calls = recorder.calls[start:]
        judge_calls(recorder)
        self.obstacle = recorder.obstacle
        if self.obstacle is None:
            after = _state(recorder, [function, shared])
            is_intact = len(after) == len(before) and all(map(_is_same, before, after))
            frozen = (node for node in recorder.state.nodes if node.frozen)
            with recorder.paused():
                is_intact &= all(to_host(node.thing).tobytes() == node.before for node in frozen)
            if not is_intact:
                self.obstacle = Obstacle("changes or reports something beside its result", place)

    def plan(self, outputs: list[Value]) -> Plan:
        """Its calls. Its inputs are all that they read and do not make."""
        made = {value for call in self._calls for value in call.makes}
        read = (*(value for call in self._calls for value in call.reads), *outputs)
        plan = Plan([x for x in dict.fromkeys(read) if x not in made], {}, [*self._calls], outputs)
        passes.unfold_accumulations(plan)
        return plan
