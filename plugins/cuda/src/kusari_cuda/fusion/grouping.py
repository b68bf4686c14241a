"""Decides which elementwise calls and reductions share a kernel.

A *root* is a call whose result goes to memory, or may have to. The other calls are computed inside
each kernel that needs them, twice if need be, since arithmetic is cheaper than memory. A root joins
the earliest kernel that has one of its operands at hand, or else starts a new one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from kusari.extend import Call, Plan, Value
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.fusion.kernel import generated_call
from kusari_cuda.fusion.operations import Form, form_of, kind_of

_LONGEST_EXPRESSION, _MOST_LEAVES = 32, 12
_MOST_CALLS, _MOST_ARRAYS, _MOST_COLUMN_SUMS = 96, 32, 4
_MOST_BYTES_WAITING = 1 << 22
_VIEWS = ("reshape", "transpose", "broadcast_to")


class _Group:
    """The calls of one kernel, each after those that it needs."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.calls: dict[Value, Call] = {}
        self.roots: list[Value] = []
        self.column_sums: set[Value] = set()
        self.row_shape: tuple[int, ...] | None = None

    def leaves(self) -> list[Value]:
        """What it reads from memory."""
        reads = (value for call in self.calls.values() for value in call.reads)
        return [value for value in dict.fromkeys(reads) if value not in self.calls]

    def takes(self, root: Call, calls: list[Call], leaves: set[Value]) -> bool:
        form = form_of(root)
        if form.columns is None:
            fits = form.shape in (self.form.shape, self.row_shape)
        else:
            fits = form.shape == self.form.shape and self.form.columns in (None, form.columns)
        return (
            fits
            and self.column_sums.isdisjoint(leaves)
            and len(self.calls) + len(calls) <= _MOST_CALLS
            and len({*self.leaves(), *self.roots, *leaves}) < _MOST_ARRAYS
            and len(self.column_sums) + (kind_of(root) == "columns") <= _MOST_COLUMN_SUMS
        )

    def add(self, root: Call, calls: list[Call]) -> None:
        self.calls.update((call.result, call) for call in calls)
        self.roots.append(root.result)
        if (kind := kind_of(root)) != "pointwise":
            self.form = form_of(root)
        if kind == "rows":
            self.row_shape = root.result.shape
        elif kind == "columns":
            self.column_sums.add(root.result)


