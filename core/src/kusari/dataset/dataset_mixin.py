"""Indexing for datasets that load one example at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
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
        try:
            if isinstance(index, slice):
                index = range(len(self))[index]
            elif not isinstance(index, (list, numpy.ndarray)):
                return self.get_example(index)
            return [self.get_example(i) for i in index]
        except StopIteration as error:  # a caller's loop would take it for the end of the data
            raise RuntimeError(f"{type(self).__name__}: an example raised {error!r}") from error

    def __iter__(self) -> Iterator[Any]:
        return examples_of(self)


def examples_of(dataset: Any) -> Iterator[Any]:
    """Each example. Python's own loop would take an ``IndexError`` in one for the end."""
    try:
        size = len(dataset)
    except NotImplementedError:
        size = None  # then only that error tells
    for i in itertools.count() if size is None else range(size):
        try:
            example = dataset[i]
        except IndexError:
            if size is None:
                return
            raise
        yield example


def position_in(dataset: Any, index: int) -> int:
    """``index`` counted from the start of ``dataset``, which must have such an example."""
    size = len(dataset)
    if not -size <= index < size:
        name = type(dataset).__name__
        raise IndexError(f"{name}: index {index} is out of range for {size} examples")
    return index + size if index < 0 else index
