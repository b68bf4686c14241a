"""The fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

from kusari import functions
from kusari.autograd.variable import Variable, as_array
from kusari.links.initial import bias_initializer, weight_initializer
from kusari.links.quantizable import Quantizable
from kusari.protocols.parameter import Parameter

__all__ = ["Dense", "Linear"]


class Linear(Quantizable):
    """``x @ W.T + b``, from (N, in_size) to (N, out_size). ``Linear(n)`` means ``Linear(None, n)``.

    It flattens each example. For inputs such as (batch, length, width), see :class:`Dense`.

    Args:
        in_size: The number of input values, or ``None`` to take it from the first call.
        out_size: The number of output values.
        nobias: Leave out ``b``.
        initialW: An initializer, number or array; by default ``LeCunNormal``.
        initial_bias: Likewise; by default zeros.

    Attributes:
        W: (out_size, in_size)
        b: (out_size,), or ``None``.

    Example:
        >>> L.Linear(3)(np.ones((2, 5, 8), "f")).shape
        (2, 3)
    """

    quantizable = True

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        if out_size is None:
            in_size, out_size = None, in_size
        self.in_size, self.out_size = in_size, out_size
        with self.init_scope():
            self.W = Parameter(weight_initializer(initialW))
            if in_size is not None:
                self._initialize_params(in_size)
            self.b: Parameter | Any = (
                None if nobias else Parameter(bias_initializer(initial_bias), out_size)
            )

    @classmethod
    def from_params(cls, W: Any, b: Any = None, nobias: bool = False) -> Self:
        """A layer that starts from copies of ``W`` and ``b``."""
        if b is not None and b.shape != W.shape[:1]:
            raise ValueError(f"Linear: expected b of the shape {W.shape[:1]}, got {b.shape}")
        return cls(W.shape[1], W.shape[0], nobias, as_array(W), as_array(b))

    def _initialize_params(self, in_size: int) -> None:
        self.W.initialize((self.out_size, in_size))

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        in_size = self.in_size
        if in_size is None and (shape := self._shown_shapes().get("W")):  # it was lazy
            in_size = shape[1]
        yield from {"in_size": in_size, "out_size": self.out_size}.items()
        yield "nobias", self.b is None

    def forward(self, x: Any, n_batch_axes: int = 1) -> Variable:
        """Map all but the first ``n_batch_axes`` axes of ``x`` to one of ``out_size``."""
        if not getattr(self.W, "is_initialized", True):  # a subclass may compute its W
            self._initialize_params(math.prod(x.shape[n_batch_axes:]))
        return functions.linear(x, self.W, self.b, n_batch_axes)


class Dense(Linear):
    """``x @ W.T + b`` on the last axis, with the arguments, weights and keys of :class:`Linear`.

    Example:
        >>> L.Dense(8, 3)(np.ones((2, 5, 8), "f")).shape
        (2, 5, 3)
    """

    quantizable = True

    def forward(self, x: Any) -> Variable:  # type: ignore[override]
        """Map ``x`` (..., in_size) to (..., out_size)."""
        if x.ndim == 1:
            return super().forward(x[None])[0]
        return super().forward(x, x.ndim - 1)
