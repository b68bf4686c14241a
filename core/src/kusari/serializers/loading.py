"""Loading from any format: checked against the object, and done wholly or not at all."""

from __future__ import annotations

import copy
import numbers
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy

from kusari.protocols.initializer import fill
from kusari.protocols.link import Link
from kusari.protocols.serializer import Deserializer
from kusari.runtime.dtypes import fits_kind, holds
from kusari.runtime.registry import is_array
from kusari.serializers.dictionaries import Filling, is_dictionary
from kusari.serializers.journal import Journal, join
from kusari.serializers.source import FileFormatError, Source, named_dtype

NameFilter = str | Callable[[str], bool]
NameFilters = NameFilter | Collection[NameFilter] | None
_KEYS_SHOWN = 20
_SCALARS = (numbers.Number, numpy.generic, str, bytes)


@dataclass
class _Progress:
    """Shared by a deserializer and all those below it."""

    asked: set[str] = field(default_factory=set)
    journal: Journal | None = None
    missing: set[str] = field(default_factory=set)
    #: By key, the array that was filled; or ``None``, if the object took a new one.
    filled: dict[str, Any] = field(default_factory=dict)
    #: The arrays for which the file holds ``None``.
    unfilled: dict[str, Any] = field(default_factory=dict)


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
        self.strict, self.states_numbering = strict, source.states_numbering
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

    def stored_keys(self) -> dict[str, bool]:
        below = (key for key in self._source.keys() if key.startswith(self.path))  # noqa: SIM118
        return {key.removeprefix(self.path): not self._ignores(key) for key in below}

    def __call__(self, key: str, value: Any) -> Any:
        source, progress = self._source, self._progress
        as_written = self.path + key  # a dictionary's keys are saved with their outer slashes
        key = as_written if as_written in source.keys() else join(self.path, key)  # noqa: SIM118
        progress.asked.add(key)
        if self._ignores(key):
            return value
        if key not in source.keys():  # noqa: SIM118
            if self.strict:
                raise KeyError(f"{source.name} has no {key!r}; it has {_listed(source.keys())}")
            progress.missing.add(key)
            return value
        stored, in_place = self._read(key, value), is_array(value)
        if progress.journal is not None:
            progress.journal.note_value(key, value)
            if is_array(stored):
                progress.filled[key] = value
            elif in_place:
                progress.unfilled[key] = value
        if stored is None or not in_place:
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
        stored = stored.view(named_dtype(stored.dtype))
        if held is None:
            native = stored.dtype if stored.dtype.isnative else stored.dtype.newbyteorder("=")
            return stored.astype(native, order="C", copy=False)
        if isinstance(held, (str, bytes)):
            text = stored.item()
            if isinstance(held, bytes):
                return text if isinstance(text, bytes) else str(text).encode()
            return text.decode() if isinstance(text, bytes) else str(text)
        wanted = held.dtype if in_place else numpy.asarray(held).dtype
        if not fits_kind(stored.dtype, wanted):
            raise TypeError(f"{problem}: expected {wanted}, but it holds {stored.dtype}")
        if not in_place:
            return type(held)(stored.item())
        if not holds(wanted, stored):
            raise ValueError(f"{problem}: it holds values beyond the range of {wanted}")
        return stored

    def restore_on_failure(self, obj: object) -> None:
        if "_progress" in vars(self) and self._progress.journal is not None:
            self._progress.journal.note_attributes(obj)

    def load(self, obj: Any) -> None:
        """Load ``obj`` wholly or not at all, and warn of the keys under ``path`` that it left."""
        if is_dictionary(obj):
            whole = obj or dict.fromkeys(key for key, ok in self.stored_keys().items() if ok)
            self.load(filling := Filling(whole))
            filling.finish()
            return obj.update(whole)
        progress = vars(self).get("_progress")  # a subclass may have a constructor of its own
        if progress is None or progress.journal is not None:
            obj.serialize(self)
            return
        journal = progress.journal = Journal()
        try:
            obj.serialize(self)
            self._check(obj)
            self._warn_of_unused_keys()
        except BaseException:
            journal.undo(obj, self.path)
            raise
        finally:
            vars(progress).update(vars(_Progress(progress.asked)))

    def _check(self, obj: Any) -> None:
        """Raise if ``obj`` does not hold what the file does, although each key has loaded."""
        source, progress = self._source, self._progress
        if progress.missing and not progress.asked & source.keys():
            raise KeyError(
                f"{source.name} has none of {_listed(progress.missing)}; "
                f"it has {_listed(source.keys())}"
            )
        params = obj.namedparams(False) if isinstance(obj, (Link, Filling)) else ()
        held = {join(self.path, path): param.array for path, param in params}
        kept = [key for key, array in progress.unfilled.items() if held.get(key) is array]
        if kept and (self.strict or not progress.filled):
            raise ValueError(
                f"cannot load {source.name}: it has no values for {_listed(kept)}, "
                "as it was saved before they were initialized"
            )
        first_keys: dict[int, str] = {}
        for key, filled in progress.filled.items():
            array = held.get(key) if filled is None else filled
            first = key if array is None else first_keys.setdefault(id(array), key)
            if first != key and source.read(first).tobytes() != source.read(key).tobytes():
                raise ValueError(
                    f"cannot load {source.name}: {first!r} and {key!r} differ there, but are one "
                    "array here; leave one of them out with ignore_names"
                )

    def _warn_of_unused_keys(self) -> None:
        left = self._source.keys() - self._progress.asked
        unused = [key for key in left if key.startswith(self.path) and not self._ignores(key)]
        if unused:
            message = f"{self._source.name} has keys that were not loaded: {_listed(unused)}"
            warnings.warn(message, stacklevel=4)


def _listed(keys: Collection[str]) -> str:
    rest = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
    return (", ".join(sorted(keys)[:_KEYS_SHOWN]) or "no keys") + rest
