"""Image files in folders and zip archives, as arrays of the shape (channels, height, width)."""

from __future__ import annotations

import io
import itertools
import os
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from kusari import storage
from kusari.configuration import get_dtype
from kusari.dataset.dataset_mixin import DatasetMixin
from kusari.datasets.combined import ConcatenatedDataset
from kusari.datasets.files import Path, SharedFile, read_line
from kusari.devices.device import HostArray
from kusari.utils.optional import require

#: Pillow's modes whose numbers are not grey levels or RGB, and what each becomes.
_PLAIN_MODES = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}


def _pillow() -> Any:
    return require("PIL.Image", "pillow", "an image dataset")


class _Decoder:
    def __init__(self, dtype: Any, mode: str | None) -> None:
        if mode not in (None, *_pillow().MODES):
            raise ValueError(f"expected one of Pillow's modes, such as 'RGB' or 'L', got {mode!r}")
        self.dtype, self._mode = get_dtype(dtype), mode

    def __call__(self, file: bytes | storage.Location, name: str) -> HostArray:
        pillow = _pillow()
        try:
            data = file if isinstance(file, bytes) else file.read_bytes()
            with pillow.open(io.BytesIO(data)) as image:
                pixels = numpy.asarray(self._converted(image))
        except pillow.UnidentifiedImageError as error:
            raise OSError(f"cannot read {name}: it is not an image") from error
        except OSError as error:
            raise type(error)(f"cannot read {name}: {error.strerror or error}") from error
        except (SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            raise OSError(f"cannot read {name}: {error}") from error
        planes = pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
        return planes.astype(self.dtype, order="C")

    def _converted(self, image: Any) -> Any:
        transparent = image.mode == "P" and "transparency" in image.info
        mode = self._mode or ("RGBA" if transparent else _PLAIN_MODES.get(image.mode, image.mode))
        if mode == image.mode:
            return image
        if image.mode.startswith("I;16") and mode not in ("I", "F"):  # Pillow would clip at 255
            image = _pillow().fromarray((numpy.asarray(image) >> 8).astype(numpy.uint8))
        return (image.convert("RGBA") if transparent else image).convert(mode)


class _Listing:
    """A text file with a path on each line that is not blank, and perhaps a label after it."""

    def __init__(self, path: Path) -> None:
        location = storage.data(path)
        self._name, self._numbers, self.lines = str(location), [], []
        with location.open_text() as file:
            for number in itertools.count(1):
                if not (line := read_line(file, number)):
                    break
                if line := line.strip():
                    self._numbers.append(number)
                    self.lines.append(line)

    def place(self, i: int) -> str:
        return f"{self._name!r}, line {self._numbers[i]}"

    def pairs(self, label_dtype: Any) -> Iterator[tuple[str, int]]:
        for i, line in enumerate(self.lines):
            try:
                path, text = line.rsplit(None, 1)
                label = int(text)
                numpy.array(label, label_dtype)
            except (OverflowError, ValueError):
                raise ValueError(
                    f"{self.place(i)}: expected a path, a space and an integer label that fits "
                    f"{numpy.dtype(label_dtype)}, got {line!r}"
                ) from None
            yield path, label


def _listing(paths: Any) -> _Listing | None:
    return _Listing(paths) if isinstance(paths, (str, os.PathLike)) else None


class _InFolder(DatasetMixin):
    def __init__(self, source: Any, root: Path, dtype: Any, mode: str | None) -> None:
        self._decode, self._listing = _Decoder(dtype, mode), _listing(source)
        self._root, self._dtype = root, self._decode.dtype
        self._file_system = storage.data()

    def _image(self, i: int, path: Path) -> HostArray:
        file = self._file_system / self._root / path
        origin = f" (listed in {self._listing.place(i)})" if self._listing else ""
        return self._decode(file, f"{str(file)!r}{origin}")


class ImageDataset(_InFolder):
    """Image files, each decoded when it is asked for. Values keep their range, such as 0 to 255.

    Args:
        paths: A list of paths, or a UTF-8 file with one on each line.
        root: The folder that they start from.
        dtype: By default ``config.dtype``.
        mode: A mode of Pillow's for all images, such as ``'RGB'`` or ``'L'``. By default each has
            its own channels, and a palette gives its colours; ``'P'`` keeps the indices.
    """

    def __init__(
        self, paths: Any, root: Path = ".", dtype: Any = None, *, mode: str | None = None
    ) -> None:
        super().__init__(paths, root, dtype, mode)
        self._paths = self._listing.lines if self._listing else paths

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int) -> Any:
        return self._image(i, self._paths[i])


