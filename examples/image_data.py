"""The example's two data sets: float32 images (N, 1, H, W) from 0 to 1, and int32 labels."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
#: The checksums that Zalando Research publishes with Fashion-MNIST.
FASHION_FILES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}


class Examples(NamedTuple):
    images: Any
    labels: Any


def _examples(images: Any, labels: Any, white: int) -> Examples:
    return Examples(images[:, None].astype(numpy.float32) / white, labels.astype(numpy.int32))


def load_digits() -> tuple[Examples, Examples]:
    """The 1,797 digits of 8 by 8 pixels that ship with scikit-learn; every fifth is for testing."""
    from sklearn import datasets

    digits = datasets.load_digits()
    test = numpy.arange(len(digits.target)) % 5 == 0
    return (
        _examples(digits.images[~test], digits.target[~test], 16),
        _examples(digits.images[test], digits.target[test], 16),
    )


def load_fashion_mnist(folder: Path | None = None) -> tuple[Examples, Examples]:
    """Read the four files from ``folder``, or else from Debian's package, or else download them."""
    if folder is None:
        folder = DEBIAN_FOLDER if DEBIAN_FOLDER.is_dir() else download()
    paths = [folder / name for name in FASHION_FILES]
    return _read_pair(*paths[:2]), _read_pair(*paths[2:])


def download() -> Path:
    """Fetch and verify Fashion-MNIST's files, unless the user's cache folder has them."""
    import pooch

    folder = pooch.os_cache("kusari") / "fashion-mnist"
    for name, checksum in FASHION_FILES.items():
        pooch.retrieve(FASHION_URL + name, checksum, name, folder, progressbar=True)
    return folder


def _read_pair(image_path: Path, label_path: Path) -> Examples:
    images, labels = read_idx(image_path, 3), read_idx(label_path, 1)
    if len(images) != len(labels) or not len(labels):
        raise ValueError(f"{image_path} has {len(images)} images, for {len(labels)} labels")
    return _examples(images, labels, 255)


def read_idx(path: Path, ndim: int) -> Any:
    """The bytes of an IDX file: the gzipped ``path``, or if only that exists, the unpacked one."""
    if not path.exists() and path.with_suffix("").is_file():
        path = path.with_suffix("")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        kind, *shape = struct.unpack_from(f">{1 + ndim}I", data)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is cut short or damaged: {error}") from error
    values = numpy.frombuffer(data, numpy.uint8, offset=4 * (1 + ndim))
    if kind != 0x800 + ndim or values.size != math.prod(shape):
        raise ValueError(f"{path} is not a whole IDX file of bytes with {ndim} axes")
    return values.reshape(shape)
