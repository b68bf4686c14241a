"""Layers that normalize each example on its own."""

from __future__ import annotations

from typing import Any

from kusari import functions
from kusari.autograd.parameter import Parameter
from kusari.autograd.variable import Variable
from kusari.errors import invalid_type
from kusari.initializer import as_initializer
from kusari.link import Link

__all__ = ["LayerNormalization"]


class _Normalization(Link):
    """All of its parameters have one value for each position along an axis of the input."""

    def _initialize_params(self, size: int) -> None:
        for param in self.params():
            param.initialize(size)

    def _initialize_from(self, x: Any, axis: int, ndim: int) -> None:
        if x.ndim < ndim:
            raise invalid_type(type(self).__name__, f"x of at least {ndim} axes", x)
        self._initialize_params(x.shape[axis])


class LayerNormalization(_Normalization):
    """``functions.layer_normalization`` with its parameters.

    Args:
        size: The length of the last axis, or ``None`` to take it from the first call.
        eps: Added to the variance.
        initial_gamma: An initializer, number or array; by default 1.
        initial_beta: Likewise; by default 0.

    Attributes:
        gamma: (size,)
        beta: (size,)
    """

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-6,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma = Parameter(as_initializer(1 if initial_gamma is None else initial_gamma))
            self.beta = Parameter(as_initializer(0 if initial_beta is None else initial_beta))
        if size is not None:
            self._initialize_params(size)

    def forward(self, x: Any) -> Variable:
        """Normalize ``x`` (N, ..., size)."""
        if not self.gamma.is_initialized:
            self._initialize_from(x, -1, 2)
        return functions.layer_normalization(x, self.gamma, self.beta, self.eps)
