"""Layers that normalize by the batch in training, and by running statistics afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy

from kusari import functions
from kusari.autograd.parameter import Parameter
from kusari.autograd.variable import Variable
from kusari.configuration import config, get_dtype
from kusari.devices.dispatch import kernels_of
from kusari.initializer import generate_array
from kusari.link import Link
from kusari.links.initial import initializer_in
from kusari.shapes import AxisLike, as_ints, normalize_axes
from kusari.types import Array

__all__ = ["BatchNormalization"]


class RunningStatistics(Link):
    """A layer whose statistics are a moving average, or in fine-tuning a plain mean of batches.

    Attributes:
        N: The number of batches seen in fine-tuning.
    """

    def __init__(self, decay: float, eps: float) -> None:
        super().__init__()
        self.decay, self.eps = decay, eps
        self.add_persistent("N", 0)

    def start_finetuning(self) -> None:
        """Have the next call with ``finetune=True`` begin a new estimate of the statistics."""
        self.N = 0

    def _decay(self, finetune: bool) -> float:
        return 1 - 1 / (self.N + 1) if finetune else self.decay

    def _count(self, finetune: bool) -> None:
        if finetune and not config.in_recomputing:
            self.N += 1


class BatchNormalization(RunningStatistics):
    """``functions.batch_normalization`` in training, else ``fixed_batch_normalization``.

    Args:
        size: The shape of the channel axes, or ``None`` to take it from the first call.
        decay: The share of the running statistics that each batch leaves.
        eps: Added to the variance.
        dtype: Of the parameters and statistics; ``mixed16`` keeps them in float32.
        use_gamma: Learn a scale.
        use_beta: Learn a shift.
        initial_gamma: An initializer, number or array; by default 1.
        initial_beta: Likewise; by default 0.
        axis: The axes to take the statistics over. It is required if ``size`` is ``None``.
        initial_avg_mean: Likewise an initializer; by default 0.
        initial_avg_var: Likewise; by default 1.

    Attributes:
        gamma: Of the shape ``size``, or ``None``.
        beta: Likewise.
        avg_mean: The running mean, a persistent array of that shape.
        avg_var: The running variance, likewise.
    """

    gamma: Any = None
    beta: Any = None
    avg_mean: Array
    avg_var: Array

    def __init__(
        self,
        size: Any = None,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        axis: AxisLike = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        super().__init__(decay, eps)
        name = type(self).__name__
        if size is None and axis is None:
            raise RuntimeError(f"{name}: expected a size, or an axis from which to infer it")
        self.axis = None if axis is None else as_ints(name, "axis", axis)
        self._dtype = dtype = get_dtype(dtype, map_mixed16=numpy.float32)
        self._initial_statistics = (
            initializer_in(dtype, initial_avg_mean, 0),
            initializer_in(dtype, initial_avg_var, 1),
        )
        self.add_persistent("avg_mean", None)
        self.add_persistent("avg_var", None)
        with self.init_scope():
            if use_gamma:
                self.gamma = Parameter(initializer_in(dtype, initial_gamma, 1))
            if use_beta:
                self.beta = Parameter(initializer_in(dtype, initial_beta, 0))
        if size is not None:
            self._initialize_params(size)

    def _initialize_params(self, shape: Any) -> None:
        lengths = as_ints(type(self).__name__, "size", shape)
        if isinstance(shape, dict):
            raise TypeError(f"{type(self).__name__}: expected an integer size, got {shape!r}")
        self.avg_mean, self.avg_var = (
            generate_array(initializer, lengths, self.xp, device=self.device)
            for initializer in self._initial_statistics
        )
        for param in (self.gamma, self.beta):
            if param is not None and not param.is_initialized:
                param.initialize(lengths)

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        shape = None if self.avg_mean is None else self.avg_mean.shape
        yield "size", shape[0] if shape and len(shape) == 1 else shape
        yield from {"decay": self.decay, "eps": self.eps, "dtype": self._dtype}.items()
        yield "use_gamma", self.gamma is not None
        yield "use_beta", self.beta is not None

    def _scale_and_shift(self, x: Any) -> tuple[Any, Any]:
        if self.avg_mean is None:
            axes = normalize_axes(type(self).__name__, self.axis, x)
            self._initialize_params([n for axis, n in enumerate(x.shape) if axis not in axes])
        return (
            self._constant(1) if self.gamma is None else self.gamma,
            self._constant(0) if self.beta is None else self.beta,
        )

    def _constant(self, value: float) -> Array:
        return kernels_of(self.device).full(self.avg_mean.shape, value, self.avg_mean.dtype)

    def forward(self, x: Any, *, finetune: bool = False) -> Variable:
        """Normalize ``x``.

        In training with ``finetune``, the statistics become the mean over all batches since
        :meth:`start_finetuning`.
        """
        gamma, beta = self._scale_and_shift(x)
        mean, var = self.avg_mean, self.avg_var
        if not config.train:
            return functions.fixed_batch_normalization(
                x, gamma, beta, mean, var, self.eps, self.axis
            )
        y = functions.batch_normalization(
            x,
            gamma,
            beta,
            eps=self.eps,
            running_mean=mean,
            running_var=var,
            decay=self._decay(finetune),
            axis=self.axis,
        )
        self._count(finetune)
        return y