class LabeledImageDataset(_InFolder):
    """Pairs of an image, as in :class:`ImageDataset`, and a label.

    ``pairs`` is a list of ``(path, label)``, or a UTF-8 file whose lines are a path, which may
    have spaces, and after a space or a tab an integer.
    """

    def __init__(
        self,
        pairs: Any,
        root: Path = ".",
        dtype: Any = None,
        label_dtype: Any = numpy.int32,
        *,
        mode: str | None = None,
    ) -> None:
        super().__init__(pairs, root, dtype, mode)
        self._pairs = list(self._listing.pairs(label_dtype)) if self._listing else pairs
        self._label_dtype = label_dtype

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> Any:
        path, label = self._pairs[i]
        return self._image(i, path), numpy.array(label, self._label_dtype)


class _ZipFile(zipfile.ZipFile):
    """Opens a location, and closes it."""

    _stream: Any = io.BytesIO()  # for `__del__`, if the file is missing

    def __init__(self, location: storage.Location) -> None:
        self._stream = location.open()
        try:
            super().__init__(self._stream)
        except BaseException:
            self._stream.close()
            raise

    def close(self) -> None:
        super().close()
        self._stream.close()


class ZippedImageDataset(DatasetMixin):
    """The images of a zip file, in its order, as in :class:`ImageDataset`.

    Folders, hidden files and files with the extension of no image format are passed over. A
    member's name works as an index too.
    """

    def __init__(self, zipfilename: Path, dtype: Any = None, *, mode: str | None = None) -> None:
        self._decode, self._name = _Decoder(dtype, mode), str(storage.data(zipfilename))
        self._file = SharedFile(_ZipFile, zipfilename)
        try:
            with self._file.borrow() as archive:
                self._members = archive.namelist()
        except zipfile.BadZipFile as error:
            raise zipfile.BadZipFile(f"{self._name!r} is cut short or is no zip file") from error
        extensions = {"", *_pillow().registered_extensions()}
        self._paths = [
            member
            for member in self._members
            if posixpath.basename(member)[:1] not in ("", ".")
            and posixpath.splitext(member)[1].lower() in extensions
        ]

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int | str) -> Any:
        member = i if isinstance(i, str) else self._paths[i]
        name = f"{member!r} in {self._name!r}"
        try:
            with self._file.borrow() as archive:
                data = archive.read(member)
        except (EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise OSError(f"cannot read {name}: {error}") from error
        return self._decode(data, name)


class MultiZippedImageDataset(ConcatenatedDataset):
    """The images of several zip files, one file after another."""

    def __init__(
        self, zipfilenames: Sequence[Path], dtype: Any = None, *, mode: str | None = None
    ) -> None:
        super().__init__(*(ZippedImageDataset(name, dtype, mode=mode) for name in zipfilenames))


class LabeledZippedImageDataset(DatasetMixin):
    """:class:`LabeledImageDataset` for a list whose paths are members of a zip file."""

    def __init__(
        self,
        zipfilename: Path,
        labelfilename: Path,
        dtype: Any = None,
        label_dtype: Any = numpy.int32,
        *,
        mode: str | None = None,
    ) -> None:
        self._images, listing = (
            ZippedImageDataset(zipfilename, dtype, mode=mode),
            _Listing(labelfilename),
        )
        self._label_dtype = label_dtype
        members = {posixpath.normpath(member): member for member in self._images._members}
        self._pairs = []
        for i, (path, label) in enumerate(listing.pairs(label_dtype)):
            if (member := members.get(posixpath.normpath(path))) is None:
                raise ValueError(f"{listing.place(i)}: {self._images._name!r} has no {path!r}")
            self._pairs.append((member, label))

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> Any:
        member, label = self._pairs[i]
        return self._images.get_example(member), numpy.array(label, self._label_dtype)
