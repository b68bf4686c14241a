"""Methods that subclasses must not override."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable
from typing import Any

_ACTION = "_action_on_override"


def final(method: Any = None, /, *, action: type[Exception] = TypeError) -> Any:
    """Mark a method of a class that descends from ``enable_final()``, as ``@final``.

    A subclass that overrides it gets ``action``: an exception is raised, a warning is issued.
    """

    def mark(method: Callable[..., Any]) -> Callable[..., Any]:
        setattr(method, _ACTION, action)
        return method

    return mark if method is None else mark(method)


class _Guarded:
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in vars(cls):
            for base in cls.__mro__[1:]:
                method = vars(base).get(name)
                if action := getattr(method, _ACTION, None):
                    problem = action(f"{cls.__name__} overrides the final {base.__name__}.{name}")
                    if not isinstance(problem, Warning):
                        raise problem
                    warnings.warn(problem, stacklevel=2)


def enable_final(base: Any = (), meta_base: Any = ()) -> type:
    """A base class whose descendants may use ``final``.

    Args:
        base: A class, or a tuple of them, for it to derive from.
        meta_base: A class, or a tuple of them, for its metaclass to derive from.
    """
    bases, metas = (each if isinstance(each, tuple) else (each,) for each in (base, meta_base))
    options = (
        {"metaclass": metas[0] if len(metas) == 1 else type("Meta", metas, {})} if metas else {}
    )
    return types.new_class("FinalEnabled", (_Guarded, *bases), options)
