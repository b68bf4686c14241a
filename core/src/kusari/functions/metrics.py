"""Measures of how good predictions are. None of them has a gradient."""

from __future__ import annotations

from typing import Any

from kusari.autograd.op import Op
from kusari.autograd.variable import Variable
from kusari.kernels import Kernels
from kusari.kernels.compose import accumulator_dtype, cast
from kusari.types import Array

__all__ = ["accuracy"]


class Metric(Op):
    """Its results are leaves, so a metric that is kept for a report keeps no graph alive."""

    def __init__(self, ignore: int | None = None) -> None:
        self.ignore = None if ignore is None else int(ignore)

    def measure(self, *inputs: Any) -> tuple[Variable, ...]:
        """Apply it to the inputs' values."""
        return self.apply(
            [Variable._wrap(x._array, x._device) if isinstance(x, Variable) else x for x in inputs]
        )

    def predictions(self, k: Kernels, y: Array, t: Array) -> tuple[Array, Array]:
        """The best class and the label of each position, as vectors."""
        self.expect_float(y)
        if (
            t.dtype.kind not in "iu"
            or y.ndim < 2
            or y.shape[1] == 0
            or y.shape[:1] + y.shape[2:] != t.shape + (1,) * (y.ndim - 1 - t.ndim)
        ):
            raise self.invalid("scores (N, C, ...) and integer labels (N, ...)", y, t)
        return k.reshape(k.argmax(y, 1), (t.size,)), k.reshape(t, (t.size,))

    def share(self, k: Kernels, right: Array, labels: Array, dtype: Any) -> Array:
        """How much of the vector ``right`` holds, where ``labels`` are not ignored."""
        wide, total = accumulator_dtype(dtype), max(labels.size, 1)
        if self.ignore is not None:
            counted = k.not_equal(labels, self.ignore)
            right = k.where(counted, right, False)
            total = k.maximum(k.sum(k.astype(counted, wide), (0,)), 1)
        return cast(k, k.reshape(k.div(k.sum(k.astype(right, wide), (0,)), total), ()), dtype)

    def vjp(self, k: Kernels, *gys: Array) -> tuple[None, ...]:
        return (None,) * len(self.needs_grad)


class Accuracy(Metric):
    def run(self, k: Kernels, y: Array, t: Array) -> Array:
        best, labels = self.predictions(k, y, t)
        allowed = -1 if self.ignore is None else self.ignore
        k.check_indices(labels, 0, y.shape[1], allowed, "accuracy: the label")
        return self.share(k, k.equal(best, labels), labels, y.dtype)


def accuracy(y: Any, t: Any, ignore_label: int | None = None) -> Variable:
    """The share of positions whose highest score is the label's; 0 if there are none.

    Args:
        y: Scores (N, C, ...). Further axes of length 1 may follow.
        t: Integer labels (N, ...) in ``range(C)``.
        ignore_label: A label whose positions do not count. Without one, the label -1, which
            ``softmax_cross_entropy`` ignores, is accepted and counts as a miss.
    """
    return Accuracy(ignore_label).measure(y, t)[0]
