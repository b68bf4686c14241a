"""The tables that the methods of a tabular dataset return."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from kusari.dataset.dataset_mixin import position_in
from kusari.dataset.parts import EndToEnd
from kusari.dataset.tabular.tabular_dataset import (
    Columns,
    DelegateDataset,
    Keys,
    Rows,
    TabularDataset,
    apply,
    pack,
)


def rows_of(dataset: Any, indices: Rows) -> Sequence[int]:
    """The chosen rows, counted from the start; a range unless they came as a list."""
    if indices is None or isinstance(indices, slice):
        return range(len(dataset))[indices or slice(None)]
    return [position_in(dataset, operator.index(i)) for i in indices]


def _as_indices(rows: Sequence[int]) -> list[int] | slice:
    if not isinstance(rows, range):
        return list(rows)
    return slice(rows.start, None if rows.stop < 0 else rows.stop, rows.step) if rows else slice(0)


def chosen(columns: Sequence[Any], key_indices: Columns) -> tuple[Any, ...]:
    """Those of ``columns`` that ``key_indices`` asks for."""
    return tuple(columns if key_indices is None else (columns[i] for i in key_indices))


def _mode_of(value: Any) -> type | None:
    return tuple if isinstance(value, tuple) else dict if isinstance(value, dict) else None


class WithMode(DelegateDataset):
    """A table whose examples have another form."""

    def __init__(self, dataset: TabularDataset, mode: type) -> None:
        super().__init__(dataset)
        self._mode = mode

    @property
    def mode(self) -> type | None:
        return self._mode


class WithConverter(DelegateDataset):
    """A table with another ``convert``."""

    def __init__(self, dataset: TabularDataset, converter: Callable[..., Any]) -> None:
        super().__init__(dataset)
        self._converter = converter

    def convert(self, data: Any) -> Any:
        return apply(self._converter, data, _mode_of(data))


class Slicer:
    """What ``table.slice`` is."""

    def __init__(self, dataset: TabularDataset) -> None:
        self._dataset = dataset

    def __getitem__(self, choice: Any) -> TabularDataset:
        rows, keys = choice if isinstance(choice, tuple) else (choice, None)
        return Sliced(self._dataset, rows, keys)


class Sliced(DelegateDataset):
    """Some rows and columns of a table."""

    def __init__(self, dataset: TabularDataset, rows: Any, keys: Any) -> None:
        super().__init__(dataset)
        if not isinstance(rows, slice):
            rows = list(rows)
            if rows and all(isinstance(each, (bool, numpy.bool_)) for each in rows):
                if len(rows) != len(dataset):
                    raise ValueError(f"slice: got a mask of {len(rows)} for {len(dataset)} rows")
                rows = numpy.flatnonzero(rows).tolist()
        self._rows = rows_of(dataset, rows)
        self._single = keys is not None and not isinstance(keys, (tuple, list))
        keys = [keys] if self._single else keys
        self._columns = None if keys is None else tuple(map(self._column, keys))

    def _column(self, key: Any) -> int:
        keys = self.dataset.keys
        if isinstance(key, str):
            if key not in keys:
                raise KeyError(f"slice: there is no column {key!r} among {keys}")
            return keys.index(key)
        if not -len(keys) <= key < len(keys):
            raise IndexError(f"slice: there is no column {key} among {keys}")
        return operator.index(key) % len(keys)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def keys(self) -> tuple[str, ...]:
        return chosen(self.dataset.keys, self._columns)

    @property
    def mode(self) -> type | None:
        if self._columns is None:
            return self.dataset.mode
        return None if self._single else self.dataset.mode or tuple

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple[Any, ...]:
        if indices is None or isinstance(indices, slice):
            rows = self._rows[indices or slice(None)]
        else:
            rows = [self._rows[i] for i in rows_of(self, indices)]
        columns = key_indices if self._columns is None else chosen(self._columns, key_indices)
        return self.dataset.get_examples(_as_indices(rows), columns)


class Concatenated(EndToEnd, DelegateDataset):
    """Tables one below the other."""

    def __init__(self, *datasets: TabularDataset) -> None:
        super().__init__(datasets[0])
        for each in datasets:
            if each.keys != self.keys:
                raise ValueError(f"concat: expected the keys {self.keys}, got {each.keys}")
        self._datasets = datasets

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple[Any, ...]:
        if isinstance(indices, list) and len(indices) == 1 and indices[0] >= 0:
            part, row = self._locate(operator.index(indices[0]))  # without measuring every table
            return self._datasets[part].get_examples([row], key_indices)
        rows = rows_of(self, indices)
        starts = [0, *itertools.accumulate(map(len, self._datasets))]
        places: dict[int, list[int]] = {}  # for each table, where its rows go in the result
        for place, row in enumerate(rows):
            places.setdefault(bisect.bisect_right(starts, row) - 1, []).append(place)
        result: tuple[list[Any], ...] = tuple(
            [None] * len(rows) for _ in chosen(self.keys, key_indices)
        )
        for table, own in places.items():
            start, local = starts[table], None
            if isinstance(rows, range) and indices is not None:
                stop = min(rows.stop, starts[table + 1])
                local = _as_indices(range(rows[own[0]] - start, stop - start, rows.step))
            elif indices is not None:
                local = [rows[place] - start for place in own]
            columns = self._datasets[table].get_examples(local, key_indices)
            if len(places) == 1:
                return columns
            for target, column in zip(result, columns, strict=True):
                for place, value in zip(own, column, strict=True):
                    target[place] = value
        return result


class Joined(DelegateDataset):
    """Tables side by side."""

    def __init__(self, *datasets: TabularDataset) -> None:
        super().__init__(datasets[0])
        self._datasets = datasets
        if len(set(lengths := [len(each) for each in datasets])) > 1:
            raise ValueError(f"join: expected tables of one length, got {lengths}")
        if len(set(self.keys)) < len(self.keys):
            raise ValueError(f"join: expected each key once, got {self.keys}")

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for each in self._datasets for key in each.keys)

    @property
    def mode(self) -> type | None:
        return next((mode for each in self._datasets if (mode := each.mode)), tuple)

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple[Any, ...]:
        wanted = chosen(self.keys, key_indices)
        found: dict[str, Any] = {}
        for each in self._datasets:
            keys = each.keys
            own = tuple(keys.index(key) for key in dict.fromkeys(wanted) if key in keys)
            if own:
                columns = each.get_examples(indices, None if key_indices is None else own)
                found.update(zip(chosen(keys, own), columns, strict=True))
        return tuple(found[key] for key in wanted)


class Transformed(DelegateDataset):
    """A function's result for each row. Its first result decides the mode."""

    def __init__(self, dataset: TabularDataset, keys: Keys, function: Callable[..., Any]) -> None:
        super().__init__(dataset)
        self._keys = (keys,) if isinstance(keys, str) else tuple(keys)
        self._function = function
        self._modes: list[type | None] = []

    @property
    def keys(self) -> tuple[str, ...]:
        return self._keys

    @property
    def mode(self) -> type | None:
        if not self._modes and len(self):
            self.get_examples([0], None)
        return self._modes[0] if self._modes else tuple if len(self._keys) > 1 else None

    def get_example(self, i: int) -> Any:
        fields = [column[0] for column in self.get_examples([i], None)]  # which tells the mode
        return pack(self.mode, self._keys, fields)

    def _call(self, fields: Sequence[Any]) -> Sequence[Any]:
        source = self.dataset
        result = apply(self._function, pack(source.mode, source.keys, fields), source.mode)
        mode = _mode_of(result)
        self._modes = self._modes or [mode]
        if mode is not self._modes[0]:
            raise ValueError("transform: expected the same kind of result for every example")
        results = (
            [result[key] for key in self._keys] if mode is dict else result if mode else [result]
        )
        if len(results) != len(self._keys):
            raise ValueError(f"transform: got {len(results)} values for the keys {self._keys}")
        return results

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple[Any, ...]:
        rows = [
            self._call(row) for row in zip(*self.dataset.get_examples(indices, None), strict=True)
        ]
        return tuple([row[i] for row in rows] for i in chosen(range(len(self._keys)), key_indices))


class BatchTransformed(Transformed):
    """A function's result for whole columns."""

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple[Any, ...]:
        size = len(rows_of(self, indices))
        columns = self._call(self.dataset.get_examples(indices, None))
        if any(len(column) != size for column in columns):
            lengths = [len(column) for column in columns]
            raise ValueError(f"transform_batch: expected columns of {size} rows, got {lengths}")
        return chosen(columns, key_indices)
