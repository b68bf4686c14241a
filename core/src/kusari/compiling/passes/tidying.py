"""Passes that remove calls, or make them easier to move."""

from __future__ import annotations

import dataclasses

from kusari.compiling.recorder import kernel_call
from kusari.plan import Call, Plan, Value
from kusari.trees import mapped


def _renamed(call: Call, names: dict[Value, Value]) -> Call:
    if names.keys().isdisjoint(call.reads):
        return call
    args = mapped(lambda leaf: names.get(leaf, leaf) if type(leaf) is Value else leaf, call.args)
    return dataclasses.replace(call, args=args)


def _is_idle(call: Call) -> bool:
    if call.kernels is None:
        return False
    if call.name == "transpose":
        return list(call.args[1]) == sorted(call.args[1])
    reshapes = call.name in ("reshape", "sum_to", "broadcast_to")
    return reshapes and call.args[0].shape == call.result.shape


def drop_idle_views(plan: Plan) -> None:
    """Remove the calls that give their argument as it is."""
    names: dict[Value, Value] = {}
    calls = []
    for call in plan.calls:
        call = _renamed(call, names)
        if _is_idle(call):
            names[call.result] = call.args[0]
        else:
            calls.append(call)
    plan.calls, plan.outputs = calls, [names.get(each, each) for each in plan.outputs]


def unfold_accumulations(plan: Plan) -> None:
    """Turn ``accumulate`` into ``add``, where no other value shows the target's memory.

    A sum that writes nothing can be dropped, moved and fused; and as the target dies in it, an
    executor may still compute it in place.
    """
    names: dict[Value, Value] = {}
    private: set[Value] = set()
    for place, recorded in enumerate(plan.calls):
        call = _renamed(recorded, names)
        if call.kernels and call.name == "accumulate" and call.args[0] in private:
            total = names[recorded.args[0]] = call.args[0].like()
            call = kernel_call(call.kernels, "add", call.args, total, call.place)
        if call.view:
            private.difference_update(call.reads)
        else:
            private.update(call.makes)
        plan.calls[place] = call
    plan.outputs = [names.get(each, each) for each in plan.outputs]


def drop_dead_work(plan: Plan) -> None:
    """Remove the calls that have no effect, and whose results nothing needs."""
    needed, calls = set(plan.outputs), []
    for call in reversed(plan.calls):
        if call.ordered or not needed.isdisjoint(call.makes):
            needed.update(call.reads)
            calls.append(call)
    plan.calls = calls[::-1]
    plan.constants = {value: array for value, array in plan.constants.items() if value in needed}
