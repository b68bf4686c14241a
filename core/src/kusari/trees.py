"""Nested tuples, lists, dictionaries and dataclasses, as a skeleton and a list of leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

#: ``None`` for a leaf; else a container's class, its keys if it has any, and its children.
Skeleton: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Skeleton, ...]] | None"


def _open(node: Any) -> tuple[tuple[Any, ...] | None, Iterable[Any]] | None:
    kind = type(node)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return None, node
    if kind is dict or kind is OrderedDict:
        return tuple(node), node.values()
    if "__dataclass_fields__" in kind.__dict__:
        names = tuple(field.name for field in dataclasses.fields(node))
        return names, [getattr(node, name) for name in names]
    return None


def children_of(container: Any) -> Iterable[Any]:
    """What a container holds directly; nothing for a leaf."""
    opened = _open(container)
    return () if opened is None else opened[1]


def _close(kind: Any, keys: tuple[Any, ...] | None, children: list[Any]) -> Any:
    if keys is None:
        return kind(children) if kind is tuple or kind is list else kind._make(children)
    if issubclass(kind, dict):
        return kind(zip(keys, children, strict=True))
    record = object.__new__(kind)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(record, name, child)
    return record


def flatten(tree: Any, leaves: list[Any]) -> Skeleton:
    """Append the leaves of ``tree`` to ``leaves``, and return its skeleton."""
    opened = _open(tree)
    if opened is None:
        leaves.append(tree)
        return None
    return type(tree), opened[0], tuple([flatten(child, leaves) for child in opened[1]])


def leaves_of(tree: Any) -> list[Any]:
    """The leaves, from left to right."""
    leaves: list[Any] = []
    flatten(tree, leaves)
    return leaves


def rebuild(skeleton: Skeleton, leaves: Iterator[Any]) -> Any:
    """The inverse of :func:`flatten`; it takes only so many ``leaves`` as it needs."""
    if skeleton is None:
        return next(leaves)
    kind, keys, children = skeleton
    return _close(kind, keys, [rebuild(child, leaves) for child in children])


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """``tree`` with ``change(leaf)`` for each leaf. Containers in which nothing changes stay."""
    opened = _open(tree)
    if opened is None:
        return change(tree)
    children, changed = [], False
    for child in opened[1]:
        children.append(new := mapped(change, child))
        changed = changed or new is not child
    return _close(type(tree), opened[0], children) if changed else tree
