"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partialmethod
from typing import Any, Concatenate, ParamSpec, Self

from kusari import functions
from kusari.autograd.variable import Variable, as_array
from kusari.functions.convolution import as_groups
from kusari.functions.patches import expect_image, per_axis
from kusari.links.initial import bias_initializer, weight_initializer
from kusari.protocols.link import Link
from kusari.protocols.parameter import Parameter
from kusari.runtime.types import Shape

__all__ = [
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionND",
    "DilatedConvolution2D",
]

_P = ParamSpec("_P")


def with_ndim(
    init: Callable[Concatenate[Any, int, _P], None], ndim: int
) -> Callable[[Any], Callable[Concatenate[Any, _P], None]]:
    """A decorator that replaces a constructor by ``init`` of ``ndim``, with the types kept."""
    method: Any = partialmethod(init, ndim)
    return lambda _: method


class FilterBank(Link):
    """What convolutions and their transposes share: a geometry, a lazy ``W`` and a ``b``."""

    def __init__(
        self,
        ndim: int,
        in_channels: Any,
        out_channels: Any,
        ksize: Any,
        stride: Any,
        pad: Any,
        nobias: bool,
        initialW: Any,
        initial_bias: Any,
        dilate: Any,
        groups: int,
    ) -> None:
        super().__init__()
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        name = type(self).__name__
        self.in_channels, self.out_channels = in_channels, out_channels
        self.ksize = ksize
        self.stride = per_axis(name, "stride", stride, ndim, 1)
        self.pad = per_axis(name, "pad", pad, ndim, 0)
        self.dilate = per_axis(name, "dilate", dilate, ndim, 1)
        self.groups = as_groups(name, groups)
        self._spatial_axes = ndim
        with self.init_scope():
            self.W = Parameter(weight_initializer(initialW))
            if in_channels is not None:
                self._initialize_params(in_channels)
            self.b: Parameter | Any = (
                None if nobias else Parameter(bias_initializer(initial_bias), out_channels)
            )

    def _window_size(self) -> Shape:
        return per_axis(type(self).__name__, "ksize", self.ksize, self._spatial_axes, 1)

    def _leading_axes(self, in_channels: int) -> Shape:
        return self.out_channels, in_channels // self.groups

    def _in_channels_of(self, shape: Shape) -> int:
        return shape[1] * self.groups

    def _initialize_params(self, in_channels: int) -> None:
        if in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"{type(self).__name__}: expected channel counts that groups={self.groups} "
                f"divides, got {in_channels} in and {self.out_channels} out"
            )
        self.W.initialize(self._leading_axes(in_channels) + self._window_size())

    def _fit(self, x: Any) -> None:
        """Take the number of input channels from the first image."""
        self._initialize_params(expect_image(type(self).__name__, x, self._spatial_axes)[1])

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        in_channels = self.in_channels
        if in_channels is None and (shape := self._shown_shapes().get("W")):  # it was lazy
            in_channels = self._in_channels_of(shape)
        yield "in_channels", in_channels
        for name in ("out_channels", "ksize", "stride", "pad"):
            yield name, getattr(self, name)
        yield from {"nobias": self.b is None, "dilate": self.dilate, "groups": self.groups}.items()


def _sizes_of(operation: str, ndim: int | None, W: Any, b: Any, groups: int) -> tuple[Any, ...]:
    """The ``in_channels``, ``out_channels`` and ``ksize`` that fit given parameters."""
    shape = expect_image(operation, W, ndim)
    if b is not None and b.shape != shape[:1]:
        raise ValueError(f"{operation}: expected b of the shape {shape[:1]}, got {b.shape}")
    return shape[1] * groups, shape[0], shape[2:]


