"""A link's values as a dictionary, and the way back from one under other keys."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from kusari.autograd.variable import as_array
from kusari.protocols.initializer import fill
from kusari.protocols.unfilled import is_unfilled
from kusari.runtime.configuration import get_dtype
from kusari.runtime.dtypes import fits_kind, holds, is_float
from kusari.runtime.registry import is_array, to_host

if TYPE_CHECKING:
    from kusari.protocols.link import Link

Target = str | tuple[str, Callable[[Any], Any]] | None
Keys = Mapping[str, Target] | Callable[[str], Target] | None
Place = tuple["Link", str]
_KEYS_SHOWN = 10


class LoadReport(NamedTuple):
    """The link's keys that got no value, and the given keys that had no place."""

    missing: list[str]
    unexpected: list[str]


def places(root: Link) -> dict[str, Place]:
    """For each key, the link and the name of the attribute."""
    return {
        f"{path}/{name}".lstrip("/"): (link, name)
        for path, link in root.namedlinks()
        for name in (*sorted(link._params), *sorted(link._persistent))
    }


def held(link: Link, name: str) -> Any:
    """The value in such a place."""
    value = vars(link)[name]
    return value.array if name in link._params else value


def _identity(link: Link, name: str) -> Any:
    """Equal for places that hold one array."""
    if is_array(value := held(link, name)) and value.ndim:
        return id(value)
    return id(vars(link)[name]) if name in link._params else (id(link), name)


def _listed(kind: str, keys: list[str]) -> str:
    more = f" and {len(keys) - _KEYS_SHOWN} more" * (len(keys) > _KEYS_SHOWN)
    return f"{kind}: {', '.join(keys[:_KEYS_SHOWN])}{more}. " * bool(keys)


def _fitted(key: str, new: Any, link: Link, name: str) -> Any:
    """A host value in the shape and the dtype of a place."""
    old = held(link, name)
    if new is None:
        if old is not None:
            raise ValueError(f"load_state_dict: expected values for {key!r}, got None")
        return None
    new = numpy.asarray(to_host(new) if is_array(new) else new)
    if old is None:
        initializer = getattr(vars(link)[name], "initializer", None)
        dtype = get_dtype(getattr(initializer, "dtype", None)) if initializer else new.dtype
    elif new.shape != (shape := getattr(old, "shape", ())):
        raise ValueError(
            f"load_state_dict: expected the shape {shape} for {key!r}, got {new.shape}"
        )
    else:
        dtype = old.dtype if is_array(old) else numpy.asarray(old).dtype
    if not fits_kind(new.dtype, dtype) or not holds(dtype, new):
        raise TypeError(f"load_state_dict: {key!r} has {new.dtype} values that {dtype} cannot hold")
    return new.astype(dtype, order="C", copy=False)


def _store(new: Any, link: Link, name: str) -> None:
    old = held(link, name)
    if is_array(old) and not isinstance(old, numpy.generic) and not is_unfilled(old):
        fill(old, new)
    elif name in link._params:
        param = vars(link)[name]
        param.array = param.device.send(new)
        param.cleargrad()
    else:
        vars(link)[name] = link.device.send(new) if old is None else type(old)(new.item())


def _sequentials(root: Link) -> dict[str, Any]:
    """By the beginning of their keys."""
    links = root.namedlinks()
    return {f"{path}/".lstrip("/"): link for path, link in links if hasattr(link, "_numbering")}


def collect(root: Link) -> dict[str, Any]:
    """``Link.state_dict``, which beside its items knows how each Sequential numbers its links."""
    state: Any = OrderedDict((key, held(*place)) for key, place in places(root).items())
    state._numberings = {start: link._numbering() for start, link in _sequentials(root).items()}
    return state


def _check_numbering(
    start: str, link: Any, state: Any, stated: str | None, pairs: list[tuple[str, str]]
) -> None:
    """Raise if a Sequential's layers would get each other's values."""
    ours, origins, theirs = set(), set(), dict[str, str]()
    for key, own in pairs:
        if own.startswith(start) and isinstance(key, str):
            child = (rest := own.removeprefix(start)).partition("/")[0]
            if key.replace(".", "/").endswith(rest):
                ours.add(child)
                origins.add(key[: -len(rest)])
            else:
                theirs.setdefault(child, key)
    link._refuse_counted_keys(theirs)
    if stated is not None:
        link._require_numbering(str(state[stated]).split(), ours)
    for origin in origins:
        link._require_numbering(getattr(state, "_numberings", {}).get(origin, []), ours)


def load(root: Link, state: Mapping[str, Any], keys: Keys, strict: bool) -> LoadReport:
    """Do what ``Link.load_state_dict`` says."""
    known, unexpected, sequentials, stated = places(root), [], _sequentials(root), {}
    numberings = {f"{start}numbering": start for start in sequentials}  # which a file may have
    sources = defaultdict[Any, list[tuple[str, str, Callable[[Any], Any]]]](list)
    for key in state:
        target = keys(key) if callable(keys) else (keys or {}).get(key, key)
        own, convert = target if isinstance(target, tuple) else (target, as_array)
        if own in known:
            sources[_identity(*known[own])].append((key, own, convert))
        elif own is not None and own in numberings:
            stated[numberings[own]] = key
        elif own is not None:
            unexpected.append(key)
    missing = [key for key, place in known.items() if _identity(*place) not in sources]
    if (strict and (missing or unexpected)) or (known and not sources):
        raise KeyError(
            f"load_state_dict: {_listed('missing', missing)}{_listed('unexpected', unexpected)}"
            "Nothing was loaded."
        )

    pairs = [each[:2] for tied in sources.values() for each in tied]
    for start, link in sequentials.items():
        _check_numbering(start, link, state, stated.get(start), pairs)

    def read(key: str, own: str, convert: Callable[[Any], Any]) -> Any:
        return _fitted(key, convert(as_array(state[key])), *known[own])

    staged = []
    # The largest come first, while there is room for their conversion.
    for first, *others in sorted(
        sources.values(), key=lambda each: -getattr(held(*known[each[0][1]]), "size", 0)
    ):
        new = read(*first)
        for other in others:
            if not numpy.array_equal(new, read(*other), equal_nan=is_float(new.dtype)):
                raise ValueError(
                    f"load_state_dict: {first[0]!r} and {other[0]!r} differ, but are one array here"
                )
        if new is not None:
            # An array that nothing else holds, as one from a file, is taken without a copy.
            unshared = object()  # whose count depends on the version of Python
            is_alone = sys.getrefcount(new) <= sys.getrefcount(unshared)
            is_own = new.base is None and new.flags.writeable and is_alone
            staged.append((new if is_own else new.copy(), known[first[1]]))
    ties = defaultdict[Any, list[Place]](list)
    for place in known.values():
        ties[_identity(*place)].append(place)
    for new, place, tied in [(new, place, ties[_identity(*place)]) for new, place in staged]:
        was_unfilled = is_unfilled(held(*place))
        _store(new, *place)
        for link, name in tied if was_unfilled else ():
            vars(link)[name].array = held(*place)
    return LoadReport(missing, unexpected)
