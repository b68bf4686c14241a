"""HDF5 files: a group for each level of the hierarchy, and a dataset for each value."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Set
from typing import Any

import numpy

from kusari.devices.device import HostArray
from kusari.serializer import Serializer
from kusari.serializers.atomic import writing
from kusari.serializers.loading import NameFilters, SourceDeserializer
from kusari.serializers.source import (
    DEFLATE_RATIO,
    HDF5,
    MAX_BYTES,
    Entry,
    FileFormatError,
    as_stored,
    blaming,
    kind_of,
    name_of,
    opened,
    require_serializable,
    unreadable,
)
from kusari.utils.optional import MissingExtra, require

#: What h5py raises for bad bytes.
_DAMAGE = (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError)
#: Deflate, shuffle, Fletcher-32, szip and LZF. For any other, HDF5 would search for a plugin.
_FILTERS = {1, 2, 3, 4, 32000}


def _h5py() -> Any:
    h5py = require("h5py", "hdf5", "HDF5")
    if h5py.version.version_tuple < (3, 11):
        raise MissingExtra("HDF5 needs h5py 3.11 or later, which the extra kusari[hdf5] installs")
    return h5py


class HDF5Serializer(Serializer):
    """Writes into an ``h5py.Group``; ``compression`` is a gzip level, or ``None``."""

    def __init__(self, group: Any, compression: int | None = 4) -> None:
        self.group, self.compression = group, compression

    def __getitem__(self, key: str) -> HDF5Serializer:
        return HDF5Serializer(self.group.require_group(key.strip("/") or "."), self.compression)

    def __call__(self, key: str, value: Any) -> Any:
        h5py, key = _h5py(), key.strip("/")
        data = as_stored(key, value)
        if data.dtype.hasobject:
            self.group.create_dataset(key, data=h5py.Empty("f"))
        elif data.dtype.kind == "U":
            self.group.create_dataset(key, data=data.astype(object), dtype=h5py.string_dtype())
        else:
            level = self.compression if data.size > 1 else None
            self.group.create_dataset(key, data=data, compression=level)
        return value


class Hierarchy:
    """The datasets below a group, as a source. Nothing outside the file is ever opened."""

    def __init__(self, group: Any, name: str | None = None) -> None:
        self._h5py, self._group = _h5py(), group
        self.name = name or name_of(group.file.filename)
        self._size = group.file.id.get_filesize()
        self._claims: dict[str, int] = {}
        self._links: set[str] = set()
        try:
            found: list[tuple[str, Any]] = []
            group.visititems_links(lambda *pair: found.append(pair))
            for key, link in found:
                if not isinstance(link, self._h5py.HardLink):
                    self._links.add(key)
                    self._claims[key] = 0
                elif isinstance(member := group[key], self._h5py.Dataset):
                    self._claims[key] = (member.size or 0) * member.dtype.itemsize
        except (*_DAMAGE, SystemError) as error:
            raise unreadable(self.name, HDF5, HDF5, error) from error
        if not all(isinstance(key, str) for key in self._claims):
            raise FileFormatError(f"cannot load {self.name}: one of its keys is not UTF-8")

    def keys(self) -> Set[str]:
        """The paths of the datasets."""
        return self._claims.keys()

    def nbytes(self) -> int:
        """The size of all datasets, once unpacked."""
        return sum(self._claims.values())

    def entry(self, key: str) -> Entry:
        """A dataset's header."""
        with blaming(self, key, _DAMAGE):
            if key in self._links:
                raise ValueError("it is a link, which could lead to another file")
            dataset = self._group[key]
            if dataset.shape is None:
                return Entry()
            if dataset.external or dataset.is_virtual:
                raise ValueError("its data is in another file")
            if dataset.dtype.hasobject and not self._h5py.check_string_dtype(dataset.dtype):
                raise ValueError("it holds neither numbers nor text")
            layout = dataset.id.get_create_plist()
            filters = {layout.get_filter(i)[0] for i in range(layout.get_nfilters())}
            if unknown := filters - _FILTERS:
                raise ValueError(f"it needs the filter plugin {min(unknown)}")
            held = min(dataset.id.get_storage_size(), self._size)
            if (claimed := self._claims[key]) > held * (DEFLATE_RATIO if filters else 1):
                raise ValueError(
                    f"its header claims {dataset.dtype} {dataset.shape}, which is {claimed} bytes, "
                    f"but it holds {held}"
                )
            return Entry.of(dataset.shape, dataset.dtype)

    def read(self, key: str) -> HostArray:
        """A dataset's values."""
        with blaming(self, key, _DAMAGE):
            dataset = self._group[key]
            if dataset.dtype.hasobject:
                return numpy.array(dataset.asstr("utf-8")[()], str)
            return dataset[...]


@contextlib.contextmanager
def open_hdf5(file: Any) -> Iterator[Any]:
    """A path or a binary stream as an ``h5py.File``."""
    h5py = _h5py()
    with opened(file) as stream:
        kind = kind_of(stream)
        try:
            root = h5py.File(stream, "r")
        except _DAMAGE as error:
            raise unreadable(name_of(file), HDF5, kind, error) from error
        with root:
            yield root


class HDF5Deserializer(SourceDeserializer):
    """Reads from an ``h5py.Group``. The options are those of :class:`NpzDeserializer`."""

    def __init__(
        self,
        group: Any,
        strict: bool = True,
        *,
        path: str = "",
        ignore_names: NameFilters = None,
        max_bytes: int = MAX_BYTES,
        name: str | None = None,
    ) -> None:
        self._root = group
        super().__init__(Hierarchy(group, name), path, strict, ignore_names, max_bytes)

    @property
    def group(self) -> Any:
        """The group that it reads from, or ``None`` if the file has none at this path."""
        return self._root.get(self.path) if self.path else self._root


def save_hdf5(filename: Any, obj: Any, compression: int | None = 4) -> None:
    """Save ``obj``, or a dictionary of arrays, as :func:`save_npz` does, but in HDF5."""
    h5py = _h5py()
    image = io.BytesIO()  # the HDF5 library does not recover from a failed write
    with h5py.File(image, "w") as root:
        serializer = HDF5Serializer(root, compression)
        if isinstance(obj, dict) and not hasattr(obj, "serialize"):
            for key, value in obj.items():
                serializer(key, value)
        else:
            require_serializable("save_hdf5", obj)
            serializer.save(obj)
    with writing(filename) as stream:
        stream.write(image.getbuffer())


def load_hdf5(
    filename: Any,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: NameFilters = None,
    *,
    max_bytes: int = MAX_BYTES,
) -> None:
    """Load ``obj`` as :func:`load_npz` does, but from HDF5."""
    _h5py()
    require_serializable("load_hdf5", obj)
    with open_hdf5(filename) as root:
        HDF5Deserializer(
            root,
            strict,
            path=path,
            ignore_names=ignore_names,
            max_bytes=max_bytes,
            name=name_of(filename),
        ).load(obj)
