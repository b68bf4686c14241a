"""Objects as flat dictionaries of arrays, and those as NumPy's ``.npz`` files."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy

from kusari.autograd.variable import as_array
from kusari.protocols.serializer import Serializer
from kusari.runtime.containers import leaves_of
from kusari.runtime.device import HostArray
from kusari.serializers.archive import Archive, open_archive, write_archive
from kusari.serializers.dictionaries import entries_of, is_dictionary
from kusari.serializers.journal import join
from kusari.serializers.loading import NameFilters, SourceDeserializer
from kusari.serializers.source import MAX_BYTES, Entry, as_stored, require_serializable
from kusari.storage.atomic import writing


class DictionarySerializer(Serializer):
    """Puts a host copy of each value into the dictionary ``target``, under ``path`` and its key."""

    def __init__(self, target: dict[str, Any] | None = None, path: str = "") -> None:
        self.target = {} if target is None else target
        self.path = path

    def __getitem__(self, key: str) -> DictionarySerializer:
        return DictionarySerializer(self.target, join(self.path, key) + "/")

    def __call__(self, key: str, value: Any) -> Any:
        key = join(self.path, key)
        entry = as_stored(key, value)
        self.target[key] = entry if entry.flags.owndata and entry is not value else entry.copy()
        return value


class _InMemory:
    """A dictionary as a source."""

    name, states_numbering = "the dictionary", False

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays

    def keys(self) -> Set[str]:
        return self._arrays.keys()

    def nbytes(self) -> int:
        return 0  # it claims no more memory than it has

    def entry(self, key: str) -> Entry:
        array = as_stored(key, self._arrays[key])
        return Entry() if array.dtype.hasobject else Entry.of(array.shape, array.dtype)

    def read(self, key: str) -> HostArray:
        return as_stored(key, self._arrays[key]).copy()


class NpzDeserializer(SourceDeserializer):
    """Reads from what ``numpy.load`` returned for an ``.npz`` file, or from a dictionary.

    Args:
        path: The part of the file to read, such as ``'predictor/'``.
        strict: Whether a key that the file lacks is an error; if not, the value stays as it is.
        ignore_names: Keys to leave unread: a key, a predicate on keys, or a list of those.
        max_bytes: A file whose arrays are larger than this in all is refused.
    """

    def __init__(
        self,
        npz: Any,
        path: str = "",
        strict: bool = True,
        ignore_names: NameFilters = None,
        *,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self.npz = npz
        if isinstance(npz, numpy.lib.npyio.NpzFile) and npz.zip is not None:
            npz = Archive(npz.zip)  # whatever allow_pickle it was opened with
        source = npz if isinstance(npz, Archive) else _InMemory(npz)
        super().__init__(source, path, strict, ignore_names, max_bytes)


def serialize(obj: Any) -> dict[str, HostArray]:
    """A copy of all that ``obj`` saves, by key."""
    serializer = DictionarySerializer()
    serializer.save(obj)
    return serializer.target


def arrays_of(operation: str, obj: Any) -> dict[str, HostArray]:
    """What to write for an object, or for a dictionary."""
    require_serializable(operation, obj)
    if not is_dictionary(obj):
        return serialize(obj)
    arrays: dict[str, HostArray] = {}
    for key, value, _ in entries_of(obj):
        if hasattr(value, "serialize"):
            new = {f"{key.strip('/')}/{own}": each for own, each in serialize(value).items()}
        elif is_dictionary(value):  # an empty one
            continue
        elif type(value) in (list, tuple) and len({type(x) is str for x in leaves_of(value)}) > 1:
            raise TypeError(f"{operation}: {key!r} mixes text with other values; use a dictionary")
        else:
            new = {key: as_stored(key, as_array(value))}
        if twice := new.keys() & arrays.keys():
            raise ValueError(f"{operation}: the dictionary has two values for {min(twice)!r}")
        arrays |= new
    return arrays


def states_numbering(obj: Any) -> bool:
    """Whether each Sequential saves itself, and none comes as arrays from who knows where."""
    return not is_dictionary(obj) or all(
        hasattr(value, "serialize") or not any(map(str.isdecimal, key.split("/")))
        for key, value, _ in entries_of(obj)
    )


def save_npz(file: Any, obj: Any, compression: bool = True) -> None:
    """Save ``obj``, or a dictionary of arrays and objects, to a path or a binary stream.

    A path gets no suffix added, and is replaced only once the new file is whole and on disk.
    """
    arrays = arrays_of("save_npz", obj)
    with writing(file) as stream:
        write_archive(stream, arrays, compression, states_numbering(obj))


def load_npz(
    file: Any,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: NameFilters = None,
    *,
    max_bytes: int = MAX_BYTES,
) -> None:
    """Load ``obj`` from a path or a binary stream; see :class:`NpzDeserializer` for the options.

    A load that fails leaves ``obj`` as it was. Nothing in the file is ever unpickled.
    """
    require_serializable("load_npz", obj)
    with open_archive(file) as archive:
        NpzDeserializer(archive, path, strict, ignore_names, max_bytes=max_bytes).load(obj)
