"""Normalization of each channel by its statistics over the batch."""

from __future__ import annotations

import math
import warnings
from typing import Any

from kusari.autograd.op import Op
from kusari.autograd.variable import Variable, as_array, as_variable
from kusari.configuration import config
from kusari.devices.device import Device
from kusari.devices.dispatch import kernels_of
from kusari.devices.registry import device_of
from kusari.errors import DeviceMismatch, invalid_type
from kusari.functions.shape import cast, reshape, transpose
from kusari.kernels import Kernels, compose
from kusari.shapes import AxisLike, normalize_axes
from kusari.types import Array

__all__ = ["batch_normalization", "fixed_batch_normalization"]


class ChannelView:
    """Brings any channel axes and dtypes into the kernels' form, and the result back.

    That form is ``x`` (N, C, ...) with vectors (C,) of its dtype, or of float32 beside float16.
    """

    def __init__(self, operation: str, axis: AxisLike, x: Any, *parameters: Any) -> None:
        if any(as_array(each) is None or each.dtype.kind != "f" for each in (x, *parameters)):
            arrays = map(as_array, (x, *parameters))
            raise invalid_type(operation, "floating-point arrays", *arrays)
        first = parameters[0]
        if axis is None:
            channels = list(range(1, min(first.ndim + 1, x.ndim)))
        else:
            batch_axes = normalize_axes(operation, axis, x)
            channels = [each for each in range(x.ndim) if each not in batch_axes]
        shape = tuple([x.shape[each] for each in channels])
        if not x.ndim or any(each.shape != shape for each in parameters):
            expected = f"x and parameters of the shape {shape} of its channel axes"
            raise invalid_type(operation, expected, x, *parameters)
        if any(each.dtype != first.dtype for each in parameters):
            raise invalid_type(operation, "parameters of one dtype", *parameters)
        others = [each for each in range(x.ndim) if each not in channels]
        split = channels[0] if channels else len(others)
        self._order = (*others[:split], *channels, *others[split:])
        self._permuted = tuple([x.shape[each] for each in self._order])
        self._size, self._original = math.prod(shape), x.dtype
        self._rest = self._permuted[split + len(channels) :]
        self._batch = math.prod(self._permuted[:split])
        self.dtype = max(x.dtype, first.dtype)

    def input(self, x: Any) -> Variable:
        """``x`` with its channels on axis 1."""
        if self.dtype != compose.FLOAT32:
            x = cast(x, self.dtype)
        return reshape(_permute(x, self._order), (self._batch, self._size, *self._rest))

    def vector(self, parameter: Any) -> Variable:
        """A parameter with one axis."""
        return reshape(cast(parameter, self.dtype), (self._size,))

    def output(self, y: Variable) -> Variable:
        """A result in the shape and dtype that ``x`` came in."""
        inverse = tuple(map(self._order.index, range(len(self._order))))
        return cast(_permute(reshape(y, self._permuted), inverse), self._original)


def _permute(x: Any, order: tuple[int, ...]) -> Any:
    return x if list(order) == sorted(order) else transpose(x, order)


def _fits_kernel(axis: AxisLike, x: Array, *vectors: Array) -> bool:
    """Whether the arrays, which may be anything, are in the kernels' form as they are."""
    try:
        shape, dtype = x.shape[1:2], vectors[0].dtype
        for vector in vectors:
            if vector.shape != shape or vector.dtype != dtype:
                return False
    except AttributeError:
        return False
    return (
        x.ndim > 1
        and dtype.kind == "f"
        and (dtype == x.dtype or dtype == compose.accumulator_dtype(x.dtype))
        and (axis is None or axis == (0, *range(2, x.ndim)))
    )


def running_statistics(operation: str, mean: Any, var: Any) -> tuple[Array, ...]:
    """Both arrays, or neither."""
    if (mean is None) != (var is None):
        raise ValueError(f"{operation}: expected both running statistics or neither, got one")
    return () if mean is None else (as_array(mean), as_array(var))


def expect_on(operation: str, device: Device, *arrays: Array) -> None:
    """Require arrays that are no inputs of the graph to be on the inputs' ``device``."""
    for array in arrays:
        if not device.is_array_supported(array):
            raise DeviceMismatch(
                f"{operation}: expected arrays on one device, got {device} and {device_of(array)}"
            )


