"""Test classes that multiply: what ``parameterize`` and ``inject_backend_tests`` are built on."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

#: A suffix for a class's name, and the attributes that the new class gets.
Variant = tuple[str, Mapping[str, Any]]


class Family:
    """What the name of a multiplied test class refers to.

    It has no tests itself, but is the first base of every generated class. So a mark or a skip
    that a later decorator puts on it reaches them all.

    Attributes:
        classes: The generated classes, which are also attributes of the test's module.
    """

    classes: ClassVar[list[type]]

    def __init_subclass__(cls, generated: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in cls.__bases__:
            if Family in base.__bases__ and not generated:
                raise TypeError(
                    f"{base.__name__} was multiplied by a decorator and has no tests to inherit; "
                    "put them in an undecorated base class"
                )


def multiply(cls: type, variants: Callable[[type], Iterable[Variant]]) -> type[Family]:
    """Replace a test class, or each class of a family, with one subclass for each variant."""
    if not isinstance(cls, type):
        raise TypeError(f"expected a test class to decorate, got {cls!r}")
    module = {"__module__": cls.__module__}
    published = vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else {}
    lineages: list[tuple[type, ...]]
    if Family in cls.__bases__:
        family: Any = cls
        lineages = [(member,) for member in family.classes]
        for member in family.classes:
            published.pop(member.__name__, None)
    else:
        family = type(cls.__name__, (Family,), module | {"__doc__": cls.__doc__})
        lineages = [(family, cls)]
    family.classes = []
    for bases in lineages:
        for suffix, attributes in variants(bases[-1]):
            name = f"{bases[-1].__name__}_{suffix}"
            member = type(name, bases, {**attributes, **module}, generated=True)
            published[name] = member
            family.classes.append(member)
    return family


def as_suffix(text: str) -> str:
    """``text`` without what a shell or a pytest node id would take for syntax."""
    return re.sub(r"[^\w=,+-]+", "_", text).strip("_")
