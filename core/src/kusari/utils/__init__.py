"""Helpers for people who write their own functions."""

from kusari.utils import type_check
from kusari.utils.arrays import force_array, force_type, size_of_shape, sum_to
from kusari.utils.files import tempdir

__all__ = ["force_array", "force_type", "size_of_shape", "sum_to", "tempdir", "type_check"]
