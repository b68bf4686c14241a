"""What ``Variable``'s methods call in the layers above it, which fill this in on import."""

import importlib
from types import ModuleType
from typing import Any


def load_functions() -> None:
    """Import the functions, which bind the operators and the differentiable kernels."""
    importlib.import_module("kusari.functions")


def _missing(name: str) -> Any:
    if not name.startswith("__"):
        load_functions()
        if name in vars(late):
            return vars(late)[name]
    raise AttributeError(name)


#: Operators and methods by name, such as ``add`` and ``reshape``, and the engine's ``backward``.
#: It is a module because a module's ``__getattr__`` costs nothing for the names that are there.
late: Any = ModuleType("late")
late.__getattr__ = _missing