class _Stretch:
    """Calls of which none writes in place, so that any may move."""

    def __init__(self, calls: list[Call], uses: Counter[Value]) -> None:
        self._calls = calls
        self._fusible = {call.result: call for call in calls if kind_of(call)}
        self._inner_uses = Counter(v for call in self._fusible.values() for v in call.reads)
        self._wanted = {value for value in self._fusible if uses[value] > self._inner_uses[value]}
        self._roots = set(self._wanted)
        for call in self._fusible.values():
            self._consider(call)

    def _expression(self, root: Call) -> tuple[list[Call], set[Value]]:
        """The calls back to other roots, each after those that it needs, and what they read."""
        calls: dict[Call, None] = {}
        leaves: set[Value] = set()

        def visit(call: Call) -> None:
            for value in call.reads:
                if value in self._roots or value not in self._fusible:
                    leaves.add(value)
                elif self._fusible[value] not in calls:
                    visit(self._fusible[value])
            calls[call] = None

        visit(root)
        return list(calls), leaves

    def _consider(self, call: Call) -> None:
        """Make it a root if computing it again would cost more than reading it."""
        value, (calls, leaves) = call.result, self._expression(call)
        read = sum(leaf.nbytes for leaf in leaves if leaf.size == value.size)
        costly = self._inner_uses[value] > 1 and value.size > 1 and read > value.nbytes
        waiting = read > max(4 * value.nbytes, _MOST_BYTES_WAITING)
        long = len(calls) > _LONGEST_EXPRESSION or len(leaves) > _MOST_LEAVES
        if kind_of(call) != "pointwise" or long:
            self._roots.add(value)
        elif costly or waiting:
            source = call.reads[0]
            widens = call.name == "astype" and source.nbytes < value.nbytes
            self._roots.add(source if widens and source in self._fusible else value)

    def _items(self) -> Iterator[Call | _Group]:
        """The other calls and the groups, in their order. Views follow what they show at once."""
        items: list[list[Call | _Group]] = [[]]
        place: dict[Value, int] = defaultdict(int)  # of the item that makes it
        at_hand: dict[Value, list[int]] = defaultdict(list)  # the groups that read or make it
        for call in self._calls:
            if not kind_of(call):
                if not (call.kernels and call.name in _VIEWS):
                    items.append([])
                where = place[call.reads[0]] if items[-1] or len(items) == 1 else len(items) - 1
                items[where].append(call)
                place.update(dict.fromkeys(call.makes, where))
            elif call.result in self._roots and not call.reads and call.result.size == 1:
                items[0].append(call)  # a seed gradient, for which nothing need wait
            elif call.result in self._roots:
                calls, leaves = self._expression(call)
                ready = max((place[leaf] for leaf in leaves), default=0)
                largest = max((leaf.size for leaf in leaves), default=0)
                near = {at for leaf in leaves if leaf.size == largest for at in at_hand[leaf]}
                for where in sorted(at for at in near if at >= ready):
                    group = items[where][0]
                    assert isinstance(group, _Group)
                    there = all(place[leaf] < where or leaf in group.calls for leaf in leaves)
                    if there and group.takes(call, calls, leaves):
                        break
                else:
                    where, group = len(items), _Group(form_of(call))
                    items.append([group])
                group.add(call, calls)
                place[call.result] = where
                for value in (call.result, *leaves):
                    at_hand[value].append(where)
        return (each for item in items for each in item)

    def _recompute(self, group: _Group) -> None:
        """Compute an operand again if that takes no further large array, as for ReLU's mask."""
        for leaf in group.leaves():
            call = self._fusible.get(leaf)
            if call and kind_of(call) == "pointwise" and leaf.shape == group.form.shape:
                calls, leaves = self._expression(call)
                large = {each for each in leaves if each.size == leaf.size}
                if large and large.issubset(group.leaves()) and len(leaves) <= _MOST_LEAVES // 2:
                    group.calls = {each.result: each for each in calls} | group.calls

    def fused(self, gpu: Launcher) -> Iterator[Call]:
        items = list(self._items())
        groups = [item for item in items if isinstance(item, _Group)]
        for group in groups:
            self._recompute(group)
        needed, results = set(self._wanted), {}
        for group in reversed(groups):
            results[group] = [root for root in group.roots if root in needed]
            group.calls = _needed_for(results[group], group.calls)
            needed.update(group.leaves())
        for item in items:
            if not isinstance(item, _Group):
                yield item
            elif len(item.calls) == 1 and _has_own_kernel(*item.calls.values()):
                yield from item.calls.values()
            elif item.calls:
                yield generated_call(gpu, item.form, list(item.calls.values()), results[item])


def _needed_for(results: Iterable[Value], calls: dict[Value, Call]) -> dict[Value, Call]:
    """Those of the ``calls``, each after the ones that it needs."""
    found: dict[Value, Call] = {}

    def visit(value: Value) -> None:
        if value in calls and value not in found:
            for each in calls[value].reads:
                visit(each)
            found[value] = calls[value]

    for result in results:
        visit(result)
    return found


def _has_own_kernel(call: Call) -> bool:
    """Whether the eager kernel is as good, and so saves compiling one."""
    return kind_of(call) == "pointwise" and all(v.shape == call.result.shape for v in call.reads)


def fuse(gpu: Launcher, plan: Plan) -> None:
    """Replace the calls that can be fused by generated kernels. Nothing moves past a write."""
    uses = Counter(value for call in plan.calls for value in call.reads) + Counter(plan.outputs)
    plan.calls = [
        call
        for writes, calls in groupby(plan.calls, lambda call: call.writes)
        for call in (calls if writes else _Stretch(list(calls), uses).fused(gpu))
    ]
