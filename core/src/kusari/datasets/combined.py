"""Datasets made of other datasets: side by side, end to end, or through a function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from kusari.dataset.dataset_mixin import DatasetMixin, examples_of
from kusari.dataset.parts import EndToEnd


def _common_length(owner: object, datasets: Collection[Any]) -> int:
    lengths = [len(each) for each in datasets]
    if len(set(lengths)) != 1:
        name = type(owner).__name__
        raise ValueError(f"{name}: expected one or more datasets of one length, got {lengths}")
    return lengths[0]


class _SideBySide:
    """Its length follows its datasets', unless a subclass for Chainer has set ``_length``."""

    _length: int
    _first_length: int | None = None

    def _length_of(self, datasets: Collection[Any]) -> int:
        return min(map(len, datasets)) if self._length == self._first_length else self._length


class TupleDataset(_SideBySide):
    """Example ``i`` is the tuple of example ``i`` of each dataset."""

    def __init__(self, *datasets: Any) -> None:
        self._datasets = datasets
        self._length = self._first_length = _common_length(self, datasets)

    def __len__(self) -> int:
        return self._length_of(self._datasets)

    def __iter__(self) -> Iterator[Any]:
        return examples_of(self)

    def __getitem__(self, index: Any) -> Any:
        fields = [each[index] for each in self._datasets]
        return list(zip(*fields, strict=True)) if isinstance(index, slice) else tuple(fields)


class DictDataset(_SideBySide):
    """Example ``i`` is a dictionary with example ``i`` of each dataset under its keyword."""

    def __init__(self, /, **datasets: Any) -> None:
        self._datasets = datasets
        self._length = self._first_length = _common_length(self, datasets.values())

    def __len__(self) -> int:
        return self._length_of(self._datasets.values())

    def __iter__(self) -> Iterator[Any]:
        return examples_of(self)

    def __getitem__(self, index: Any) -> Any:
        fields = {key: each[index] for key, each in self._datasets.items()}
        if not isinstance(index, slice):
            return fields
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


class ConcatenatedDataset(EndToEnd, DatasetMixin):
    """The examples of the first dataset, then those of the second, and so on."""

    def __init__(self, *datasets: Any) -> None:
        self._datasets = datasets

    def get_example(self, i: int) -> Any:
        part, index = self._locate(i)
        return self._datasets[part][index]


class TransformDataset(DatasetMixin):
    """Example ``i`` is ``transform(dataset[i])``, computed each time that it is asked for."""

    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        self._dataset, self._transform = dataset, transform

    def __len__(self) -> int:
        return len(self._dataset)

    def get_example(self, i: int) -> Any:
        return self._transform(self._dataset[i])
