"""Convolution and both its gradients, over one to three spatial axes, on channels-last data."""

from __future__ import annotations

import math
from typing import Any

import numpy

from kusari.extend import Array, KernelTable, Shape, Window
from kusari_cuda.declining import Unsupported, declining
from kusari_cuda.dnn.graphs import Graph
from kusari_cuda.dnn.session import Sessions
from kusari_cuda.fused import columns, layout
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.fused.products import is_pointwise
from kusari_cuda.options import Options

Shapes = tuple[Shape, Shape, Shape]


def build_plan(
    target: Any,
    operation: str,
    shapes: Shapes,
    window: Window,
    dtype: numpy.dtype[Any],
    options: Options,
) -> Graph:
    """Plan 'fprop' (x, W, y), 'dgrad' (gy, W, gx) or 'wgrad' (x, gy, gW) for those ``shapes``."""
    size = shapes[2 if operation == "dgrad" else 0][2:]
    if max(map(math.prod, shapes)) >= 2**31:
        raise Unsupported("too large for cuDNN's 32-bit sizes")
    if len(size) > 3:
        raise Unsupported("more than three spatial axes")
    # With uneven padding, cuDNN 9.19 gave wrong filter gradients on a Hopper GPU.
    if window._replace(pad_after=window.pad_before).output_size(size) != window.output_size(size):
        raise Unsupported("uneven padding")
    if len(size) == 1:
        window = Window(*((n, *old) for n, old in zip((1, 1, 0, 0, 1), window, strict=True)))
    graph = Graph(target, dtype, options)
    *inputs, result = (
        (shape, layout.innermost(shape, 1, dtype.itemsize))
        for shape in ((*each[:2], *[1] * (len(size) == 1), *each[2:]) for each in shapes)
    )
    tensor = getattr(graph.operations, f"conv_{operation}")(
        *(graph.input(*each) for each in inputs),
        padding=window.pad_before,
        stride=window.stride,
        dilation=window.dilate,
    )
    graph.output(tensor, *result)
    return graph.build()


def register(table: KernelTable, gpu: Launcher, sessions: Sessions, options: Options) -> None:
    """Add the kernels to ``table``."""

    def suit(a: Array, b: Array, window: Window, groups: int) -> bool:
        if options.use_cudnn == "auto" and is_pointwise(window, groups):
            return False  # cuBLAS is faster
        # The frontend hands cuDNN its factors 1 and 0 as float32, which ruins float64 results.
        return bool(a.size and b.size) and a.itemsize < 8

    def run(operation: str, a: Array, b: Array, shape: Shape, window: Window) -> Array:
        session, shapes = sessions.value, (a.shape, b.shape, shape)
        plan = session.plan(build_plan, operation, shapes, window, a.dtype, options)
        result = gpu.empty_packed(shape, a.dtype, 1)
        plan.run(session.handle, gpu.packed(a, 1), gpu.packed(b, 1), result)
        return result

    @table.kernel
    @declining
    def convolution(x: Array, W: Array, b: Array | None, window: Window, groups: int) -> Any:
        if not suit(x, W, window, groups):
            return NotImplemented
        shape = (x.shape[0], W.shape[0], *_output_size(window, x.shape[2:]))
        return columns.add_bias(gpu, run("fprop", x, W, shape, window), b)

    @table.kernel
    @declining
    def convolution_grad_input(
        gy: Array, W: Array, shape: Shape, window: Window, groups: int
    ) -> Any:
        if not (suit(gy, W, window, groups) and all(shape)):
            return NotImplemented
        return run("dgrad", gy, W, shape, window)

    @table.kernel
    @declining
    def convolution_grad_weight(x: Array, gy: Array, window: Window, groups: int) -> Any:
        if not suit(x, gy, window, groups):
            return NotImplemented
        shape = (gy.shape[1], x.shape[1] // groups, *window.ksize)
        gW = run("wgrad", x, gy, shape, window)
        return gW if gW.flags.c_contiguous else gpu.packed(gW)


_output_size = layout.cached(Window.output_size)
