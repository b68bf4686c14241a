"""Assertions on ChainerX and NumPy arrays alike, and the names of the dtypes to test."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy

from kusari_chainerx import ndarray
from kusari_chainerx.api.creation import to_numpy

float_dtypes = ("float16", "float32", "float64")
signed_integral_dtypes = ("int8", "int16", "int32", "int64")
unsigned_dtypes = ("uint8",)
integral_dtypes = signed_integral_dtypes + unsigned_dtypes
signed_dtypes = signed_integral_dtypes + float_dtypes
nonfloat_dtypes = ("bool_", *integral_dtypes)
numeric_dtypes = integral_dtypes + float_dtypes
all_dtypes = ("bool_", *numeric_dtypes)
dtypes = SimpleNamespace(**{key: value for key, value in dict(vars()).items() if "_dtypes" in key})


def _on_host(*values: Any) -> list[Any]:
    return [to_numpy(x, copy=False) if type(x) is ndarray else x for x in values]


def assert_array_equal(x: Any, y: Any, err_msg: str = "", verbose: bool = True) -> None:
    """``numpy.testing.assert_array_equal``"""
    x, y = _on_host(x, y)
    numpy.testing.assert_array_equal(x, y, err_msg, verbose)


def assert_allclose(x: Any, y: Any, rtol: float = 1e-7, atol: float = 0, **options: Any) -> None:
    """``numpy.testing.assert_allclose``"""
    x, y = _on_host(x, y)
    numpy.testing.assert_allclose(x, y, rtol, atol, **options)


def assert_array_equal_ex(
    x: Any, y: Any, dtype_check: bool = True, strides_check: bool = True, **options: Any
) -> None:
    """:func:`assert_array_equal`; the dtypes, and the strides unless empty, are equal too."""
    assert_array_equal(x, y, **options)
    if dtype_check and x.dtype != y.dtype:
        raise AssertionError(f"the dtypes differ: {x.dtype} and {y.dtype}")
    if strides_check and x.size and x.strides != y.strides:
        raise AssertionError(f"the strides differ: {x.strides} and {y.strides}")
