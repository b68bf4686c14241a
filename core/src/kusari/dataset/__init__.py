"""The protocols of datasets and iterators, converters, and the download cache."""

from kusari.dataset.convert import (
    ConcatWithAsyncTransfer,
    Converter,
    call_converter,
    concat_examples,
    converter,
    to_device,
)
from kusari.dataset.dataset_mixin import DatasetMixin
from kusari.dataset.iterator import Iterator

__all__ = [
    "ConcatWithAsyncTransfer",
    "Converter",
    "DatasetMixin",
    "Iterator",
    "call_converter",
    "concat_examples",
    "converter",
    "to_device",
]
