"""Data parallelism: each rank steps by the gradient of the ranks' combined batch."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from kusari.autograd.variable import as_array
from kusari.distributed import iterators, replicas
from kusari.distributed.communicator import Communicator
from kusari.distributed.draws import CommonDraws, may_draw
from kusari.distributed.first_weights import share_draws, share_vectors, vectors_of
from kusari.distributed.normalization import left_out
from kusari.distributed.overlap import Overlap
from kusari.distributed.sharding import Shards
from kusari.kernels.dispatch import kernels_of
from kusari.optimizer.base import Optimizer
from kusari.optimizer.gradient_method import GradientMethod
from kusari.protocols.link import Link
from kusari.protocols.parameter import Parameter
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.runtime.configuration import this_thread, using_config
from kusari.runtime.registry import is_array
from kusari.runtime.types import Array
from kusari.training import stored


def _common_length(arguments: Iterable[Any]) -> int | None:
    arrays = [as_array(each) for each in arguments]
    lengths = {each.shape[0] for each in arrays if is_array(each) and each.ndim}
    lengths |= {len(each) for each in arrays if isinstance(each, (list, tuple))}
    return lengths.pop() if len(lengths) == 1 else None


class _Delayed(NamedTuple):
    """Under double buffering: the next step's gradients and loss scales, by the paths of then."""

    params: replicas.Named
    gradients: Callable[[], dict[str, Array]]
    scales: dict[str, Any]

    def for_paths(self, params: replicas.Named) -> tuple[dict[str, Array], dict[str, Any]]:
        """Both by today's paths, which differ if layers have come or gone."""
        now, grads = {id(param): path for path, param in params.items()}, self.gradients()
        paths = {old: now[key] for old in self.scales if (key := id(self.params[old])) in now}
        return (
            {new: grads[old] for old, new in paths.items()},
            {new: self.scales[old] for old, new in paths.items()},
        )


