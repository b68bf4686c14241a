"""Optimizers that weigh each gradient by how much it has varied."""

from __future__ import annotations

from typing import Any, ClassVar

from kusari.autograd.variable import Variable
from kusari.devices.dispatch import kernels_of
from kusari.kernels import Kernels
from kusari.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy
from kusari.optimizers.composed import ComposedRule, descend, move_toward, require_eps
from kusari.types import Array


class RMSpropGravesRule(ComposedRule):
    """The rule of :class:`RMSpropGraves`."""

    defaults: ClassVar[dict[str, Any]] = {
        "lr": 0.0001,
        "alpha": 0.95,
        "momentum": 0.9,
        "eps": 0.0001,
    }
    state_names = ("n", "g", "delta")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        momentum: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, alpha=alpha, momentum=momentum, eps=eps)

    def step_one(self, k: Kernels, p: Array, grad: Array, n: Array, g: Array, delta: Array) -> None:
        hp = self.hyperparam
        eps = require_eps(hp.eps, n)
        move_toward(k, n, k.mul(grad, grad), hp.alpha)
        move_toward(k, g, grad, hp.alpha)
        push = k.div(k.mul(grad, float(hp.lr)), k.sqrt(k.add(_variance(k, g, n), eps)))
        k.assign(delta, k.sub(k.mul(delta, float(hp.momentum)), push))
        descend(k, p, delta, -1)


class RMSpropGraves(GradientMethod):
    """``delta = momentum * delta - lr * grad / sqrt(n - g * g + eps)``, then ``p += delta``.

    ``g`` and ``n`` are running means of the gradient and of its square, and keep the fraction
    ``alpha`` at each step.
    """

    lr = HyperparameterProxy("lr")
    alpha = HyperparameterProxy("alpha")
    momentum = HyperparameterProxy("momentum")
    eps = HyperparameterProxy("eps")

    def __init__(
        self, lr: float = 0.0001, alpha: float = 0.95, momentum: float = 0.9, eps: float = 0.0001
    ) -> None:
        super().__init__()
        self.lr, self.alpha, self.momentum, self.eps = lr, alpha, momentum, eps

    def create_update_rule(self) -> RMSpropGravesRule:
        return RMSpropGravesRule(self.hyperparam)


class SMORMS3Rule(ComposedRule):
    """The rule of :class:`SMORMS3`."""

    defaults: ClassVar[dict[str, Any]] = {"lr": 0.001, "eps": 1e-16}
    state_names = ("mem", "g", "g2")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)

    def init_state(self, param: Variable) -> None:
        super().init_state(param)
        self.state["mem"] = kernels_of(param.device).add(self.state["mem"], 1)

    def step_one(self, k: Kernels, p: Array, grad: Array, mem: Array, g: Array, g2: Array) -> None:
        eps, span = require_eps(self.hyperparam.eps, g2), k.add(mem, 1)
        k.accumulate(g, k.div(k.sub(grad, g), span))
        k.accumulate(g2, k.div(k.sub(k.mul(grad, grad), g2), span))
        x = k.div(k.mul(g, g), k.add(g2, eps))
        rate = k.div(k.minimum(x, float(self.hyperparam.lr)), k.add(k.sqrt(g2), eps))
        k.assign(mem, k.sub(span, k.mul(mem, x)))
        descend(k, p, k.mul(grad, rate), 1)


class SMORMS3(GradientMethod):
    """``p -= grad * min(lr, x) / (sqrt(g2) + eps)`` with ``x = g * g / (g2 + eps)``.

    ``g`` and ``g2`` are running means of the gradient and of its square over about ``mem`` steps,
    and then ``mem = 1 + mem * (1 - x)``: the memory is long where the gradient is noisy.
    """

    lr = HyperparameterProxy("lr")
    eps = HyperparameterProxy("eps")

    def __init__(self, lr: float = 0.001, eps: float = 1e-16) -> None:
        super().__init__()
        self.lr, self.eps = lr, eps

    def create_update_rule(self) -> SMORMS3Rule:
        return SMORMS3Rule(self.hyperparam)


class MSVAGRule(ComposedRule):
    """The rule of :class:`MSVAG`."""

    defaults: ClassVar[dict[str, Any]] = {
        "lr": 0.1,
        "beta": 0.9,
        "eta": 1.0,
        "weight_decay_rate": 0,
    }
    state_names = ("m", "v")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        beta: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam, lr=lr, beta=beta, eta=eta, weight_decay_rate=weight_decay_rate
        )

    def step_one(self, k: Kernels, p: Array, g: Array, m: Array, v: Array) -> None:
        hp = self.hyperparam
        beta = float(hp.beta)
        move_toward(k, m, g, beta)
        move_toward(k, v, k.mul(g, g), beta)
        power = beta ** int(self.t)
        mean, square = k.div(m, 1 - power), k.div(v, 1 - power)
        rho = (1 - beta) * (1 + power) / ((1 + beta) * (1 - power))  # var(mean) / var(g)
        odds = rho / (1 - rho) if rho < 1 - 1e-9 else 0.0  # one sample says nothing of variance
        signal = k.mul(mean, mean)
        total = k.add(signal, k.mul(_variance(k, mean, square), odds))
        trust = k.div(signal, k.where(k.equal(total, 0), 1, total))
        descend(k, p, k.mul(mean, trust), hp.eta * hp.lr, hp.eta * hp.weight_decay_rate)


class MSVAG(GradientMethod):
    """``p -= eta * (lr * m * m ** 2 / (m ** 2 + s) + weight_decay_rate * p)``

    ``m`` is the bias-corrected running mean of the gradient, which keeps the fraction ``beta`` at
    each step, and ``s`` estimates the variance of ``m``.
    """

    lr = HyperparameterProxy("lr")
    beta = HyperparameterProxy("beta")
    eta = HyperparameterProxy("eta")
    weight_decay_rate = HyperparameterProxy("weight_decay_rate")

    def __init__(
        self, lr: float = 0.1, beta: float = 0.9, eta: float = 1.0, weight_decay_rate: float = 0
    ) -> None:
        super().__init__()
        self.lr, self.beta, self.eta, self.weight_decay_rate = lr, beta, eta, weight_decay_rate

    def create_update_rule(self) -> MSVAGRule:
        return MSVAGRule(self.hyperparam)


def _variance(k: Kernels, mean: Array, mean_square: Array) -> Array:
    """Rounding would make it negative for a steady gradient."""
    return k.maximum(k.sub(mean_square, k.mul(mean, mean)), 0)
