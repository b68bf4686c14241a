"""Makes the modules that ``_paths`` lists, as they are asked for.

They are module objects of their own, not aliases of Kusari's: importing a file binds it in its
package, which through an alias would replace the function ``relu`` with a module.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from chainer._paths import FILES, HIDDEN, SOURCES

_REAL = {"backends", "backends.cuda", "backends.intel64", "cuda", "memory_layouts"}


def _all_sources() -> dict[str, tuple[str, ...]]:
    sources: dict[str, tuple[str, ...]] = dict(SOURCES)
    for package, files in FILES.items():
        top = package.partition(".")[0]
        home = sources.setdefault(top, (f"kusari.{top}",))
        sources.setdefault(package, ())
        for file in files.split():
            same_path = (f"kusari.{top}.{file}",) if package == top else ()
            sources.setdefault(f"{package}.{file}", same_path + home)
    return sources


_SOURCES = _all_sources()
_PACKAGES = {path.rpartition(".")[0] for path in _SOURCES}


def _path(module_name: str, *names: str) -> str:
    """``'a.b'`` for ``chainer.a.b``."""
    return ".".join([*module_name.split(".")[1:], *names])


def _suppliers(path: str) -> Iterator[ModuleType]:
    for name in _SOURCES.get(path, ()):
        try:
            yield importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise


def _exists(path: str) -> bool:
    return path in _SOURCES and (not _SOURCES[path] or any(_suppliers(path)))


class Facade(ModuleType):
    """A module that looks each name up on first use, and keeps it."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return self._public_names()
        if not name.startswith("__"):
            child = _path(self.__name__, name)
            if child in _REAL or (child not in HIDDEN and _exists(child)):
                return importlib.import_module(f"chainer.{child}")
            for supplier in _suppliers(_path(self.__name__)):
                if hasattr(supplier, name):
                    return vars(self).setdefault(name, getattr(supplier, name))
        raise AttributeError(f"module {self.__name__!r} (Kusari) has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, Facade) and _path(self.__name__, name) in HIDDEN):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *self._public_names()})

    def _public_names(self) -> list[str]:
        names = {
            name
            for supplier in _suppliers(_path(self.__name__))
            for name in getattr(supplier, "__all__", dir(supplier))
        }
        return sorted(name for name in names if not name.startswith("_"))


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and loads the listed modules."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith("chainer.") or not _exists(_path(name)):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=_path(name) in _PACKAGES)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return Facade(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    """Make the listed modules importable, and attributes of ``chainer``."""
    sys.meta_path.append(Importer())
    for name in ("chainer", "chainer.backends"):
        importlib.import_module(name).__class__ = Facade
