"""Objects as flat dictionaries of arrays, and those as NumPy's ``.npz`` files."""

from __future__ import annotations

import copy
import numbers
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy

from kusari.devices.device import HostArray
from kusari.devices.registry import is_array, to_host
from kusari.initializer import fill
from kusari.link import Link
from kusari.serializer import Deserializer, Serializer
from kusari.serializers.archive import Archive, open_archive, write_archive
from kusari.serializers.atomic import atomic_write
from kusari.serializers.journal import Journal, join
from kusari.types import Shape

NameFilter = str | Callable[[str], bool]
_KEYS_SHOWN = 20


def _as_entry(key: str, value: Any) -> HostArray:
    array = to_host(value) if is_array(value) else numpy.asarray(value)
    if array.dtype.hasobject and (array.ndim or array[()] is not None):
        raise TypeError(
            f"cannot save {key!r}: expected numbers, text or None, got {type(value).__name__}, "
            "which only a pickle could hold"
        )
    return array


class DictionarySerializer(Serializer):
    """Puts a host copy of each value into the dictionary ``target``, under ``path`` and its key."""

    def __init__(self, target: dict[str, Any] | None = None, path: str = "") -> None:
        self.target = {} if target is None else target
        self.path = path

    def __getitem__(self, key: str) -> DictionarySerializer:
        return DictionarySerializer(self.target, join(self.path, key) + "/")

    def __call__(self, key: str, value: Any) -> Any:
        key = join(self.path, key)
        entry = _as_entry(key, value)
        self.target[key] = entry if entry.flags.owndata and entry is not value else entry.copy()
        return value


class _InMemory:
    """A dictionary with the interface of :class:`Archive`."""

    name = "the dictionary"

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self.keys = arrays.keys

    def shape(self, key: str) -> Shape | None:
        entry = _as_entry(key, self._arrays[key])
        return None if entry.dtype.hasobject else entry.shape

    def read(self, key: str) -> HostArray:
        return _as_entry(key, self._arrays[key]).copy()


@dataclass
class _Progress:
    """Shared by a deserializer and all those below it."""

    asked: set[str] = field(default_factory=set)
    journal: Journal | None = None


class NpzDeserializer(Deserializer):
    """Reads from what ``numpy.load`` returned for an ``.npz`` file, or from a dictionary.

    Args:
        path: The part of the file to read, such as ``'predictor/'``.
        strict: Whether a key that the file lacks is an error; if not, the value stays as it is.
        ignore_names: Keys to leave unread: a key, a predicate on keys, or a list of those.
    """

    def __init__(
        self,
        npz: Any,
        path: str = "",
        strict: bool = True,
        ignore_names: NameFilter | Collection[NameFilter] | None = None,
    ) -> None:
        self.npz, self.strict = npz, strict
        self.path = path if not path or path.endswith("/") else path + "/"
        self.ignore_names = [] if ignore_names is None else ignore_names
        self._progress = _Progress()
        if isinstance(npz, numpy.lib.npyio.NpzFile) and npz.zip is not None:
            npz = Archive(npz.zip)  # whatever allow_pickle it was opened with
        self._source = npz if isinstance(npz, Archive) else _InMemory(npz)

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
        shape, problem = self._source.shape(key), f"cannot load {key!r} from {self._source.name}"
        if shape is None:
            return None
        in_place = is_array(held)
        if not (in_place or held is None or isinstance(held, (numbers.Number, numpy.generic, str))):
            raise TypeError(f"{problem}: expected an array or a scalar to load, got {type(held)}")
        expected = shape if held is None else held.shape if in_place else ()
        if shape != expected and (in_place or any(length != 1 for length in shape)):
            raise ValueError(f"{problem}: expected the shape {expected}, but it has {shape}")
        stored = self._source.read(key)
        if held is None:
            return stored.astype(stored.dtype.newbyteorder("="), order="C", copy=False)
        if isinstance(held, str):
            return str(stored.astype(str).item())
        wanted = held.dtype if in_place else numpy.asarray(held).dtype
        if not numpy.can_cast(stored.dtype, wanted, "same_kind"):
            raise TypeError(f"{problem}: expected {wanted}, but it holds {stored.dtype}")
        return stored if in_place else type(held)(stored.item())

    def restore_on_failure(self, obj: object) -> None:
        if self._progress.journal is not None:
            self._progress.journal.note_attributes(obj)

    def load(self, obj: Any) -> None:
        """Load ``obj`` wholly or not at all, and warn of the keys under ``path`` that it left."""
        progress = self._progress
        outermost = progress.journal is None
        journal = progress.journal = progress.journal or Journal()
        for param in obj.params() if isinstance(obj, Link) else ():
            if param.array is None:
                journal.note_attributes(param)
                journal.note_attributes(param.node)
        if not outermost:
            obj.serialize(self)
            return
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


def serialize(obj: Any) -> dict[str, HostArray]:
    """A copy of all that ``obj`` saves, by key."""
    serializer = DictionarySerializer()
    serializer.save(obj)
    return serializer.target


def save_npz(file: Any, obj: Any, compression: bool = True) -> None:
    """Save ``obj``, or a dictionary of arrays, to a path or a binary stream.

    A path gets no suffix added, and is replaced only once the new file is whole and on disk.
    """
    if isinstance(obj, dict):
        arrays = {key: _as_entry(key, value) for key, value in obj.items()}
    elif hasattr(obj, "serialize"):
        arrays = serialize(obj)
    else:
        raise TypeError(
            f"save_npz: expected a file and then what to save, got {type(obj).__name__}"
        )
    if hasattr(file, "write"):
        write_archive(file, arrays, compression)
    else:
        with atomic_write(file) as stream:
            write_archive(stream, arrays, compression)


def load_npz(
    file: Any,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: NameFilter | Collection[NameFilter] | None = None,
) -> None:
    """Load ``obj`` from a path or a binary stream; see :class:`NpzDeserializer` for the options.

    A load that fails leaves ``obj`` as it was. Nothing in the file is ever unpickled.
    """
    if not hasattr(obj, "serialize"):
        raise TypeError(
            f"load_npz: expected a file and then what to load, got {type(obj).__name__}"
        )
    with open_archive(file) as archive:
        NpzDeserializer(archive, path, strict, ignore_names).load(obj)