class MultiNodeOptimizer(Optimizer):
    """See :func:`create_multi_node_optimizer`. All other attributes are the actual optimizer's.

    Attributes:
        batch_size: What this rank's gradient weighs, which may be 0. A ``StandardUpdater`` sets it.
            If ``None``, it is the length of the arguments of ``lossfun``; and if some rank's have
            no common length, all ranks weigh the same.
        overlap: Whether ``update(lossfun)`` sums gradients during the backward pass.
    """

    def __init__(
        self, actual_optimizer: Any, communicator: Communicator, delayed: bool, zero_fill: bool
    ) -> None:
        self.actual_optimizer, self.communicator = actual_optimizer, communicator
        self.double_buffering, self.zero_fill = delayed, zero_fill
        self.batch_size: float | None = None
        self.overlap = communicator.inter_size > 1
        self._order: list[str] = []
        self._equal: dict[str, Parameter] = {}
        self._delayed: _Delayed | None = None
        self._vectors: dict[int, Array] = {}
        self._may_draw = False

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN or name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(self.actual_optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN:
            super().__setattr__(name, value)
        else:
            setattr(self.actual_optimizer, name, value)

    def setup(self, link: Link) -> Self:
        """Take ``link`` as the target, and give it the weights that it has on rank 0."""
        self.actual_optimizer.setup(link)
        if getattr(self, "_shards", None) is not None:  # let go of the old rules
            self._shards = Shards(self.actual_optimizer, self.communicator)
        self._equal, self._delayed = {}, None
        params = replicas.named_params(link)
        replicas.equalize(self.communicator, params)
        self._vectors = share_vectors(self.communicator, link)
        share_draws(self.communicator, link)
        return self

    def pace(self, iterator: Any) -> Any:
        """The iterator to train with in place of this rank's own; ``StandardUpdater`` asks for it.

        Where the ranks' shards differ, its epochs are those of all shards together, so that
        triggers fire on all ranks at once, and it sets :attr:`batch_size` for each batch.
        """
        return iterators.pace(iterator, self)

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Take one step on all ranks; with ``lossfun``, first compute the gradients."""
        self._require_setup("update")
        if lossfun is None and (recorder := this_thread.recorder) and recorder.is_running:
            return recorder.step(self, self.update, "it waits for other ranks")
        comm, size = self.communicator, self.batch_size
        if size is None and lossfun is not None:
            size = _common_length([*args, *kwds.values()])
        if size is not None and not (isinstance(size, numbers.Real) and size >= 0):
            raise ValueError(f"update: expected a batch_size of 0 or more, got {size!r}")

        # Weights may have been loaded since setup, and a forward pass may make new ones.
        _, overwritten = self._equalize(share=True)
        factor = self._factor(size, overwritten and lossfun is None)
        overlap = None if lossfun is None else self._backpropagate(factor, lossfun, args, kwds)
        params, late = self._equalize()
        if late is not None and any(comm.allgather_obj(late)):
            factor = self._factor(size, (overwritten or late) and lossfun is None)
            if lossfun is not None:
                with using_config("in_recomputing", True):
                    overlap = self._backpropagate(factor, lossfun, args, kwds)
        if factor is None:
            return  # no rank had an example

        delayed, own = self._delayed, factor if lossfun is None else 1.0
        early: list[replicas.Sum] = []
        if overlap is not None:
            early, self._order = overlap.settle(params)
        mean = replicas.Mean(comm, params, own, self.zero_fill, self.double_buffering, early)
        if not self.double_buffering:
            mean.apply()
        else:
            self._delayed = _Delayed(params, mean.gradients, mean.scales)
            if delayed is None:
                return
            replicas.set_gradients(params, *delayed.for_paths(params), self.zero_fill)
        self._step_alike()

    def _step_alike(self) -> None:
        if not self._may_draw or self.communicator.size == 1:
            return self.actual_optimizer.update()
        draws, shards = CommonDraws(self.communicator, self), getattr(self, "_shards", None)
        with (
            draws,
            contextlib.nullcontext() if shards is None else shards.drawing_apart_from(draws),
        ):
            return self.actual_optimizer.update()

    def _equalize(self, share: bool = False) -> tuple[replicas.Named, bool | None]:
        """The parameters, made equal; and whether that changed them, or ``None`` if none is new."""
        comm, params = self.communicator, replicas.named_params(self.target)
        shaped = {path: param for path, param in params.items() if param.is_initialized}
        settled = {path for path, param in shaped.items() if self._equal.get(path) is param}
        unseen = share and not vectors_of(self.target).keys() <= self._vectors.keys()
        draws = not share and may_draw(self.actual_optimizer, params.values())
        own = len(settled) < len(shaped), len(shaped) < len(params), draws, unseen
        new, lazy, drawing, vectors = comm._sums.numbers("the optimizer's update", own)
        self._may_draw, changed = bool(drawing), None
        if share and (new or vectors):
            self._vectors = share_vectors(comm, self.target)
        if new:
            changed = replicas.equalize(comm, params, settled)
            self._equal = {path: param for path, param in params.items() if param.is_initialized}
        if lazy and share:
            share_draws(comm, self.target)
        return params, changed

    def _factor(self, size: float | None, stale: bool | None) -> float | None:
        """This rank's weight over the mean weight. A gradient from ``stale`` weights has none."""
        comm, counted = self.communicator, not stale and size != 0
        own = [counted * (size or 0), counted, size is None]
        total, ranks, unknown = comm._sums.numbers("the optimizer's weighing", own)
        if not ranks:
            return None
        return float(comm.size * own[1] / ranks if unknown else comm.size * own[0] / total)

    def _backpropagate(
        self, factor: float | None, lossfun: Callable[..., Any], args: Any, kwds: Any
    ) -> Overlap | None:
        """The factor goes into the loss, as part of the gradient may arise on other ranks."""
        if factor is None:
            return None
        with contextlib.nullcontext() if factor else left_out():
            loss = lossfun(*args, **kwds)
        if getattr(self, "_use_cleargrads", True):
            self.target.cleargrads()
        else:
            self.target.zerograds()
        if factor != 1:
            k = kernels_of(loss.device)
            if loss.grad is not None:
                loss.grad = k.mul(loss.grad, factor)
            elif loss.size == 1:
                loss = loss * factor
        overlap = None
        if self.overlap and not self.double_buffering:
            overlap = Overlap(self.communicator, replicas.named_params(self.target), self._order)
        with contextlib.nullcontext() if overlap is None else overlap.listening():
            loss.backward(loss_scale=self.actual_optimizer._scale_for(loss))
        return overlap

    def gather_state(self, root: int = 0) -> None:
        """Let ``root`` save a sharded optimizer, until the next update. All ranks call this."""
        self._require_setup("gather_state")
        if (shards := getattr(self, "_shards", None)) is not None:
            shards.gather(self.communicator.rank == self.communicator._rank("gather_state", root))

    def wait(self) -> None:
        """Under double buffering, wait until the latest gradients have been summed."""
        if self._delayed is not None:
            self._delayed.gradients()

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the actual optimizer, and the gradients that double buffering holds."""
        self.actual_optimizer.serialize(serializer)
        loading = isinstance(serializer, Deserializer)
        if loading:
            stored.keep_for_undo(serializer, self)
            self._equal, self._delayed = {}, None
        if not self.double_buffering:
            return
        params = replicas.named_params(self.target)
        held, scales = ({}, None) if self._delayed is None else self._delayed.for_paths(params)
        with contextlib.suppress(KeyError):  # the run that saved it had no double buffering
            scales = stored.document(serializer, "delayed_scales", scales)
        if scales is not None:
            grads = {path: serializer("delayed" + path, held.get(path)) for path in scales}
            if loading:
                grads = {path: params[path].device.send(grad) for path, grad in grads.items()}
                self._delayed = _Delayed(params, lambda: grads, scales)


_OWN = {
    *vars(MultiNodeOptimizer),
    *("actual_optimizer", "communicator", "double_buffering", "zero_fill", "batch_size"),
    *("overlap", "_equal", "_delayed", "_order", "_may_draw", "_vectors"),
}


def create_multi_node_optimizer(
    actual_optimizer: Any,
    communicator: Communicator,
    double_buffering: bool = False,
    zero_fill: bool = True,
    *,
    overlap: bool | None = None,
    shard_state: bool = False,
) -> MultiNodeOptimizer:
    """An optimizer with which all ranks step as one process would on their combined batch.

    The loss must be a mean over the batch. ``setup`` and ``update`` are collective, and all ranks
    start from the weights of rank 0.

    Args:
        actual_optimizer: The optimizer that takes the steps.
        communicator: The ranks.
        double_buffering: Sum each update's gradients during the next one, which then applies them.
        zero_fill: Whether a parameter that got a gradient on no rank is given zeros.
        overlap: Whether ``update(lossfun)`` sums gradients while the backward pass computes others;
            by default, if the ranks are on several machines. The results are the same.
        shard_state: Keep each parameter's state, such as Adam's moments, on one rank alone.
    """
    if not isinstance(actual_optimizer, Optimizer):
        got = type(actual_optimizer).__name__
        raise TypeError(f"create_multi_node_optimizer: expected an Optimizer, got {got}")
    if shard_state:
        if type(actual_optimizer).update is not GradientMethod.update:
            raise TypeError(
                "create_multi_node_optimizer: shard_state needs a GradientMethod that has no "
                f"update of its own, got {type(actual_optimizer).__name__}"
            )
        method: Any = actual_optimizer
        method._shards = method._shards or Shards(method, communicator)
    optimizer = MultiNodeOptimizer(actual_optimizer, communicator, double_buffering, zero_fill)
    if overlap is not None:
        optimizer.overlap = overlap
    return optimizer
