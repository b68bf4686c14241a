"""Indexing for datasets that load one example at a time."""

from __future__ import annotations

from typing import Any

import numpy


class DatasetMixin:
    """Implement ``__len__`` and :meth:`get_example`, and get slices and lists of indices too."""

    def __len__(self) -> int:
        raise NotImplementedError

    def get_example(self, i: int) -> Any:
        """Example number ``i``; ``IndexError`` if there is none."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        """One example for an integer, and a list of them for a slice, a list or an array."""
        if isinstance(index, slice):
            index = range(len(self))[index]
        elif not isinstance(index, (list, numpy.ndarray)):
            return self.get_example(index)
        return [self.get_example(i) for i in index]


def position_in(dataset: Any, index: int) -> int:
    """``index`` counted from the start of ``dataset``, which must have such an example."""
    size = len(dataset)
    if not -size <= index < size:
        name = type(dataset).__name__
        raise IndexError(f"{name}: index {index} is out of range for {size} examples")
    return index + size if index < 0 else index
