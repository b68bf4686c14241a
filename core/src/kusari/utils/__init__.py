"""Helpers for people who write their own functions."""

import importlib
from typing import Any

from kusari.utils import argument, cache, conv, conv_nd, type_check
from kusari.utils.arrays import force_array, force_type, size_of_shape, sum_to
from kusari.utils.conv import get_conv_outsize, get_deconv_outsize
from kusari.utils.files import tempdir
from kusari.utils.meta import enable_final, final
from kusari.utils.notices import experimental, nondeterministic
from kusari.utils.walker_alias import WalkerAlias

__all__ = [
    "CooMatrix",
    "WalkerAlias",
    "argument",
    "cache",
    "conv",
    "conv_nd",
    "enable_final",
    "experimental",
    "final",
    "force_array",
    "force_type",
    "get_conv_outsize",
    "get_deconv_outsize",
    "get_order",
    "nondeterministic",
    "size_of_shape",
    "sum_to",
    "tempdir",
    "to_coo",
    "type_check",
]


#: Names that need Variables. Autograd imports this package, so they load on first use.
_HIGHER = dict.fromkeys(("CooMatrix", "get_order", "to_coo"), "kusari.functions.coo")


def __getattr__(name: str) -> Any:
    if name not in _HIGHER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HIGHER[name]), name)
