"""Optimizers that divide each gradient by the root of its past squares."""

from __future__ import annotations

from typing import Any, ClassVar

from kusari.kernels import Kernels
from kusari.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy
from kusari.optimizers.composed import ComposedRule, descend, move_toward, require_eps
from kusari.types import Array


class AdaGradRule(ComposedRule):
    """The rule of :class:`AdaGrad`."""

    defaults: ClassVar[dict[str, Any]] = {"lr": 0.001, "eps": 1e-08}
    state_names = ("h",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)

    def step_one(self, k: Kernels, p: Array, g: Array, h: Array) -> None:
        eps = require_eps(self.hyperparam.eps, h)
        k.accumulate(h, k.mul(g, g))
        descend(k, p, k.div(g, k.add(k.sqrt(h), eps)), self.hyperparam.lr)


class AdaGrad(GradientMethod):
    """``h += g * g``, then ``p -= lr * g / (sqrt(h) + eps)``."""

    lr = HyperparameterProxy("lr")
    eps = HyperparameterProxy("eps")

    def __init__(self, lr: float = 0.001, eps: float = 1e-08) -> None:
        super().__init__()
        self.lr, self.eps = lr, eps

    def create_update_rule(self) -> AdaGradRule:
        return AdaGradRule(self.hyperparam)


class AdaDeltaRule(ComposedRule):
    """The rule of :class:`AdaDelta`."""

    defaults: ClassVar[dict[str, Any]] = {"rho": 0.95, "eps": 1e-06}
    state_names = ("msg", "msdx")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        rho: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, rho=rho, eps=eps)

    def step_one(self, k: Kernels, p: Array, g: Array, msg: Array, msdx: Array) -> None:
        rho, eps = self.hyperparam.rho, require_eps(self.hyperparam.eps, msg)
        move_toward(k, msg, k.mul(g, g), rho)
        dx = k.mul(g, k.sqrt(k.div(k.add(msdx, eps), k.add(msg, eps))))
        move_toward(k, msdx, k.mul(dx, dx), rho)
        descend(k, p, dx, 1)


class AdaDelta(GradientMethod):
    """``p -= dx`` with ``dx = g * sqrt((msdx + eps) / (msg + eps))``.

    ``msg`` and ``msdx`` are running means of ``g * g`` and of the earlier ``dx * dx``, and keep the
    fraction ``rho`` at each step.
    """

    rho = HyperparameterProxy("rho")
    eps = HyperparameterProxy("eps")

    def __init__(self, rho: float = 0.95, eps: float = 1e-06) -> None:
        super().__init__()
        self.rho, self.eps = rho, eps

    def create_update_rule(self) -> AdaDeltaRule:
        return AdaDeltaRule(self.hyperparam)


class RMSpropRule(ComposedRule):
    """The rule of :class:`RMSprop`."""

    defaults: ClassVar[dict[str, Any]] = {
        "lr": 0.01,
        "alpha": 0.99,
        "eps": 1e-08,
        "eps_inside_sqrt": False,
    }
    state_names = ("ms",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        eps_inside_sqrt: bool | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam, lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt
        )

    def step_one(self, k: Kernels, p: Array, g: Array, ms: Array) -> None:
        hp = self.hyperparam
        eps = require_eps(hp.eps, ms)
        move_toward(k, ms, k.mul(g, g), hp.alpha)
        root = k.sqrt(k.add(ms, eps)) if hp.eps_inside_sqrt else k.add(k.sqrt(ms), eps)
        descend(k, p, k.div(g, root), hp.lr)


class RMSprop(GradientMethod):
    """``ms = alpha * ms + (1 - alpha) * g * g``, then ``p -= lr * g / (sqrt(ms) + eps)``.

    With ``eps_inside_sqrt`` the divisor is ``sqrt(ms + eps)``.
    """

    lr = HyperparameterProxy("lr")
    alpha = HyperparameterProxy("alpha")
    eps = HyperparameterProxy("eps")
    eps_inside_sqrt = HyperparameterProxy("eps_inside_sqrt")

    def __init__(
        self,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-08,
        eps_inside_sqrt: bool = False,
    ) -> None:
        super().__init__()
        self.lr, self.alpha, self.eps, self.eps_inside_sqrt = lr, alpha, eps, eps_inside_sqrt

    def create_update_rule(self) -> RMSpropRule:
        return RMSpropRule(self.hyperparam)
