"""Loading from any format: checked against the object, and done wholly or not at all."""

from __future__ import annotations

import copy
import numbers
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy

from kusari.devices.registry import is_array
from kusari.dtypes import fits_kind
from kusari.initializer import fill
from kusari.serializer import Deserializer
from kusari.serializers.journal import Journal, join
from kusari.serializers.source import FileFormatError, Source

NameFilter = str | Callable[[str], bool]
NameFilters = NameFilter | Collection[NameFilter] | None
_KEYS_SHOWN = 20
_SCALARS = (numbers.Number, numpy.generic, str, bytes)


@dataclass
class _Progress:
    """Shared by a deserializer and all those below it."""

    asked: set[str] = field(default_factory=set)
    journal: Journal | None = None


class SourceDeserializer(Deserializer):
    """Reads the entries of a :class:`Source` under ``path``."""

    def __init__(
        self, source: Source, path: str, strict: bool, ignore_names: NameFilters, max_bytes: int
    ) -> None:
        if (claimed := source.nbytes()) > max_bytes:
            raise FileFormatError(
                f"cannot load {source.name}: it claims {claimed} bytes, and the limit is "
                f"{max_bytes}; pass a greater max_bytes if that is right"
            )
        self.path = path if not path or path.endswith("/") else path + "/"
        self.strict = strict
        self.ignore_names = [] if ignore_names is None else ignore_names
        self._source, self._progress = source, _Progress()

    def __getitem__(self, key: str) -> Self:
        below = copy.copy(self)
        below.path = join(self.path, key) + "/"
        return below

    def _ignores(self, key: str) -> bool:
        names = self.ignore_names
        for name in [names] if isinstance(names, str) or callable(names) else names:
            if not (isinstance(name, str) or callable(name)):
                raise ValueError(f"ignore_names: expected keys and predicates, got {name!r}")
            if key == name if isinstance(name, str) else name(key):
                return True
        return False

    def __call__(self, key: str, value: Any) -> Any:
        key, source, journal = join(self.path, key), self._source, self._progress.journal
        self._progress.asked.add(key)
        if self._ignores(key):
            return value
        if key not in source.keys():  # noqa: SIM118
            if self.strict:
                raise KeyError(f"{source.name} has no {key!r}; it has {_listed(source.keys())}")
            return value
        stored = self._read(key, value)
        if journal is not None:
            journal.note_value(key, value)
        if stored is None or not is_array(value):
            return stored
        fill(value, stored)
        return value

    def _read(self, key: str, held: Any) -> Any:
        """The entry, in the form of ``held``."""
        shape = self._source.entry(key).shape
        problem = f"cannot load {key!r} from {self._source.name}"
        if shape is None:
            return None
        in_place = is_array(held)
        if not (in_place or held is None or isinstance(held, _SCALARS)):
            raise TypeError(f"{problem}: expected an array or a scalar to load, got {type(held)}")
        expected = shape if held is None else tuple(held.shape) if in_place else ()
        if shape != expected and (in_place or any(length != 1 for length in shape)):
            raise ValueError(f"{problem}: expected the shape {expected}, but it has {shape}")
        stored = self._source.read(key)
        if held is None:
            return stored.astype(stored.dtype.newbyteorder("="), order="C", copy=False)
        if isinstance(held, (str, bytes)):
            text = stored.item()
            if isinstance(held, bytes):
                return text if isinstance(text, bytes) else str(text).encode()
            return text.decode() if isinstance(text, bytes) else str(text)
        wanted = held.dtype if in_place else numpy.asarray(held).dtype
        if not fits_kind(stored.dtype, wanted):
            raise TypeError(f"{problem}: expected {wanted}, but it holds {stored.dtype}")
        return stored if in_place else type(held)(stored.item())

    def restore_on_failure(self, obj: object) -> None:
        if self._progress.journal is not None:
            self._progress.journal.note_attributes(obj)

    def load(self, obj: Any) -> None:
        """Load ``obj`` wholly or not at all, and warn of the keys under ``path`` that it left."""
        progress = self._progress
        if progress.journal is not None:
            obj.serialize(self)
            return
        journal = progress.journal = Journal()
        try:
            obj.serialize(self)
            self._warn_of_unused_keys()
        except BaseException:
            journal.undo(obj, self.path)
            raise
        finally:
            progress.journal = None

    def _warn_of_unused_keys(self) -> None:
        left = self._source.keys() - self._progress.asked
        unused = [key for key in left if key.startswith(self.path) and not self._ignores(key)]
        if unused:
            message = f"{self._source.name} has keys that were not loaded: {_listed(unused)}"
            warnings.warn(message, stacklevel=4)


def _listed(keys: Collection[str]) -> str:
    rest = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
    return (", ".join(sorted(keys)[:_KEYS_SHOWN]) or "no keys") + rest