class Convolution2D(FilterBank):
    """``y[n, o] = sum(W[o] * window) + b[o]``, for each window of ``x`` (N, in_channels, H, W).

    The result is (N, out_channels, H', W'), where
    ``H' = (H + 2 * pad - dilate * (ksize - 1) - 1) // stride + 1``, and likewise ``W'``.
    ``Convolution2D(out_channels, ksize)`` means ``Convolution2D(None, out_channels, ksize)``.

    Args:
        in_channels: The number of input channels, or ``None`` to take it from the first call.
        out_channels: The number of filters.
        ksize: Their size: an integer, or a height and a width.
        stride: The step from one window to the next, likewise.
        pad: The zeros to add on each side, likewise.
        nobias: Leave out ``b``.
        initialW: An initializer, number or array; by default ``LeCunNormal``.
        initial_bias: Likewise; by default zeros.
        dilate: The step between a filter's taps, given like ``ksize``.
        groups: The number of equal runs of channels, each with its own share of the filters.

    Attributes:
        W: (out_channels, in_channels / groups, height, width)
        b: (out_channels,), or ``None``.

    Example:
        >>> L.Convolution2D(3, 4, 3, stride=2, pad=1)(np.ones((2, 3, 8, 8), "f")).shape
        (2, 4, 4, 4)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(2, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, groups)

    @classmethod
    def from_params(
        cls,
        W: Any,
        b: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        *,
        dilate: Any = 1,
        groups: int = 1,
    ) -> Self:
        """A layer that starts from copies of ``W`` and ``b``."""
        inputs, outputs, ksize = _sizes_of(cls.__name__, 2, W, b, groups)
        W, b = as_array(W), as_array(b)
        return cls(inputs, outputs, ksize, stride, pad, nobias, W, b, dilate=dilate, groups=groups)

    def forward(self, x: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, H, W)."""
        if not self.W.is_initialized:
            self._fit(x)
        return functions.convolution_2d(
            x, self.W, self.b, self.stride, self.pad, False, self.dilate, self.groups
        )


class DilatedConvolution2D(FilterBank):
    """:class:`Convolution2D` with ``dilate`` among its positional arguments, and without groups.

    Example:
        >>> L.DilatedConvolution2D(3, 4, 3, dilate=2)(np.ones((2, 3, 8, 8), "f")).shape
        (2, 4, 4, 4)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        dilate: Any = 1,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(2, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, 1)

    def forward(self, x: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, H, W)."""
        if not self.W.is_initialized:
            self._fit(x)
        return functions.dilated_convolution_2d(
            x, self.W, self.b, self.stride, self.pad, self.dilate
        )


class ConvolutionND(FilterBank):
    """:class:`Convolution2D`, with its arguments, for ``x`` (N, in_channels, *size).

    Args:
        ndim: The number of axes in ``size``. A sequence as ``ksize``, ``stride``, ``pad`` or
            ``dilate`` has that length.
        cover_all: Round the result's size up, so that no element at the end is left out.

    Attributes:
        W: (out_channels, in_channels / groups, *ksize)
        b: (out_channels,), or ``None``.

    Example:
        >>> L.ConvolutionND(1, 3, 4, 3, stride=2, cover_all=True)(np.ones((2, 3, 8), "f")).shape
        (2, 4, 4)
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        cover_all: bool = False,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(ndim, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, groups)
        self.ksize, self.cover_all = self._window_size(), cover_all

    @classmethod
    def from_params(
        cls,
        W: Any,
        b: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        *,
        cover_all: bool = False,
        dilate: Any = 1,
        groups: int = 1,
    ) -> Self:
        """A layer that starts from copies of ``W`` and ``b``."""
        ndim = getattr(cls, "_spatial_axes", None)  # set by the subclasses that take no ``ndim``
        sizes = _sizes_of(cls.__name__, ndim, W, b, groups)
        W, b = as_array(W), as_array(b)
        layer: tuple[Any, ...] = (*sizes, stride, pad, nobias, W, b, cover_all, dilate, groups)
        return cls(*layer) if ndim else cls(W.ndim - 2, *layer)

    def forward(self, x: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, *size)."""
        if not self.W.is_initialized:
            self._fit(x)
        return functions.convolution_nd(
            x, self.W, self.b, self.stride, self.pad, self.cover_all, self.dilate, self.groups
        )


class Convolution1D(ConvolutionND):
    """:class:`ConvolutionND` without ``ndim``, for inputs of the shape (N, C, L).

    Example:
        >>> L.Convolution1D(3, 4, 3)(np.ones((2, 3, 8), "f")).shape
        (2, 4, 6)
    """

    _spatial_axes = 1

    @with_ndim(ConvolutionND.__init__, 1)
    def __init__(self) -> None: ...


class Convolution3D(ConvolutionND):
    """:class:`ConvolutionND` without ``ndim``, for inputs of the shape (N, C, D, H, W).

    Example:
        >>> L.Convolution3D(3, 4, 3)(np.ones((2, 3, 8, 8, 8), "f")).shape
        (2, 4, 6, 6, 6)
    """

    _spatial_axes = 3

    @with_ndim(ConvolutionND.__init__, 3)
    def __init__(self) -> None: ...
