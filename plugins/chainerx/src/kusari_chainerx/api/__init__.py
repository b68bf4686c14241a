"""The array module of ChainerX devices: ``device.xp``, and what ``import chainerx`` gives.

Any function of NumPy that is not defined here also works on its arrays, without a gradient.
"""

import builtins as _builtins
import typing as _typing

import numpy as _numpy

from kusari_chainerx import ndarray as ndarray
from kusari_chainerx.api import borrowing as _borrowing
from kusari_chainerx.api import linalg as linalg
from kusari_chainerx.api import members as _members
from kusari_chainerx.api import random as random
from kusari_chainerx.api import testing as testing
from kusari_chainerx.api.arithmetic import *
from kusari_chainerx.api.backprop import *
from kusari_chainerx.api.contexts import *
from kusari_chainerx.api.creation import *
from kusari_chainerx.api.elementwise import *
from kusari_chainerx.api.errors import *
from kusari_chainerx.api.indexing import *
from kusari_chainerx.api.joining import *
from kusari_chainerx.api.logic import *
from kusari_chainerx.api.networks import *
from kusari_chainerx.api.products import *
from kusari_chainerx.api.recurrent import *
from kusari_chainerx.api.reductions import *
from kusari_chainerx.api.shapes import *
from kusari_chainerx.api.triangles import *
from kusari_chainerx.api.writing import *
from kusari_chainerx.arrays import from_dlpack as from_dlpack

#: What NumPy 1 had and NumPy 2 has dropped or changed. All other dtypes and constants are NumPy's.
_FORMER = {
    "bool": _builtins.bool,
    "int": _builtins.int,
    "float": _builtins.float,
    **dict.fromkeys(("Inf", "Infinity", "PINF", "infty"), _numpy.inf),
    **dict.fromkeys(("NaN", "NAN"), _numpy.nan),
    "NINF": -_numpy.inf,
    "NZERO": -0.0,
    "PZERO": 0.0,
}
newaxis = None


def is_available() -> _builtins.bool:
    """True, since the plugin is installed."""
    return True


def __getattr__(name: str) -> _typing.Any:
    value = _FORMER[name] if name in _FORMER else _borrowing.from_numpy(__name__, name)
    return globals().setdefault(name, value)


_members.install()
