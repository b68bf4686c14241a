"""Optimizers that give each parameter an update rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from kusari.autograd.parameter import Parameter
from kusari.devices.dispatch import kernels_of
from kusari.link import Link
from kusari.optimizer.base import Optimizer
from kusari.optimizer.hook_list import UpdateHook
from kusari.optimizer.hyperparameter import Hyperparameter
from kusari.optimizer.kernel_rule import step_all
from kusari.optimizer.loss_scale import true_gradients
from kusari.optimizer.update_rule import UpdateRule


class GradientMethod(Optimizer):
    """An optimizer that needs first derivatives only. A subclass supplies the rule.

    Attributes:
        hyperparam: The parent of every rule's hyperparameters.
    """

    _use_cleargrads = True
    _use_fp32_update = False

    def __init__(self) -> None:
        super().__init__()
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Make the rule for one parameter."""
        raise NotImplementedError

    def setup(self, link: Link) -> Self:
        super().setup(link)
        for param in self._params():
            param.update_rule = self.create_update_rule()
            if self._use_fp32_update:
                param.update_rule.use_fp32_update()
        return self

    def use_cleargrads(self, use: bool = True) -> None:
        """Choose between ``cleargrads`` and ``zerograds`` for ``update(lossfun)``."""
        self._use_cleargrads = use

    def use_fp32_update(self, flag: bool = True) -> None:
        """Update float32 master copies of float16 parameters, so that small steps add up."""
        self._use_fp32_update = flag
        for param in () if self.target is None else self._params():
            if param.update_rule is not None:
                param.update_rule.use_fp32_update(flag)

    def reallocate_cleared_grads(self) -> None:
        """Give zeros to the parameters that no gradient reached."""
        _fill_missing_grads(self._params())

    def call_hook(self, hook: UpdateHook) -> None:
        super().call_hook(hook)
        self.reallocate_cleared_grads()  # the hook may have cleared some

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        self._require_setup("update")
        if lossfun is not None:
            loss = lossfun(*args, **kwds)
            if self._use_cleargrads:
                self.target.cleargrads()
            else:
                self.target.zerograds()
            loss.backward(loss_scale=self._loss_scale)
            del loss
        self._step()

    def _step(self) -> None:
        """All that follows the backward pass."""
        params = self._params()
        complete_grads(params)
        self.check_nan_in_grads()
        self._updating = params
        try:
            with true_gradients(params):
                self.call_hooks("pre")
                self.t += 1
                if self.is_safe_to_update():
                    step_all(params)
                self.call_hooks("post")
        finally:
            self._updating = None
        self.update_loss_scale()


def complete_grads(params: list[Parameter]) -> None:
    """Have each parameter hold a gradient, and one of its own."""
    _fill_missing_grads(params)
    _separate_grads(params)


def _fill_missing_grads(params: list[Parameter]) -> None:
    for param in params:
        if param._grad is None and param._array is not None:
            param._fill_grad(0)


def _separate_grads(params: list[Parameter]) -> None:
    """Copy a gradient that was assigned to several parameters, as hooks write in place."""
    seen = set()
    for param in params:
        grad = param._grad
        if id(grad) in seen and grad is not None:
            param._grad = kernels_of(param._device).copy(param.grad)
        seen.add(id(grad))
