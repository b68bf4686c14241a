"""HDF5 files: a group for each level of the hierarchy, and a dataset for each value."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Set
from typing import Any

import numpy

from kusari.protocols.serializer import Serializer
from kusari.runtime.device import HostArray
from kusari.runtime.dtypes import is_bfloat16
from kusari.serializers.dictionaries import is_dictionary
from kusari.serializers.loading import NameFilters, SourceDeserializer
from kusari.serializers.npz import arrays_of, states_numbering
from kusari.serializers.source import (
    DEFLATE_RATIO,
    HDF5,
    MAX_BYTES,
    NUMBERED,
    TWO_BYTES,
    Entry,
    as_stored,
    blaming,
    kind_of,
    name_of,
    opened,
    require_serializable,
    unreadable,
)
from kusari.storage.atomic import writing
from kusari.utils.optional import MissingExtra, require

#: What h5py raises for bad bytes.
_DAMAGE = (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError)
#: Deflate, shuffle, Fletcher-32, szip, N-bit, scale-offset and LZF. For any other, HDF5 would
#: search for a plugin.
_FILTERS = {1, 2, 3, 4, 5, 6, 32000}
_FLETCHER, _SCALE_OFFSET = 3, 6
#: How large a dataset may be that is stored as a single value.
_LARGEST_CONSTANT = 256 << 20
#: Groups that are linked to twice, one within the other, double the keys at each level.
_MOST_KEYS = 1_000_000


def _h5py() -> Any:
    h5py = require("h5py", "hdf5", "HDF5")
    if h5py.version.version_tuple < (3, 11):
        raise MissingExtra("HDF5 needs h5py 3.11 or later, which the extra kusari[hdf5] installs")
    return h5py


def _bfloat16() -> Any:
    """HDF5's type for it: a float32 without the last 16 bits. h5py reads it as float32."""
    short = _h5py().h5t.IEEE_F32LE.copy()
    short.set_fields(15, 7, 8, 0, 7)
    short.set_precision(16)
    short.set_size(2)
    return short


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
            options = {"compression": self.compression, "fletcher32": True} if data.size > 1 else {}
            if is_bfloat16(data.dtype):
                short, bits = _bfloat16(), numpy.asarray(data.view("u2"), order="C")
                made = self.group.create_dataset(key, data.shape, h5py.Datatype(short), **options)
                made.id.write(h5py.h5s.ALL, h5py.h5s.ALL, bits, short)
            else:
                self.group.create_dataset(key, data=data, **options)
        return value


class Hierarchy:
    """The datasets below a group, as a source. Nothing outside the file is ever opened."""

    def __init__(self, group: Any, name: str | None = None) -> None:
        self._h5py, self._group = _h5py(), group
        self.name = name or name_of(group.file.filename)
        self._size = group.file.id.get_filesize()
        self._bfloat16 = _bfloat16()
        self._listings: dict[Any, dict[str, int | None]] = {}
        try:
            self._leads_out = group.file.visititems_links(
                lambda _, link: isinstance(link, self._h5py.ExternalLink) or None
            )
            self._claims, self.states_numbering = self._list(group), NUMBERED in group.file.attrs
        except (*_DAMAGE, SystemError) as error:
            raise unreadable(self.name, HDF5, HDF5, error) from error

    def _list(self, group: Any) -> dict[str, int | None]:
        """The size of each dataset below ``group``; ``None`` for a link that is not followed."""
        if group.id not in self._listings:
            self._listings[group.id] = {}  # a group that holds itself adds nothing
            claims: dict[str, int | None] = {}
            for name in group:
                if not isinstance(name, str):
                    raise ValueError("one of its keys is not UTF-8")
                hard = isinstance(group.get(name, getlink=True), self._h5py.HardLink)
                member = group[name] if hard else None if self._leads_out else group.get(name)
                if member is None:
                    claims[name] = None
                elif isinstance(member, self._h5py.Dataset):
                    claims[name] = (member.size or 0) * self._dtype(member).itemsize
                elif isinstance(member, self._h5py.Group):
                    claims |= {f"{name}/{key}": size for key, size in self._list(member).items()}
                if len(claims) > _MOST_KEYS:
                    raise ValueError(f"it has more than {_MOST_KEYS} keys")
            self._listings[group.id] = claims
        return self._listings[group.id]

    def _dtype(self, dataset: Any) -> numpy.dtype[Any]:
        return TWO_BYTES if dataset.id.get_type() == self._bfloat16 else dataset.dtype

    def keys(self) -> Set[str]:
        """The paths of the datasets."""
        return self._claims.keys()

    def nbytes(self) -> int:
        """The size of all datasets, once unpacked."""
        return sum(filter(None, self._claims.values()))

    def entry(self, key: str) -> Entry:
        """A dataset's header."""
        with blaming(self, key, _DAMAGE):
            if (claimed := self._claims[key]) is None:
                raise ValueError("it is a link, which leads nowhere or could lead to another file")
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
            most = held * (DEFLATE_RATIO if filters - {_FLETCHER} else 1)
            filled = layout.fill_value_defined() == self._h5py.h5d.FILL_VALUE_USER_DEFINED
            if filled or (held and _SCALE_OFFSET in filters):
                most = max(most, _LARGEST_CONSTANT)
            if claimed > most:
                raise ValueError(
                    f"its header claims {dataset.dtype} {dataset.shape}, which is {claimed} bytes, "
                    f"but it holds {held}"
                )
            return Entry.of(dataset.shape, self._dtype(dataset))

    def read(self, key: str) -> HostArray:
        """A dataset's values."""
        with blaming(self, key, _DAMAGE):
            dataset = self._group[key]
            if dataset.dtype.hasobject:
                return numpy.array(dataset.asstr("utf-8")[()], str)
            if dataset.id.get_type() == self._bfloat16:
                bits, whole = numpy.empty(dataset.shape, "u2"), self._h5py.h5s.ALL
                dataset.id.read(whole, whole, bits, self._bfloat16)
                return bits.view(TWO_BYTES)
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
    """Save ``obj``, or a dictionary, as :func:`save_npz` does, but in HDF5."""
    h5py = _h5py()
    image = io.BytesIO()  # the HDF5 library does not recover from a failed write
    with h5py.File(image, "w") as root:
        serializer = HDF5Serializer(root, compression)
        if states_numbering(obj):
            root.attrs[NUMBERED] = 1
        if is_dictionary(obj):
            for key, value in arrays_of("save_hdf5", obj).items():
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
