"""The updater's interface, and the one that feeds a batch to an optimizer."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kusari.dataset.convert import call_converter, concat_examples
from kusari.iterators.base import positive
from kusari.optimizer import GradientMethod
from kusari.protocols.link import Link
from kusari.protocols.serializer import AbstractSerializer
from kusari.runtime import default_device as default
from kusari.runtime.configuration import this_thread
from kusari.runtime.device import Device
from kusari.runtime.registry import get_device
from kusari.training import regrouping
from kusari.training.accumulation import accumulate_by, as_arguments

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


def by_name(one_or_many: Any) -> dict[str, Any]:
    """A dictionary as it is, and anything else as the entry 'main' of one."""
    return dict(one_or_many) if isinstance(one_or_many, Mapping) else {"main": one_or_many}


class Updater:
    """What a trainer needs of the object that takes the steps."""

    def connect_trainer(self, trainer: Trainer) -> None:
        """Called once by the trainer that it is given to."""

    def update(self) -> None:
        """Do one iteration, and count it in an attribute ``iteration``."""
        raise NotImplementedError

    def get_optimizer(self, name: str) -> Any:
        """The optimizer of that name."""
        raise NotImplementedError

    def get_all_optimizers(self) -> dict[str, Any]:
        """The optimizers by name. Their links report under those names."""
        raise NotImplementedError

    def finalize(self) -> None:
        """Release what it holds; called when the run ends."""
        raise NotImplementedError

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load whatever changes during the run."""
        raise NotImplementedError


