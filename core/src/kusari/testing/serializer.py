"""Round trips through a file, for testing ``serialize`` methods."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import Any

Transfer = Callable[[str, Any], object]


def save_and_load(src: Any, dst: Any, filename: str, saver: Transfer, loader: Transfer) -> None:
    """Call ``saver(path, src)`` and then ``loader(path, dst)`` in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, filename)
        saver(path, src)
        loader(path, dst)


def save_and_load_npz(src: Any, dst: Any) -> None:
    """Carry the state of ``src`` over to ``dst`` through an ``.npz`` file."""
    from kusari.serializers import load_npz, save_npz

    save_and_load(src, dst, "state.npz", save_npz, load_npz)


def save_and_load_hdf5(src: Any, dst: Any) -> None:
    """Carry the state of ``src`` over to ``dst`` through an HDF5 file."""
    from kusari.serializers import load_hdf5, save_hdf5

    save_and_load(src, dst, "state.h5", save_hdf5, load_hdf5)