def store(device: Device, target: Array, source: Array) -> None:
    """Overwrite ``target`` with as many values of any shape and dtype."""
    k = kernels_of(device)
    k.assign(target, compose.cast(k, k.reshape(source, target.shape), target.dtype))


class BatchNormalization(Op):
    """Takes arrays in the kernels' form."""

    fresh_gradients = True

    def __init__(self, eps: float, decay: float, running: tuple[Array, ...] = ()) -> None:
        self.eps, self.decay, self.running = float(eps), float(decay), running

    def run(self, k: Kernels, x: Array, gamma: Array, beta: Array) -> Array:
        if x.size <= gamma.size:
            if not x.size:
                raise self.invalid("at least one value for each channel", x)
            warnings.warn(
                f"batch_normalization: x {x.shape} has one value for each channel, so the result "
                "is beta whatever x is. Use a larger batch, or turn config.train off.",
                stacklevel=6,
            )
        expect_on("batch_normalization", self._device, *self.running)
        self.retain_inputs((0, 1))
        mean, var = self.running or (None, None)
        y, self.cache = k.batch_norm(x, gamma, beta, mean, var, self.eps, self.decay)
        return y

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, ...]:
        x, gamma = self.retained_inputs(k)
        return k.batch_norm_grad(x, gamma, gy, self.eps, self.cache)


def batch_normalization(
    x: Any,
    gamma: Any,
    beta: Any,
    *,
    eps: float = 2e-5,
    running_mean: Any = None,
    running_var: Any = None,
    decay: float = 0.9,
    axis: AxisLike = None,
) -> Variable:
    """``gamma * (x - mean) / sqrt(var + eps) + beta``, with each channel's batch statistics.

    Args:
        x: (N, *channels, ...), unless ``axis`` says otherwise. The result has its dtype.
        gamma: The scales, in the shape of the channel axes.
        beta: The shifts, likewise.
        eps: Keeps the divisor away from 0.
        running_mean: An array like ``gamma`` that is set to ``decay * running_mean + (1 - decay) *
            mean`` in place, except while ``forget`` recomputes.
        running_var: The same for the unbiased variance. Give both or neither.
        decay: The share of the running statistics that remains.
        axis: The axes to take the statistics over; all others are channel axes.
    """
    running = running_statistics("batch_normalization", running_mean, running_var)
    if running and config.in_recomputing:
        running = ()
    if _fits_kernel(axis, as_array(x), as_array(gamma), as_array(beta), *running):
        return BatchNormalization(eps, decay, running)(x, gamma, beta)
    view = ChannelView("batch_normalization", axis, x, gamma, beta, *running)
    flat = tuple([view.vector(each).array for each in running])
    y = BatchNormalization(eps, decay, flat)(view.input(x), view.vector(gamma), view.vector(beta))
    for target, updated in zip(running, flat, strict=True):
        if updated is not target:
            store(as_variable(x).device, target, updated)
    return view.output(y)


class FixedBatchNormalization(Op):
    """Takes arrays in the kernels' form."""

    fresh_gradients = True

    def __init__(self, eps: float) -> None:
        self.eps = float(eps)

    def run(
        self, k: Kernels, x: Array, gamma: Array, beta: Array, mean: Array, var: Array
    ) -> Array:
        self.retain_inputs((0, 1, 3, 4))
        return k.fixed_batch_norm(x, gamma, beta, mean, var, self.eps)

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, ...]:
        return k.fixed_batch_norm_grad(*self.retained_inputs(k), gy, self.eps)


def fixed_batch_normalization(
    x: Any, gamma: Any, beta: Any, mean: Any, var: Any, eps: float = 2e-5, axis: AxisLike = None
) -> Variable:
    """``gamma * (x - mean) / sqrt(var + eps) + beta``, with given statistics.

    ``mean`` and ``var`` have the shape of ``gamma``; the rest is as in ``batch_normalization``.
    """
    if _fits_kernel(axis, *map(as_array, (x, gamma, beta, mean, var))):
        return FixedBatchNormalization(eps)(x, gamma, beta, mean, var)
    view = ChannelView("fixed_batch_normalization", axis, x, gamma, beta, mean, var)
    vectors = map(view.vector, (gamma, beta, mean, var))
    return view.output(FixedBatchNormalization(eps)(view.input(x), *vectors))