class StandardUpdater(Updater):
    """Converts the next batch and takes one optimizer step. Override :meth:`update_core` for more.

    Args:
        iterator: An iterator, or a dictionary of them, of which 'main' counts the epochs.
        optimizer: An optimizer, or a dictionary of them.
        converter: Turns a batch and a device into an array, or a tuple or dictionary of arrays.
        device: Where to move the models. By default they stay where they are; but a session's
            GPU takes those that were never moved.
        loss_func: Turns those arrays into a loss. By default the main optimizer's target does.
        loss_scale: A fixed loss scale for the optimizers.
        auto_new_epoch: Whether it calls the main optimizer's ``new_epoch``.
        input_device: Where to send the batches, if not to ``device``.
        compile: Have ``kusari.compile`` replay each step. Under an optimizer with an ``update`` of
            its own, such as a multi-node one, it replays the forward and the backward pass. Under
            an ``update_core`` of your own, it replays each ``update(lossfun)``, and other links.
        micro_batch_size: Pass each batch through the model in parts of this size, to save memory.
        weigh: Gives a part's weight for its arrays, if that is not its number of examples.

    Attributes:
        iteration: The number of updates so far.
        compiled: With ``compile``, the compiled function; see its ``explain``.
    """

    # For the subclasses, common in older code, that fill in the attributes by themselves.
    _device: Device | None = None
    _input_device: Device | None = None
    _follows_session = True
    compiled: Any = None
    micro_batch_size: int | None = None
    weigh: Callable[..., Any] | None = None

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Any = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
        *,
        input_device: Any = None,
        compile: bool = False,
        micro_batch_size: int | None = None,
        weigh: Callable[..., Any] | None = None,
    ) -> None:
        if compile:
            from kusari import compiling  # which takes a while

            self.compiled = compiling.compile(_step)
        if micro_batch_size is not None:
            self.micro_batch_size = positive(self, "micro_batch_size", micro_batch_size)
            self.weigh = weigh
        self._iterators, self._optimizers = by_name(iterator), by_name(optimizer)
        self.converter, self.loss_func, self.loss_scale = converter, loss_func, loss_scale
        self.auto_new_epoch, self.iteration = auto_new_epoch, 0
        if device is None and input_device is None and self._follows_session:
            device = default.device_for(
                getattr(o, "target", None) for o in self._optimizers.values()
            )
        self.device, self.input_device = device, input_device
        for name, each in self._optimizers.items():
            if getattr(each, "target", None) is None:
                raise ValueError(f"{type(self).__name__}: call setup on the optimizer {name!r}")
            if self._device is not None:
                _place(each.target, self._device)
            if loss_scale is not None:
                each.set_loss_scale(loss_scale)
            if auto_new_epoch:
                each.use_auto_new_epoch = True
            if hasattr(type(each), "pace") and "main" in self._iterators:  # it spans several ranks
                self._iterators["main"] = each.pace(self._iterators["main"])

    @property
    def device(self) -> Any:
        """The device that was given for the models, or ``None``."""
        return self._device

    @device.setter
    def device(self, spec: Any) -> None:
        self._device = None if spec is None else get_device(spec)

    @property
    def input_device(self) -> Any:
        """The device that the converter is told, or ``None``."""
        return self._input_device or self._device

    @input_device.setter
    def input_device(self, spec: Any) -> None:
        self._input_device = None if spec is None else get_device(spec)

    @property
    def epoch(self) -> int:
        """The main iterator's count of whole epochs."""
        return self._iterators["main"].epoch

    @property
    def epoch_detail(self) -> float:
        """That count, with the fraction of the current epoch."""
        return self._iterators["main"].epoch_detail

    @property
    def previous_epoch_detail(self) -> float | None:
        """:attr:`epoch_detail` before the last batch."""
        return self._iterators["main"].previous_epoch_detail

    @property
    def is_new_epoch(self) -> bool:
        """Whether the last batch ended an epoch."""
        return self._iterators["main"].is_new_epoch

    def get_iterator(self, name: str) -> Any:
        """The iterator of that name."""
        return self._iterators[name]

    def get_optimizer(self, name: str) -> Any:
        return self._optimizers[name]

    def get_all_optimizers(self) -> dict[str, Any]:
        return dict(self._optimizers)

    def update(self) -> None:
        if self.compiled is None or type(self).update_core is StandardUpdater.update_core:
            self.update_core()
        else:
            self.compiled.within(self.update_core)
        self.iteration += 1

    def update_core(self) -> None:
        """Do one iteration, without counting it."""
        optimizer = self._optimizers["main"]
        batch = self._iterators["main"].next()
        loss_func = optimizer.target if self.loss_func is None else self.loss_func
        if self.micro_batch_size is not None:
            self._accumulate(optimizer, loss_func, batch, self.micro_batch_size)
            optimizer.update()
            return self._count_epoch()
        args, kwargs = as_arguments(call_converter(self.converter, batch, self.input_device))
        if self.compiled is None or this_thread.stand_by is not None:
            optimizer.update(loss_func, *args, **kwargs)
        elif type(optimizer).update is GradientMethod.update:
            self.compiled(optimizer, loss_func, *args, **kwargs)
        else:
            optimizer.update(functools.partial(self.compiled, None, loss_func), *args, **kwargs)
        self._count_epoch()

    def _accumulate(self, optimizer: Any, loss_func: Any, batch: Any, size: int) -> None:
        shares = [batch[start : start + size] for start in range(0, len(batch), size)]
        parts = [call_converter(self.converter, share, self.input_device) for share in shares]
        if self.compiled is not None and this_thread.stand_by is None:
            loss_func = functools.partial(self.compiled, None, loss_func)
        weights = self.weigh or list(map(len, shares))
        accumulate_by(optimizer, loss_func, parts, weights, are_lengths=self.weigh is None)

    def _count_epoch(self) -> None:
        if self.auto_new_epoch and self.is_new_epoch:
            self._optimizers["main"].new_epoch(auto=True)

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            iterator.finalize()

    def serialize(self, serializer: AbstractSerializer) -> None:
        spanning = [each for each in self._optimizers.values() if hasattr(type(each), "pace")]
        self._regrouped, comm = False, spanning[0].communicator if spanning else None
        for name, iterator in self._iterators.items():
            self._regrouped |= regrouping.serialize(iterator, serializer[f"iterator:{name}"], comm)
        for name, optimizer in self._optimizers.items():
            optimizer.target.serialize(serializer[f"model:{name}"])
            optimizer.serialize(serializer[f"optimizer:{name}"])
        self.iteration = serializer("iteration", self.iteration)


def _step(optimizer: Any, loss_func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if optimizer is None:
        return loss_func(*args, **kwargs)
    return optimizer.update(loss_func, *args, **kwargs)


def _place(model: Link, device: Device) -> None:
    """Move a model, unless its author has put a part of it on another GPU."""
    others = {str(link.device) for link in model.links() if link.device.kind == "gpu"}
    others.discard(str(device))
    if device.kind == "gpu" and others:
        warnings.warn(
            f"StandardUpdater: the model is not moved to {device}, as a part of it is on "
            f"{others.pop()}. To place only the batches, pass input_device instead of device",
            FutureWarning,
            stacklevel=3,
        )
    else:
        model.to_device(device)
