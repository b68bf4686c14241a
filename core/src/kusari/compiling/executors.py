"""The default executor, a plain loop for any device, and the choice among the plugins' ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from kusari.configuration import config
from kusari.devices.dispatch import DeviceKernels
from kusari.plan import Call, Executor, Plan, Runner, Value, values_in
from kusari.plugins.loader import plugins
from kusari.trees import mapped

_Slots = list[Any]


def _fetcher(args: tuple[Any, ...], slots: _Slots) -> Callable[[_Slots], Any]:
    """What gets a call's arguments from the slots, to which it may add the plain ones."""
    if len(args) < 2 or any(type(each) is not Value and values_in(each) for each in args):
        return lambda now: mapped(lambda x: now[x.slot] if type(x) is Value else x, args)
    places = []
    for each in args:
        if type(each) is not Value:
            slots.append(each)
        places.append(each.slot if type(each) is Value else len(slots) - 1)
    return itemgetter(*places)


def _store(result: Any, made: Any, slots: _Slots) -> None:
    if type(result) is Value:
        slots[result.slot] = made
    elif result is not None:
        for each, part in zip(result, made.values() if type(made) is dict else made, strict=True):
            _store(each, part, slots)


def loop(plan: Plan, function_of: Callable[[Call], Any] = lambda call: call.function) -> Runner:
    """A runner that makes each call from Python."""
    start: _Slots = [None] * plan.slots
    for value, array in plan.constants.items():
        start[value.slot] = array
    steps = [
        (function_of(call), _fetcher(call.args, start), call.result, [v.slot for v in call.drops])
        for call in plan.calls
    ]
    given, wanted = [value.slot for value in plan.inputs], [value.slot for value in plan.outputs]

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        slots = start.copy()
        for slot, each in zip(given, inputs, strict=True):
            slots[slot] = each
        for function, fetch, result, drops in steps:
            _store(result, function(*fetch(slots)), slots)
            for slot in drops:
                slots[slot] = None
        return [slots[slot] for slot in wanted]

    return run


def observed(plan: Plan) -> Runner:
    """A runner whose kernels this thread's profiler sees."""
    watched = {
        kernels: DeviceKernels(kernels.device, kernels.tables, config._thread.kernel_observers)
        for kernels in {call.kernels for call in plan.calls}
        if kernels is not None
    }
    return loop(
        plan,
        lambda call: getattr(watched[call.kernels], call.name) if call.kernels else call.function,
    )


def executors(name: str | None = None) -> list[Executor]:
    """Those to try in turn: the one of that name, or all; and lastly the loop."""
    offered = [each for offers in plugins().hook.kusari_executors() for each in offers]
    offered.append(default := Executor("loop", loop))
    if name is None:
        return offered
    if chosen := [each for each in offered if each.name == name]:
        return [chosen[0], default]
    names = ", ".join(repr(each.name) for each in offered)
    raise ValueError(f"compile: expected an executor among {names}, got {name!r}")


def prepare(plan: Plan, name: str | None) -> tuple[str, Runner]:
    """The name of the first executor that takes the plan, and its runner."""
    offers = ((each.name, each.prepare(plan)) for each in executors(name))
    return next((taker, runner) for taker, runner in offers if runner is not None)
