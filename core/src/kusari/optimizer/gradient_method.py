"""Optimizers that give each parameter an update rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from kusari.autograd.parameter import Parameter
from kusari.link import Link
from kusari.optimizer.base import Optimizer
from kusari.optimizer.hook_list import UpdateHook
from kusari.optimizer.hyperparameter import Hyperparameter
from kusari.optimizer.loss_scale import true_gradients
from kusari.optimizer.update_rule import KernelRule, UpdateRule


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
            param.update_rule.use_fp32_update(flag)

    def reallocate_cleared_grads(self) -> None:
        """Give zeros to the parameters that no gradient reached."""
        _fill_missing_grads(self._params(False))

    def call_hook(self, hook: UpdateHook) -> None:
        super().call_hook(hook)
        if "call_for_all_params" not in vars(type(hook)):  # any other hook may clear gradients
            self.reallocate_cleared_grads()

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
        params = self._params()
        _fill_missing_grads(params)
        self.check_nan_in_grads()
        with true_gradients(params):
            self.call_hooks("pre")
            self.t += 1
            if self.is_safe_to_update():
                _step(params)
            self.call_hooks("post")
        self.update_loss_scale()


def _fill_missing_grads(params: list[Parameter]) -> None:
    for param in params:
        if param._grad is None and param._array is not None:
            param._fill_grad(0)


def _step(params: list[Parameter]) -> None:
    batches: dict[tuple[Any, ...], list[Parameter]] = {}
    for param in params:
        rule = param.update_rule
        key = rule._batch_key(param) if isinstance(rule, KernelRule) else None
        if key is None:
            param.update()
        else:
            batches.setdefault(key, []).append(param)
    for batch in batches.values():
        batch[0].update_rule._step_together(batch)
