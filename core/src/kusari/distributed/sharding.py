"""Optimizer state that is spread over the ranks: each parameter's is on one, its owner.

Every rank has the whole gradient and runs the optimizer's hooks. Then it steps only its own
parameters, and gets the others from their owners. So who owns what has no bearing on the results,
unless a rule draws.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy

from kusari.distributed import replicas
from kusari.distributed.communicator import Communicator
from kusari.distributed.draws import CommonDraws
from kusari.kernels.dispatch import kernels_of
from kusari.optimizer.gradient_method import GradientMethod
from kusari.optimizer.kernel_rule import step_all
from kusari.optimizer.update_rule import ELSEWHERE, UpdateRule
from kusari.protocols.parameter import Parameter
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.serializers import npz
from kusari.training import stored

_in_parts = ContextVar("in_parts", default=False)


@contextlib.contextmanager
def in_parts() -> Iterator[None]:
    """A block in which each rank saves, or loads, only its own share."""
    token = _in_parts.set(True)
    try:
        yield
    finally:
        _in_parts.reset(token)


def _on_one_memory(params: list[Parameter]) -> list[list[Parameter]]:
    """Views of one array have one owner, or else each one's step would undo the other's."""
    groups, spans = defaultdict[Any, list[Parameter]](list), []
    bases = []  # kept, so that no id is used twice
    for param in params:
        device, array = param.device, param._array
        array = array if device.fallback_device is None else device.unwrap(array)
        if isinstance(array, numpy.ndarray):
            spans.append((numpy.lib.array_utils.byte_bounds(array), param))
        else:
            bases.append(array if (base := getattr(array, "base", None)) is None else base)
            groups[id(bases[-1])].append(param)
    start = end = 0
    for (low, high), param in sorted(spans, key=lambda each: each[0]):
        start, end = low if low >= end else start, max(end, high)
        groups["host", start].append(param)
    return list(groups.values())


def _let_go(rules: Iterable[UpdateRule]) -> None:
    for rule in rules:
        rule._state, rule._state_device, rule._fp32_param = None, ELSEWHERE, None


class Shards:
    """Steps and serializes in the place of an optimizer."""

    def __init__(self, optimizer: GradientMethod, comm: Communicator) -> None:
        self._optimizer, self._comm = optimizer, comm
        self._owners: dict[UpdateRule, int] = {}
        self._is_gathered = False
        self._draws: CommonDraws | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "cannot pickle or copy an optimizer whose state is sharded: call its gather_state() on "
            "all ranks, and save it with a serializer"
        )

    def _others(self) -> list[UpdateRule]:
        return [rule for rule, rank in self._owners.items() if rank != self._comm.rank]

    def _rules(self) -> dict[str, UpdateRule]:
        rule_of = self._optimizer._rule_finder()
        return {
            path: rule_of(p) for path, p in replicas.named_params(self._optimizer.target).items()
        }

    def _assign(self, params: list[Parameter], moving: list[Parameter]) -> None:
        """Give each new one, largest first, to the rank that has least."""
        owners, loads, groups = self._owners, [0] * self._comm.size, _on_one_memory(moving)
        for group in groups:
            if len({owners[p.update_rule] for p in group if p.update_rule in owners}) > 1:
                self.gather(True)  # they were tied after their first step
                for param in group:
                    owners.pop(param.update_rule, None)
        owned = [param for param in params if param.update_rule in owners]
        for param in owned:
            loads[owners[param.update_rule]] += param.size
        group_of = {id(param): id(group) for group in groups for param in group}
        homes = {group_of.get(id(param)): owners[param.update_rule] for param in owned}
        new = sorted((p for p in moving if p.update_rule not in owners), key=lambda p: -p.size)
        ranks = []
        for param in new:
            ranks.append(homes.setdefault(group_of[id(param)], loads.index(min(loads))))
            loads[ranks[-1]] += param.size
        if new:  # what lies on one buffer may differ between the ranks
            owners.update(
                zip((p.update_rule for p in new), self._comm.bcast_obj(ranks), strict=True)
            )

    @contextlib.contextmanager
    def drawing_apart_from(self, draws: CommonDraws) -> Iterator[None]:
        """Have the rules draw outside of ``draws``, or all owners would get the same noise."""
        self._draws = draws
        try:
            yield
        finally:
            self._draws = None

    def step(self, params: list[Parameter]) -> None:
        """``step_all``, by all ranks together."""
        trained = self._optimizer._trained_params(params)
        moving = [p for p in trained if p.update_rule is not None and p._array is not None]
        self._assign(params, moving)
        self._is_gathered, others = False, set(self._others())
        _let_go(others)
        for rule in others.intersection(param.update_rule for param in moving):
            rule.t += 1
        draws = self._draws
        with contextlib.nullcontext() if draws is None else draws.apart(self._optimizer.t):
            step_all(param for param in params if param.update_rule not in others)
        for bucket in replicas.buckets(moving, replicas.BUCKET_SIZE):
            self._share(sorted(bucket, key=lambda param: self._owners[param.update_rule]))

    def _share(self, bucket: list[Parameter]) -> None:
        """Give all ranks the owners' values. The bucket is in the order of the owners."""
        comm, sizes = self._comm, [param.size for param in bucket]
        ranks = [self._owners[param.update_rule] for param in bucket]
        flat = numpy.empty(sum(sizes), bucket[0].dtype)
        pieces = numpy.split(flat, numpy.cumsum(sizes)[:-1])
        for param, rank, piece in zip(bucket, ranks, pieces, strict=True):
            if rank == comm.rank:
                piece[...] = param.device.to_host(param._array).reshape(-1)
        words = flat.view(f"u{min(flat.itemsize, 8)}")  # MPI has no 16-bit floats
        counts = numpy.bincount(ranks, sizes, comm.size) * (flat.itemsize // words.itemsize)
        comm._meet(f"the sharing of {flat.size} stepped values of {flat.dtype}")
        comm.mpi_comm.Allgatherv(comm._mpi.IN_PLACE, [words, counts.astype(int).tolist()])
        for param, rank, piece in zip(bucket, ranks, pieces, strict=True):
            if rank != comm.rank:
                values = param.device.from_host(piece.reshape(param.shape))
                kernels_of(param.device).assign(param._array, values)

    def gather(self, wanted: bool) -> None:
        """Let the ranks that want it hold the whole state, until the next step."""
        comm, rules = self._comm, self._rules()
        own = {
            path: (npz.serialize(rule), rule._state and dict.fromkeys(rule._state))
            for path, rule in rules.items()
            if self._owners.get(rule) == comm.rank
        }
        for root in numpy.flatnonzero(comm.allgather_obj(wanted)).tolist():
            for theirs in comm.gather_obj({} if root == comm.rank else own, root) or ():
                for path, (arrays, blanks) in theirs.items():
                    rules[path]._state = blanks  # a step may have added to those of init_state
                    npz.NpzDeserializer(arrays).load(rules[path])
        self._is_gathered |= wanted

    def serialize(self, serializer: AbstractSerializer, plain: Callable[[Any], None]) -> None:
        """Have ``plain`` save or load the whole state; or :func:`in_parts`, this rank's."""
        loading, rules = isinstance(serializer, Deserializer), self._rules()
        stored.keep_for_undo(serializer, self)
        owners = {path: self._owners[rule] for path, rule in rules.items() if rule in self._owners}
        if _in_parts.get():
            shares = None  # if the run that saved it was not sharded
            with contextlib.suppress(KeyError):
                shares = stored.document(serializer, "_owners", None if loading else owners)
            if loading and shares is not None:
                return self._load_share(rules, shares, lambda: plain(serializer))
        elif not (loading or self._is_gathered or set(owners.values()) <= {self._comm.rank}):
            raise RuntimeError(
                "cannot save an optimizer whose state is sharded: call its gather_state() on all "
                "ranks first, or use multi_node_snapshot or the checkpointer"
            )
        plain(serializer)
        if loading:  # what the file did not give is still with its owner
            lacking = [rule for rule in self._others() if rule._state is None and rule.t]
            self._is_gathered = not lacking
            _let_go(lacking)
        return None

    def _load_share(
        self, rules: dict[str, UpdateRule], owners: dict[str, int], load: Callable[[], None]
    ) -> None:
        self._owners = {rules[path]: rank for path, rank in owners.items() if path in rules}
        self._is_gathered, absent = False, [rule for rule in self._others() if rule.enabled]
        try:
            for rule in absent:
                rule.enabled = False  # only such a one may have a count and no state
            load()
        finally:
            for rule in absent:
                rule.enabled = True
        _let_go(self._others())
