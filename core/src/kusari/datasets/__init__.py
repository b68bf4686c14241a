"""Datasets: views of other datasets, readers of files, and well-known downloads."""

from kusari.datasets.combined import (
    ConcatenatedDataset,
    DictDataset,
    TransformDataset,
    TupleDataset,
)

__all__ = ["ConcatenatedDataset", "DictDataset", "TransformDataset", "TupleDataset"]
