"""Saving and loading models, optimizers and anything else that has a ``serialize`` method."""

from kusari.serializers import npz
from kusari.serializers.archive import FileFormatError
from kusari.serializers.npz import DictionarySerializer, NpzDeserializer, load_npz, save_npz

__all__ = [
    "DictionarySerializer",
    "FileFormatError",
    "NpzDeserializer",
    "load_npz",
    "npz",
    "save_npz",
]
