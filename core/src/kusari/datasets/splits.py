"""Parts of a dataset, for validation and cross-validation."""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import Iterable
from typing import Any

import numpy

from kusari.dataset.dataset_mixin import DatasetMixin, position_in


class SubDataset(DatasetMixin):
    """The examples ``order[start:finish]`` of ``dataset``; by default in its own order."""

    #: Whether no seed decided its random order. An iterator then saves that with its position.
    _drawn = False

    def __init__(self, dataset: Any, start: int, finish: int, order: Any = None) -> None:
        size = len(dataset)
        if not 0 <= operator.index(start) <= operator.index(finish) <= size:
            raise ValueError(f"SubDataset: cannot take {start}:{finish} of {size} examples")
        if order is not None and len(order) != size:
            raise ValueError(f"SubDataset: got an order of {len(order)} for {size} examples")
        self._dataset, self._start, self._finish, self._order = dataset, start, finish, order

    def __len__(self) -> int:
        return self._finish - self._start

    def get_example(self, i: int) -> Any:
        index = self._start + position_in(self, i)
        return self._dataset[index if self._order is None else self._order[index]]


Split = tuple[SubDataset, SubDataset]


def _shuffled(dataset: Any, seed: int | None) -> Any:
    return (numpy.random if seed is None else numpy.random.RandomState(seed)).permutation(
        len(dataset)
    )


def note_drawn(parts: Iterable[SubDataset], seed: int | None) -> None:
    """Without a seed, a resumed run would have other parts. Loading its iterator undoes that."""
    for part in parts:
        part._drawn = seed is None and part._order is not None


def split_dataset(dataset: Any, split_at: int, order: Any = None) -> Split:
    """The examples ``order[:split_at]`` and ``order[split_at:]``."""
    first = SubDataset(dataset, 0, split_at, order)
    return first, SubDataset(dataset, split_at, len(dataset), order)


def split_dataset_random(dataset: Any, first_size: int, seed: int | None = None) -> Split:
    """``first_size`` random examples, and the rest. One seed always gives the same split."""
    parts = split_dataset(dataset, first_size, _shuffled(dataset, seed))
    note_drawn(parts, seed)
    return parts


def split_dataset_n(dataset: Any, n: int, order: Any = None) -> list[SubDataset]:
    """``n`` parts of one size. The last ``len(dataset) % n`` examples are in none of them."""
    if n < 1:
        raise ValueError(f"split_dataset_n: expected one or more parts, got {n}")
    size = len(dataset) // n
    return [SubDataset(dataset, i * size, (i + 1) * size, order) for i in range(n)]


def split_dataset_n_random(dataset: Any, n: int, seed: int | None = None) -> list[SubDataset]:
    """:func:`split_dataset_n` in a random order."""
    parts = split_dataset_n(dataset, n, _shuffled(dataset, seed))
    note_drawn(parts, seed)
    return parts


def get_cross_validation_datasets(
    dataset: Any, n_folds: int | None = None, order: Any = None, *, n_fold: int | None = None
) -> list[Split]:
    """``n_folds`` pairs of a training and a test set. Each example is in one of the test sets."""
    if n_fold is not None:
        warnings.warn("n_fold is deprecated: use n_folds", DeprecationWarning, stacklevel=2)
        n_folds = n_fold
    if n_folds is None or n_folds < 1:
        raise ValueError(
            f"get_cross_validation_datasets: expected one or more folds, got {n_folds}"
        )
    size = len(dataset)
    order = numpy.arange(size) if order is None else numpy.asarray(order)
    twice = numpy.concatenate([order, order])  # all folds share it, so that all are restored
    borders = [size * i // n_folds for i in range(n_folds + 1)]
    folds = []
    for start, stop in itertools.pairwise(borders):
        folds.append(split_dataset(dataset, size - (stop - start), order))
        for part in folds[-1]:
            part._order, part._start, part._finish = twice, part._start + stop, part._finish + stop
    return folds[::-1]


def get_cross_validation_datasets_random(
    dataset: Any, n_folds: int | None = None, seed: int | None = None, *, n_fold: int | None = None
) -> list[Split]:
    """:func:`get_cross_validation_datasets` in a random order."""
    folds = get_cross_validation_datasets(dataset, n_folds, _shuffled(dataset, seed), n_fold=n_fold)
    note_drawn(itertools.chain(*folds), seed)
    return folds
