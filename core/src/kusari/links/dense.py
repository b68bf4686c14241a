"""Variations on the fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from kusari import functions
from kusari.autograd.variable import Variable
from kusari.initializers import Constant, as_initializer
from kusari.links.initial import bias_initializer, weight_initializer
from kusari.links.linear import Linear
from kusari.protocols.chain import Chain
from kusari.protocols.initializer import generate_array
from kusari.protocols.link import Link
from kusari.protocols.parameter import Parameter
from kusari.runtime.registry import is_array
from kusari.runtime.types import Shape

__all__ = ["Highway", "Maxout", "SimplifiedDropconnect"]


def _merge_pools(name: str, initial: Any, shape: Shape) -> Constant:
    """An initializer for ``shape``, as one for the shape whose first two axes are merged."""
    if is_array(initial) and initial.shape != shape:
        raise ValueError(f"Maxout: expected {name} of the shape {shape}, got {initial.shape}")
    values = generate_array(as_initializer(initial), shape, numpy)
    return Constant(values.reshape(shape[0] * shape[1], *shape[2:]), values.dtype)


class Maxout(Chain):
    """A fully connected layer each of whose outputs is the maximum of several affine maps.

    ``y[n, i] = max(W[i] @ x[n] + b[i])``, from (N, in_size) to (N, out_size).

    Args:
        in_size: The number of input values, or ``None`` to take it from the first call.
        out_size: The number of output values.
        pool_size: The number of maps for each output.
        initialW: A number, or an initializer or array for (out_size, pool_size, in_size); by
            default that of ``Linear``. Only a number or the default can go without ``in_size``.
        initial_bias: Likewise for (out_size, pool_size). ``None`` leaves the bias out.

    Attributes:
        linear: A ``Linear`` with ``out_size * pool_size`` outputs.

    Example:
        >>> L.Maxout(4, 3, 2)(np.ones((2, 4), "f")).shape
        (2, 3)
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        pool_size: int,
        initialW: Any = None,
        initial_bias: Any = 0,
    ) -> None:
        super().__init__()
        self.out_size, self.pool_size = out_size, pool_size
        if callable(initialW) or is_array(initialW):
            if in_size is None:
                raise ValueError("Maxout: expected an in_size beside this initialW, got None")
            initialW = _merge_pools("initialW", initialW, (out_size, pool_size, in_size))
        if callable(initial_bias) or is_array(initial_bias):
            initial_bias = _merge_pools("initial_bias", initial_bias, (out_size, pool_size))
        with self.init_scope():
            nobias = initial_bias is None
            self.linear = Linear(in_size, out_size * pool_size, nobias, initialW, initial_bias)

    def forward(self, x: Any) -> Variable:
        """Map ``x`` (N, in_size) to (N, out_size)."""
        return functions.maxout(self.linear(x), self.pool_size)


class Highway(Chain):
    """``t * activate(plain(x)) + (1 - t) * x`` with the gate ``t = sigmoid(transform(x))``.

    ``x`` and the result are (N, in_out_size).

    Args:
        in_out_size: The number of input values, and of output values.
        nobias: Leave out both biases.
        activate: The activation of the plain path.
        init_Wh: An initializer, number or array for the weights of ``plain``.
        init_Wt: For the weights of ``transform``.
        init_bh: For the bias of ``plain``.
        init_bt: For the bias of ``transform``. Below 0, the layer starts near the identity.

    Attributes:
        plain: A square ``Linear``.
        transform: Another.

    Example:
        >>> L.Highway(4)(np.ones((2, 4), "f")).shape
        (2, 4)
    """

    def __init__(
        self,
        in_out_size: int,
        nobias: bool = False,
        activate: Callable[[Variable], Variable] = functions.relu,
        init_Wh: Any = None,
        init_Wt: Any = None,
        init_bh: Any = None,
        init_bt: Any = -1,
    ) -> None:
        super().__init__()
        self.activate = activate
        with self.init_scope():
            self.plain = Linear(in_out_size, in_out_size, nobias, init_Wh, init_bh)
            self.transform = Linear(in_out_size, in_out_size, nobias, init_Wt, init_bt)

    def forward(self, x: Any) -> Variable:
        """Map ``x`` (N, in_out_size) to the same shape."""
        plain, gate = self.activate(self.plain(x)), functions.sigmoid(self.transform(x))
        return gate * plain + (1 - gate) * x


class SimplifiedDropconnect(Link):
    """``x @ (mask * W / (1 - ratio)).T + b``: dropout on the weights, for ``x`` (N, in_size).

    The other arguments, and the attributes ``W`` and ``b``, are those of :class:`Linear`.

    Args:
        ratio: The probability that a weight is dropped. The call's argument ``train`` turns that
            off; ``config.train`` does not.

    Example:
        >>> layer = L.SimplifiedDropconnect(2, 1, initialW=1)
        >>> layer(np.float32([[3, 4]]), mask=np.array([[True, False]])).tolist()
        [[6.0]]
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        ratio: float = 0.5,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        self.out_size, self.ratio = out_size, ratio
        with self.init_scope():
            self.W = Parameter(weight_initializer(initialW))
            if in_size is not None:
                self._initialize_params(in_size)
            self.b: Parameter | Any = (
                None if nobias else Parameter(bias_initializer(initial_bias), out_size)
            )

    def _initialize_params(self, in_size: int) -> None:
        self.W.initialize((self.out_size, in_size))

    def forward(
        self, x: Any, train: bool = True, mask: Any = None, use_batchwise_mask: bool = True
    ) -> Variable:
        """Map N examples to (N, out_size). The arguments are those of the function."""
        if not self.W.is_initialized:
            self._initialize_params(math.prod(x.shape[1:]))
        return functions.simplified_dropconnect(
            x, self.W, self.b, self.ratio, train, mask, use_batchwise_mask
        )
