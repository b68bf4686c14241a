"""Tells the program's own code from libraries', whose global variables are none of its state."""

from __future__ import annotations

import dis
import functools
import re
import site
import sys
import sysconfig
from types import CodeType

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


@functools.cache
def is_users(module: str | None) -> bool:
    """Whether the module of that name is neither installed, nor Python's, nor Kusari's."""
    module = module or "builtins"
    path = getattr(sys.modules.get(module), "__file__", None) or _LIBRARIES[0]
    library = path.startswith(_LIBRARIES) or re.match(r"kusari(\.|_|$)", module)
    return module == "__main__" or module not in sys.modules or not library


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it names, in its inner functions too."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]


@functools.lru_cache(4096)
def globals_in(code: CodeType) -> list[str]:
    """The globals among those."""
    own = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*own, *(name for each in inner for name in globals_in(each))]
