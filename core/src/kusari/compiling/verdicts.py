"""When a recorded run is over: what it must not have done, and what it did not read after all."""

from __future__ import annotations

from collections import Counter

from kusari.autograd.variable import Variable
from kusari.compiling.bytecode import summary_of
from kusari.compiling.callbacks import MUTABLE, Behind, behind
from kusari.compiling.changes import Changes, vet
from kusari.compiling.functions import is_altered
from kusari.compiling.interception import Interception
from kusari.compiling.objects import is_foreign
from kusari.compiling.places import Access, Slot
from kusari.compiling.purity import Trust, title_of
from kusari.optimizer import Optimizer
from kusari.protocols.link import Link
from kusari.runtime.containers import leaves_of


def judge_calls(recorder: Interception) -> None:
    """Give up if the run so far may have done something unheard."""
    recorder.compare_generators()
    recorder.judge_stand_ins()
    if recorder.frames.higher_order and (suspects := recorder.state.suspects):
        recorder.give_up(f"may call {title_of(suspects[0]).removeprefix('builtins.')}")


def judge(recorder: Interception, changes: Changes) -> None:
    """Give up on a run that a replay could not repeat."""
    judge_calls(recorder)
    _judge_callbacks(recorder, changes)
    for function in list(recorder.applied):
        is_altered(recorder, function)
    recorder.judge_counts()
    vet(changes, recorder)
    _judge_floats(recorder, changes)


def _judge_callbacks(recorder: Interception, changes: Changes) -> None:
    """A replay assigns only when all callbacks have run, and reads only before the first."""
    state, give_up = recorder.state, recorder.give_up
    loads, stores, own_stores = set[str](), set[str](), set[str]()
    frames = recorder.frames
    reached = {
        code: behind(code, space, list(given.values()))
        for code, (space, given) in frames.callbacks.items()
    }
    _judge_own_callbacks(recorder, changes, [reached[code] for code in frames.outside_of_steps])
    possible = dict.fromkeys(
        (code for each in reached.values() for code in each.code), Trust.PROGRAM
    )
    objects = [x for each in reached.values() for x in each.objects]
    roots = (x.target if isinstance(x, Optimizer) else x for x in objects)
    within_reach = {id(link) for root in roots if isinstance(root, Link) for link in root.links()}
    for code, trust in (frames.in_callbacks | possible).items():
        summary = summary_of(code)
        loads.update(name for _, name in (*summary.loads, *summary.blind))
        (own_stores if trust is Trust.PROGRAM else stores).update(n for _, n in summary.stores)
    for slot in state.slots if loads else ():
        name, owner = slot.name or slot.key, slot.owner.thing
        is_field = isinstance(owner, Variable) and str(name).startswith("_")
        if is_field or (isinstance(owner, type) and is_foreign(owner)):
            continue
        is_early = slot in recorder.unseen_by_callbacks
        if is_early and name in loads:
            give_up(f"sets {slot.title}, which a callback reads")
        if slot in changes.slots and not (is_early or slot.stored) and name in stores | own_stores:
            recorder.changed_by_callbacks.add(slot)
        is_apart = isinstance(owner, Link) and id(owner) not in within_reach
        is_set = (name in own_stores and not is_apart) or slot in recorder.changed_by_callbacks
        by_program = slot.access is not Access.ENTRY or state.program_names.get(name)
        if is_set and slot.loaded and (by_program or slot.owner.wide):
            give_up(f"reads {slot.title}, which a callback sets")
        if name in loads and (slot.child in changes.edits or slot.child in changes.additions):
            give_up(f"shares {slot.title} with a callback")
    together = Behind(set(possible), objects)  # one may leave a container where another finds it
    for each in [together] if together.may_keep() else reached.values():
        _judge_containers(recorder, changes, each)


def _judge_containers(recorder: Interception, changes: Changes, reached: Behind) -> None:
    """The step and its callbacks may share only those that neither of them changes."""
    changed = {*changes.edits, *changes.additions, *recorder.edited_before_callbacks}
    for node in dict.fromkeys(map(recorder.state.node_of, reached.objects)):
        if node and isinstance(node.thing, MUTABLE):
            kind = type(node.thing).__name__
            if node.visible and not reached.only_reads(node.thing):
                recorder.give_up(f"reads a {kind} that a callback may change")
            if node in changed:
                recorder.give_up(f"changes a {kind} that a callback may read")


def _judge_own_callbacks(recorder: Interception, changes: Changes, reached: list[Behind]) -> None:
    """For those that no optimizer calls: gradients, reports and step counts come after them."""
    summaries = [summary_of(code) for each in reached for code in each.code]
    holders = (
        x for each in reached for x in each.objects if isinstance(x, (Link, Optimizer, Variable))
    )
    has_older = any(map(recorder.state.node_of, holders))
    loads = {name for each in summaries for space, name in each.loads if space == "attribute"}
    stores = {name for each in summaries for space, name in each.stores if space == "attribute"}
    if (
        has_older
        and loads & {"grad", "grad_var"}
        and any(slot.key == "_grad" for slot in changes.slots)
    ):
        recorder.give_up("sets gradients that a callback reads; give it the arrays")
    if "observation" in loads and recorder.repeated:
        recorder.give_up("reports values that a callback reads")
    for update in recorder.updates:
        hooks = (name for hook in update.hooks for name in vars(hook))
        settings = {"t", "enabled", *update.optimizer.hyperparam.get_dict(), *hooks}
        if loads & {"t", "lr", "alpha_t"} or stores & settings:
            recorder.live.add(("steps", id(update.optimizer)))
            recorder.try_again("has a callback that shares settings with an update")


def _judge_floats(recorder: Interception, changes: Changes) -> None:
    state = recorder.state
    unread = [items for node, items in changes.edits.items() if not node.visible]
    stored = Counter(map(id, leaves_of([unread, list(changes.additions.values())])))
    for key, (_, _, fate, is_handed_on) in recorder.floats.items():
        read = any(name in state.loaded or name[1] in state.library_names for name in fate.names)
        wide = fate.names and any(node.wide for node in state.nodes)
        unclear = is_handed_on and recorder.frames.higher_order
        if read or wide or unclear or stored[key] < fate.containers:
            recorder.give_up("looks at a traced value (float())")


def needless_slots(recorder: Interception) -> set[Slot]:
    """Those whose old contents cannot have mattered."""
    needless = set()
    for slot in recorder.state.slots:
        if isinstance(slot.owner.thing, Variable) and slot.key in ("_grad", "_loss_scale"):
            gradient = recorder.state.slot_of(slot.owner.thing, "_grad") or slot
            unread = slot.overwritten or not (
                recorder.has_used_gradient(gradient) or slot.is_changed()
            )
        else:
            unread = slot.overwritten or (not slot.loaded and slot.is_changed())
        if unread:
            needless.add(slot)
    return needless
