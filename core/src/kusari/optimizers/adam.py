"""Adam, with decoupled weight decay and the AMSGrad and AdaBound variants."""

from __future__ import annotations

import math
import warnings
from typing import Any, ClassVar

from kusari.kernels import Kernels
from kusari.kernels.compose import widen
from kusari.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy, KernelRule
from kusari.optimizers.composed import descend, move_toward, require_eps
from kusari.types import Array


class _BiasCorrected:
    hyperparam: Hyperparameter
    t: int

    @property
    def alpha_t(self) -> float:
        """The last step's size: ``alpha * sqrt(1 - beta2 ** t) / (1 - beta1 ** t)``."""
        if not self.t:
            raise RuntimeError("alpha_t: Adam has no step size before its first update")
        hp, t = self.hyperparam, int(self.t)
        return hp.alpha * math.sqrt(1 - hp.beta2**t) / (1 - hp.beta1**t)

    @property
    def lr(self) -> float:
        """Deprecated name of :attr:`alpha_t`."""
        warnings.warn("Adam's lr is deprecated; use alpha_t", DeprecationWarning, stacklevel=2)
        return self.alpha_t


class AdamRule(_BiasCorrected, KernelRule):
    """The rule of :class:`Adam`."""

    defaults: ClassVar[dict[str, Any]] = {
        "alpha": 0.001,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-8,
        "eta": 1.0,
        "weight_decay_rate": 0,
        "amsgrad": False,
        "adabound": False,
        "final_lr": 0.1,
        "gamma": 0.001,
    }

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        alpha: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        eps: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
        amsgrad: bool | None = None,
        adabound: bool | None = None,
        final_lr: float | None = None,
        gamma: float | None = None,
    ) -> None:
        values = (
            alpha,
            beta1,
            beta2,
            eps,
            eta,
            weight_decay_rate,
            amsgrad,
            adabound,
            final_lr,
            gamma,
        )
        super().__init__(parent_hyperparam, **dict(zip(AdamRule.defaults, values, strict=True)))
        if self.hyperparam.adabound:
            self.initial_alpha = self.hyperparam.alpha

    @property
    def state_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("m", "v", "vhat") if self.hyperparam.amsgrad else ("m", "v")

    def step(
        self, k: Kernels, params: list[Array], grads: list[Array], *state: list[Array]
    ) -> None:
        hp = self.hyperparam
        size, eta, eps = float(self.alpha_t), float(hp.eta), require_eps(hp.eps, state[0][0])
        beta1, beta2, decay = float(hp.beta1), float(hp.beta2), eta * float(hp.weight_decay_rate)
        if not (hp.amsgrad or hp.adabound):
            k.adam_step(params, grads, *state, eta * size, beta1, beta2, eps, decay)
            return
        for p, grad, m, v, *peaks in zip(params, grads, *state, strict=True):
            g = widen(k, grad)
            move_toward(k, m, g, beta1)
            move_toward(k, v, k.mul(g, g), beta2)
            for peak in peaks:
                k.assign(peak, k.maximum(peak, v))
            rate = k.div(size, k.add(k.sqrt(peaks[0] if peaks else v), eps))
            if hp.adabound:
                lower, upper = self.bounds
                rate = k.minimum(k.maximum(rate, lower), upper)
            descend(k, p, k.mul(rate, m), eta, decay)

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval to which AdaBound clips each element's learning rate at this step."""
        hp = self.hyperparam
        initial = vars(self).get("initial_alpha", hp.alpha)
        final = float(hp.final_lr * (hp.alpha / initial if initial else 1))
        progress = float(hp.gamma * self.t)
        return final * progress / (progress + 1), final * (progress + 1) / progress


class Adam(_BiasCorrected, GradientMethod):
    """``p -= eta * (alpha_t * m / (sqrt(v) + eps) + weight_decay_rate * p)``

    ``m`` and ``v`` are running means of ``g`` and ``g * g`` that keep the fractions ``beta1`` and
    ``beta2`` at each step.

    Args:
        amsgrad: Divide by the largest ``v`` so far instead.
        adabound: Clip ``alpha_t / (sqrt(v) + eps)`` to an interval that closes in on ``final_lr``
            at the speed ``gamma``. Changing ``alpha`` later scales ``final_lr`` with it.
    """

    alpha = HyperparameterProxy("alpha")
    beta1 = HyperparameterProxy("beta1")
    beta2 = HyperparameterProxy("beta2")
    eps = HyperparameterProxy("eps")
    eta = HyperparameterProxy("eta")
    weight_decay_rate = HyperparameterProxy("weight_decay_rate")
    amsgrad = HyperparameterProxy("amsgrad")
    adabound = HyperparameterProxy("adabound")
    final_lr = HyperparameterProxy("final_lr")
    gamma = HyperparameterProxy("gamma")

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        amsgrad: bool = False,
        adabound: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
    ) -> None:
        super().__init__()
        values = (
            alpha,
            beta1,
            beta2,
            eps,
            eta,
            weight_decay_rate,
            amsgrad,
            adabound,
            final_lr,
            gamma,
        )
        for name, value in zip(AdamRule.defaults, values, strict=True):
            setattr(self, name, value)

    def create_update_rule(self) -> AdamRule:
        return AdamRule(self.hyperparam)


class AdamW(Adam):
    """:class:`Adam` under the name of its decoupled weight decay."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, weight_decay_rate)


class AMSGrad(Adam):
    """:class:`Adam` with ``amsgrad``."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, amsgrad=True)


class AdaBound(Adam):
    """:class:`Adam` with ``adabound``."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, 0, False, True, final_lr, gamma)


class AMSBound(Adam):
    """:class:`Adam` with both ``amsgrad`` and ``adabound``."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, 0, True, True, final_lr, gamma)
