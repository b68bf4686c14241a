"""Stochastic gradient descent, plain and with momentum."""

from __future__ import annotations

from typing import Any, ClassVar

from kusari.kernels import Kernels
from kusari.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy, KernelRule
from kusari.optimizers.composed import ComposedRule, descend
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


class _WithMomentum(GradientMethod):
    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum


class MomentumSGD(_WithMomentum):
    """``v = momentum * v - lr * g``, then ``p += v``."""

    def create_update_rule(self) -> MomentumSGDRule:
        return MomentumSGDRule(self.hyperparam)


class CorrectedMomentumSGDRule(ComposedRule, MomentumSGDRule):
    """The rule of :class:`CorrectedMomentumSGD`."""

    def step_one(self, k: Kernels, p: Array, g: Array, v: Array) -> None:
        k.assign(v, k.sub(k.mul(v, float(self.hyperparam.momentum)), g))
        descend(k, p, v, -self.hyperparam.lr)


class CorrectedMomentumSGD(_WithMomentum):
    """``v = momentum * v - g``, then ``p += lr * v``: a new ``lr`` takes full effect at once."""

    def create_update_rule(self) -> CorrectedMomentumSGDRule:
        return CorrectedMomentumSGDRule(self.hyperparam)


class NesterovAGRule(ComposedRule, MomentumSGDRule):
    """The rule of :class:`NesterovAG`."""

    def step_one(self, k: Kernels, p: Array, g: Array, v: Array) -> None:
        momentum, push = float(self.hyperparam.momentum), k.mul(g, float(self.hyperparam.lr))
        k.assign(v, k.sub(k.mul(v, momentum), push))
        descend(k, p, k.sub(k.mul(push, 1 + momentum), k.mul(v, momentum**2)), 1)


class NesterovAG(_WithMomentum):
    """``v = momentum * v - lr * g``, then ``p += momentum ** 2 * v - (1 + momentum) * lr * g``."""

    def create_update_rule(self) -> NesterovAGRule:
        return NesterovAGRule(self.hyperparam)
