"""Convolution layers whose filters are per channel, per position, or deformed."""

from __future__ import annotations

from typing import Any

from kusari import functions
from kusari.autograd.variable import Variable
from kusari.functions.patches import expect_image, make_window, per_axis
from kusari.links.convolution import Convolution2D, FilterBank
from kusari.links.initial import bias_initializer, weight_initializer
from kusari.protocols.chain import Chain
from kusari.protocols.link import Link
from kusari.protocols.parameter import Parameter

__all__ = ["DeformableConvolution2D", "DepthwiseConvolution2D", "LocalConvolution2D"]


class LazyBiasFilters(Link):
    """A ``W`` and a ``b`` whose shapes both depend on the input."""

    def __init__(
        self, ksize: Any, stride: Any, nobias: bool, initialW: Any, initial_bias: Any
    ) -> None:
        super().__init__()
        self.ksize, self.nobias = ksize, nobias
        self.stride = per_axis(type(self).__name__, "stride", stride, 2, 1)
        with self.init_scope():
            self.W = Parameter(weight_initializer(initialW))
            self.b: Parameter | Any = None if nobias else Parameter(bias_initializer(initial_bias))


class DepthwiseConvolution2D(LazyBiasFilters):
    """A :class:`Convolution2D`, with its other arguments, whose filters each see one channel.

    Channel ``c * M + m`` of the result is channel ``c`` of ``x``, filtered with ``W[m, c]``.

    Args:
        channel_multiplier: M, the number of filters for each channel.

    Attributes:
        W: (channel_multiplier, in_channels, kh, kw)
        b: (in_channels * channel_multiplier,), or ``None``.

    Example:
        >>> L.DepthwiseConvolution2D(3, 2, 3)(np.ones((2, 3, 8, 8), "f")).shape
        (2, 6, 6, 6)
    """

    def __init__(
        self,
        in_channels: int | None,
        channel_multiplier: int,
        ksize: Any,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__(ksize, stride, nobias, initialW, initial_bias)
        self.pad = per_axis(type(self).__name__, "pad", pad, 2, 0)
        self.channel_multiplier = channel_multiplier
        if in_channels is not None:
            self._initialize_params(in_channels)

    def _initialize_params(self, in_channels: int) -> None:
        ksize = per_axis(type(self).__name__, "ksize", self.ksize, 2, 1)
        self.W.initialize((self.channel_multiplier, in_channels, *ksize))
        if self.b is not None:
            self.b.initialize(in_channels * self.channel_multiplier)

    def forward(self, x: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, H, W)."""
        if not self.W.is_initialized:
            self._initialize_params(expect_image(type(self).__name__, x, 2)[1])
        return functions.depthwise_convolution_2d(x, self.W, self.b, self.stride, self.pad)


class LocalConvolution2D(LazyBiasFilters):
    """``y[n, o, i, j] = sum(W[o, i, j] * window) + b[o, i, j]``: each position has its own filters.

    The shapes and the other arguments are those of a :class:`Convolution2D` without padding.

    Args:
        in_size: The images' size: an integer, or a height and a width. If this or ``in_channels``
            is ``None``, both are taken from the first call.

    Attributes:
        W: (out_channels, out_h, out_w, in_channels, kh, kw)
        b: (out_channels, out_h, out_w), or ``None``.

    Example:
        >>> L.LocalConvolution2D(3, 4, ksize=3)(np.ones((2, 3, 8, 8), "f")).shape
        (2, 4, 6, 6)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        in_size: Any = None,
        ksize: Any = None,
        stride: Any = 1,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        per_axis(type(self).__name__, "ksize", ksize, 2, 1)
        super().__init__(ksize, stride, nobias, initialW, initial_bias)
        self.out_channels = out_channels
        if in_channels is not None and in_size is not None:
            self._initialize_params(in_channels, in_size)

    def _initialize_params(self, in_channels: int, in_size: Any) -> None:
        name = type(self).__name__
        size = per_axis(name, "in_size", in_size, 2, 1)
        window = make_window(name, size, self.ksize, self.stride, 0)
        outputs = (self.out_channels, *window.output_size(size))
        self.W.initialize((*outputs, in_channels, *window.ksize))
        if self.b is not None:
            self.b.initialize(outputs)

    def forward(self, x: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, *in_size)."""
        if not self.W.is_initialized:
            shape = expect_image(type(self).__name__, x, 2)
            self._initialize_params(shape[1], shape[2:])
        return functions.local_convolution_2d(x, self.W, self.b, self.stride)


class DeformableConvolution2DSampler(FilterBank):
    """``functions.deformable_convolution_2d_sampler`` with its filters, zeros by default."""

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: Any,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        sizes, initialW = (in_channels, out_channels, ksize), 0 if initialW is None else initialW
        super().__init__(2, *sizes, stride, pad, nobias, initialW, initial_bias, 1, 1)

    def forward(self, x: Any, offset: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, H, W) with taps moved by ``offset``."""
        if not self.W.is_initialized:
            self._fit(x)
        return functions.deformable_convolution_2d_sampler(
            x, offset, self.W, self.b, self.stride, self.pad
        )


class DeformableConvolution2D(Chain):
    """A convolution whose taps are moved by offsets that another convolution predicts.

    It gives ``deform_conv(x, offset_conv(x))``. The shapes and the first five arguments are those
    of :class:`Convolution2D`.

    Args:
        offset_nobias: Leave out the ``b`` of ``offset_conv``.
        offset_initialW: An initializer, number or array for its ``W``; by default ``LeCunNormal``.
        offset_initial_bias: Likewise for its ``b``; by default zeros.
        deform_nobias: Leave out the ``b`` of ``deform_conv``.
        deform_initialW: An initializer, number or array for its ``W``; by default zeros.
        deform_initial_bias: Likewise for its ``b``.

    Attributes:
        offset_conv: The :class:`Convolution2D` that gives the ``2 * kh * kw`` offsets.
        deform_conv: Holds ``W`` and ``b`` for ``functions.deformable_convolution_2d_sampler``.

    Example:
        >>> L.DeformableConvolution2D(3, 4, 3)(np.ones((2, 3, 8, 8), "f")).shape
        (2, 4, 6, 6)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: Any,
        stride: Any = 1,
        pad: Any = 0,
        offset_nobias: bool = False,
        offset_initialW: Any = None,
        offset_initial_bias: Any = None,
        deform_nobias: bool = False,
        deform_initialW: Any = None,
        deform_initial_bias: Any = None,
    ) -> None:
        super().__init__()
        height, width = per_axis(type(self).__name__, "ksize", ksize, 2, 1)
        offset = ksize, stride, pad, offset_nobias, offset_initialW, offset_initial_bias
        deform = ksize, stride, pad, deform_nobias, deform_initialW, deform_initial_bias
        with self.init_scope():
            self.offset_conv = Convolution2D(in_channels, 2 * height * width, *offset)
            self.deform_conv = DeformableConvolution2DSampler(in_channels, out_channels, *deform)

    def forward(self, x: Any) -> Variable:
        """Filter an ``x`` of the shape (N, in_channels, H, W)."""
        return self.deform_conv(x, self.offset_conv(x))
