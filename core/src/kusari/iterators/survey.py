"""What a dataset holds that workers cannot simply share or copy."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import logging
import operator
import random
import sys
import threading
import types
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy

from kusari.datasets.splits import SubDataset
from kusari.utils.users_code import globals_in, is_users, names_in

_VALUES = (str, bytes, int, float, type(None), numpy.generic)
_CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
#: These lead to the whole program.
_BORDERS = (types.ModuleType, types.FrameType, types.GeneratorType, logging.Logger)
_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.BitGenerator)
#: Limits that keep a survey quick: data in one container, parts in one, objects and bytes in all.
_MOST_ITEMS, _MOST_PARTS, _MOST_OBJECTS, _MOST_BYTES = 1000, 10_000, 10_000, 1 << 24
_MOST_WATCHED = 64


def _used_by(function: types.FunctionType) -> list[Any]:
    found = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if is_users(function.__globals__.get("__name__", "")):
        names, scopes = names_in(function.__code__), [function.__globals__]
        for scope in scopes:
            used = globals_in(function.__code__) if scope is function.__globals__ else names
            for value in (scope[name] for name in used if name in scope):
                found.append(value)
                own = type(value) is types.ModuleType and is_users(value.__name__)
                if own and not any(vars(value) is each for each in scopes):
                    scopes.append(vars(value))
    return found


@functools.lru_cache
def _is_part(kind: Any) -> bool:
    """Whether it is of a dataset or a transform, as opposed to data."""
    if str(kind.__module__).startswith("kusari.training"):  # whose counters move at each step
        return False
    plain = issubclass(kind, (*_VALUES, *_CONTAINERS, numpy.ndarray))
    return not plain and any({"__getitem__", "__call__"} & vars(c).keys() for c in kind.__mro__)


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class Survey:
    """Follows a dataset's attributes and closures, and the globals that its own code names.

    Attributes:
        generators: The random generators, in an order that follows from the dataset's structure.
        files: The open files that can be read.
        has_unguarded_file: Whether one of those has no lock beside it.
    """

    def __init__(self, dataset: Any) -> None:
        self.generators: list[Any] = []
        self.files: list[Any] = []
        self.has_unguarded_file = False
        self._objects, self._whole = [dataset], True
        self._checksums: list[int] = []
        self._watched: list[dict[str, Any]] = []
        self._attributes: set[int] = set()  # the dictionaries that are objects' own
        self._bytes = 0
        seen = set()
        for each in self._objects:  # which grows
            if not issubclass(type(each), _VALUES) and id(each) not in seen:
                seen.add(id(each))
                held = list(self._held_by(each))
                self._objects += held
                if any(map(self._is_file, held)) and not any(type(x) in _LOCKS for x in held):
                    self.has_unguarded_file = True
        self._settings = self._read_settings()

    @staticmethod
    def _is_file(obj: Any) -> bool:
        if issubclass(type(obj), io.IOBase) and obj not in (sys.stdin, sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):  # it is closed
                return obj.readable()
        return False

    def _held_by(self, obj: Any) -> Iterable[Any]:
        kind: Any = type(obj)  # a proxy could answer isinstance with its own code
        if issubclass(kind, _GENERATORS):
            bits = getattr(obj, "_bit_generator", None)
            if bits is not None and not isinstance(bits, numpy.random.MT19937):
                return [bits]  # such a RandomState cannot be seeded itself
            if not isinstance(obj, random.SystemRandom):
                self.generators.append(obj)
            return ()
        if issubclass(kind, io.IOBase):
            self.files += [obj] * self._is_file(obj)
            return ()
        if issubclass(kind, numpy.ndarray):
            return self._in_array(numpy.asarray(obj))
        if kind is types.FunctionType:
            return _used_by(obj)
        if issubclass(kind, type):
            return [*vars(obj).values(), *obj.__bases__] if is_users(str(obj.__module__)) else ()
        if issubclass(kind, _BORDERS) or (kind is dict and "__builtins__" in obj):
            return ()
        with contextlib.suppress(AttributeError):  # asking also has Python make the dictionary
            attributes = object.__getattribute__(obj, "__dict__")
            self._attributes.add(id(attributes))
            if len(self._watched) < _MOST_WATCHED and _is_part(kind):
                self._watched.append(attributes)
        most = _MOST_ITEMS if len(self._objects) < _MOST_OBJECTS else 16
        if kind in _CONTAINERS and len(obj) > most and id(obj) not in self._attributes:
            first: Any = type(next(iter(obj.values() if kind is dict else obj)))
            parts = _is_part(first) or issubclass(first, (io.IOBase, numpy.random.Generator))
            if not parts or len(obj) > _MOST_PARTS:
                self._whole = False
                return ()
        if kind in _CONTAINERS:
            return [*obj.values(), *obj] if kind is dict else obj
        held = gc.get_referents(obj)
        self._whole &= len(held) <= most
        return held[:most]

    def _in_array(self, array: Any) -> Iterable[Any]:
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES or (array.dtype.hasobject and array.size > _MOST_ITEMS):
            self._whole = False
            return ()
        self._checksums.append(zlib.crc32(array.tobytes()))
        return array.flat if array.dtype == object else ()

    def drawn_splits(self) -> list[Any]:
        """The orders of the random splits that no seed has decided."""
        parts = (each for each in self._objects if issubclass(type(each), SubDataset))
        return list({id(each._order): each._order for each in parts if each._drawn}.values())

    def _read_settings(self) -> list[Any]:
        simple = (*_VALUES, tuple)
        values = (x for each in self._watched for x in list(each.values()))  # threads may add some
        return [x for x in values if issubclass(type(x), simple)]

    def settings_changed(self) -> bool:
        """Quickly, whether a dataset or transform has been given another number, text or tuple."""
        now = self._read_settings()
        return len(now) != len(self._settings) or not all(
            new is old or (type(new) is type(old) and type(new) in _VALUES and new == old)
            for new, old in zip(now, self._settings, strict=True)
        )

    def still_holds(self) -> bool:
        """Whether nothing has changed. Of a dataset that is too large to compare, it says no."""
        if not self._whole:
            return False
        now = Survey(self._objects[0])
        return _same(now._objects, self._objects) and now._checksums == self._checksums
