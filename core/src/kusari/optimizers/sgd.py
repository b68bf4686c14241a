"""Stochastic gradient descent, plain and with momentum."""

from __future__ import annotations

from typing import Any, ClassVar

from kusari.kernels import Kernels
from kusari.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy, KernelRule
from kusari.types import Array


class SGDRule(KernelRule):
    """The rule of :class:`SGD`."""

    defaults: ClassVar[dict[str, Any]] = {"lr": 0.01}

    def __init__(self, parent_hyperparam: Hyperparameter | None = None, lr: float | None = None):
        super().__init__(parent_hyperparam, lr=lr)

    def step(
        self, k: Kernels, params: list[Array], grads: list[Array], *state: list[Array]
    ) -> None:
        k.add_scaled(params, grads, -float(self.hyperparam.lr))


class SGD(GradientMethod):
    """``p -= lr * g``"""

    lr = HyperparameterProxy("lr")

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr

    def create_update_rule(self) -> SGDRule:
        return SGDRule(self.hyperparam)


class MomentumSGDRule(KernelRule):
    """The rule of :class:`MomentumSGD`."""

    defaults: ClassVar[dict[str, Any]] = {"lr": 0.01, "momentum": 0.9}
    state_names = ("v",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)

    def step(
        self, k: Kernels, params: list[Array], grads: list[Array], *state: list[Array]
    ) -> None:
        hp = self.hyperparam
        k.momentum_step(params, grads, *state, float(hp.lr), float(hp.momentum))


class MomentumSGD(GradientMethod):
    """``v = momentum * v - lr * g``, then ``p += v``."""

    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum

    def create_update_rule(self) -> MomentumSGDRule:
        return MomentumSGDRule(self.hyperparam)
