"""Fused kernels for NumPy itself, whose compositions spend most of their time on temporaries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy

from kusari.extend import Array, KernelTable
from kusari_native.precision import narrow, widen

#: So many elements of each of a step's arrays stay in the second-level cache together.
_BLOCK = 1 << 14

Arrays = Sequence[Array]


def _blocks(*lists: Arrays) -> Iterator[Sequence[Array]]:
    """Views of the same stretch of each array at one position in the lists."""
    for arrays in zip(*lists, strict=True):
        size = arrays[0].size
        if size <= _BLOCK or not all(each.flags.c_contiguous for each in arrays):
            yield arrays
            continue
        flat = [each.reshape(size) for each in arrays]
        for start in range(0, size, _BLOCK):
            yield [each[start : start + _BLOCK] for each in flat]


def add_scaled(targets: Arrays, sources: Arrays, scale: float) -> None:
    for target, source in _blocks(targets, sources):
        target += widen(source) * scale


def momentum_step(
    params: Arrays, grads: Arrays, velocities: Arrays, lr: float, momentum: float
) -> None:
    for p, g, v in _blocks(params, grads, velocities):
        v *= momentum
        v -= widen(g) * lr
        p += v


def adam_step(
    params: Arrays,
    grads: Arrays,
    ms: Arrays,
    vs: Arrays,
    step_size: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
) -> None:
    for p, grad, m, v in _blocks(params, grads, ms, vs):
        g = widen(grad)
        m += (g - m) * (1 - beta1)
        v += (g * g - v) * (1 - beta2)
        change = m * step_size / (numpy.sqrt(v) + eps)
        p -= change + widen(p) * decay if decay else change


def relu_grad(y: Array, gy: Array) -> Array:
    # where() branches on each element, and a product of floats would make NaN of infinity.
    bits = gy.view(f"u{gy.itemsize}") * (y > 0)
    return numpy.asarray(bits).view(gy.dtype)


def sigmoid(x: Array) -> Array:
    y = numpy.asarray(-widen(x))
    with numpy.errstate(over="ignore", under="ignore"):
        numpy.exp(y, out=y)
        y += 1
        return narrow(numpy.reciprocal(y, out=y), x.dtype)


def register(table: KernelTable) -> None:
    """Add the kernels to ``table``."""
    for kernel in (add_scaled, momentum_step, adam_step, relu_grad, sigmoid):
        table.kernel(kernel)
