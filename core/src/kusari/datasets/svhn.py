"""Street View House Numbers: colour pictures of digits, 32 by 32 pixels."""

from __future__ import annotations

import functools
from typing import Any

import numpy

from kusari.datasets.files import Path
from kusari.datasets.published import Arrays, cached, original, pictures
from kusari.serializers.source import FileFormatError
from kusari.utils.optional import require


def _read(part: str, folder: Path | None) -> Arrays:
    matlab = require("scipy.io.matlab", "scipy", "get_svhn")
    path = original("svhn", f"{part}_32x32.mat", folder)
    with path.open() as file:
        try:
            content = matlab.loadmat(file)
            return {"x": content["X"], "y": content["y"].astype(numpy.uint8)}
        except (IndexError, KeyError, OSError, ValueError, matlab.MatReadError) as error:
            raise FileFormatError(f"cannot read {str(path)!r} as SVHN: {error!r}") from error


def get_svhn(
    withlabel: bool = True,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = numpy.int32,
    add_extra: bool = False,
    *,
    folder: Path | None = None,
) -> tuple[Any, ...]:
    """The training and test sets, and the extra one if asked, as :func:`get_mnist`.

    Images have the shape (3, 32, 32), and a label is the digit itself.
    """
    sets = []
    for part in ("train", "test", "extra") if add_extra else ("train", "test"):
        arrays = cached("svhn", part, folder, functools.partial(_read, part, folder))
        labels = (arrays["y"].ravel() % 10).astype(label_dtype) if withlabel else None
        sets.append(pictures(arrays["x"].transpose(3, 2, 0, 1), labels, scale, dtype))
    return tuple(sets)
