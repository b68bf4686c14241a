"""Embeddings, and the check of labels that does not wait for the GPU."""

from __future__ import annotations

from typing import Any

import numpy

from kusari.extend import Array, KernelTable, config, is_float
from kusari_cuda.fused.launcher import Launcher, accumulator

_NO_LABEL = 2**63 - 1


def label_arguments(gpu: Launcher, labels: Array, ignore: int | None) -> tuple[Array, int, int]:
    """The three kernel arguments that describe labels."""
    labels = gpu.packed(labels if labels.dtype.kind == "i" else labels.astype(numpy.int64))
    return labels, labels.itemsize, _NO_LABEL if ignore is None else int(ignore)


def register(table: KernelTable, gpu: Launcher) -> None:
    """Add the kernels to ``table``."""

    @table.kernel
    def check_indices(indices: Array, low: int, high: int, ignore: int | None, what: str) -> None:
        report, (labels, width, ignored) = gpu.index_report, label_arguments(gpu, indices, ignore)
        rule = int(low), int(high), ignored, report.number(what)
        size = labels.size
        gpu.flat("lookup.check_indices", 4, size, report.address, labels, width, *rule, size)
        report.raise_pending(wait=config.debug)

    @table.kernel
    def embedding(W: Array, ids: Array, ignore: int | None) -> Any:
        if not is_float(W.dtype):
            return NotImplemented
        y = gpu.empty((ids.size, W.shape[1]), W.dtype)
        args = y, gpu.packed(W), *label_arguments(gpu, ids, ignore), *W.shape, y.size
        gpu.flat("lookup.embedding", W.itemsize, y.size, *args)
        return y

    @table.kernel
    def embedding_grad(ids: Array, gy: Array, rows: int, ignore: int | None) -> Array:
        sums = gpu.xp.zeros((rows, gy.shape[1]), accumulator(gy.dtype))
        args = sums, gpu.packed(gy), *label_arguments(gpu, ids, ignore), *sums.shape, gy.size
        gpu.flat("lookup.embedding_grad", gy.itemsize, gy.size, *args)
        return sums.astype(gy.dtype, copy=False)
