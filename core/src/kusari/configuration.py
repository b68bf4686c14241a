"""``global_config`` and ``config``, its thread-local overrides."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TextIO

import numpy

from kusari.dtypes import dtype_of
from kusari.flags import CORE_FLAGS, Flag, mixed16

_UNSET = object()


def _print_table(values: Mapping[str, Any], file: TextIO | None) -> None:
    width = max(map(len, values), default=0)
    for name in sorted(values):
        print(name.ljust(width), values[name], file=file or sys.stdout)


class GlobalConfig:
    """Settings shared by all threads. Any name can be set; declared flags check their values."""

    _flags: dict[str, Flag]
    _values: dict[str, Any]
    _views: weakref.WeakSet[LocalConfig]
    _more_flags: Callable[[], Iterable[Flag]]

    def __init__(self, flags: Iterable[Flag] = ()) -> None:
        declared = {flag.name: flag for flag in flags}
        vars(self).update(
            _flags=declared,
            _values={name: flag.initial_value() for name, flag in declared.items()},
            _views=weakref.WeakSet(),
            _more_flags=tuple,
        )

    def _flag(self, name: str) -> Flag | None:
        if name not in self._flags:
            self._load_flags()
        return self._flags.get(name)

    def _load_flags(self) -> None:
        for flag in self._more_flags():
            self._flags.setdefault(flag.name, flag)

    def _all_values(self) -> dict[str, Any]:
        self._load_flags()
        return {name: getattr(self, name) for name in {*self._flags, *self._values}}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = self._values.get(name, _UNSET)
        if value is _UNSET:
            flag = self._flag(name)
            if flag is None:
                raise AttributeError(f"config has no entry {name!r}")
            value = self._values.setdefault(name, flag.initial_value())
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if flag := self._flag(name):
            flag.check(value)
        self._values[name] = value
        self._changed()

    def __delattr__(self, name: str) -> None:
        if self._values.pop(name, _UNSET) is _UNSET:
            raise AttributeError(f"global_config has no entry {name!r}")
        self._changed()

    def _changed(self) -> None:
        for view in tuple(self._views):
            view._forget_modes()

    def show(self, file: TextIO | None = None) -> None:
        """Print every entry, sorted by name."""
        _print_table(self._all_values(), file)


class Mode:
    """What every operation asks about its thread, held in plain attributes.

    A look-up through ``config`` costs more than a small kernel. A mode is replaced, never updated,
    when the config changes.
    """

    __slots__ = ("autocast", "debug", "enable_backprop", "function_hooks", "kernels", "link_hooks")

    def __init__(self, config: LocalConfig, kernels: dict[Any, Any]) -> None:
        self.enable_backprop: bool = getattr(config, "enable_backprop", True)
        self.debug: bool = getattr(config, "debug", False)
        half = getattr(config, "autocast", None)
        self.autocast = None if half is None else dtype_of(half)
        self.function_hooks = config._thread.function_hooks
        self.link_hooks = config._thread.link_hooks
        #: The resolved kernel table of each device that the thread has used under these flags.
        self.kernels = kernels


class _ThreadSettings(threading.local):
    def __init__(self) -> None:
        self.overrides: dict[str, Any] = {}
        self.scopes: list[_ConfigScope] = []
        self.function_hooks: dict[str, Any] = {}
        self.link_hooks: dict[str, Any] = {}
        self.kernel_observers: tuple[Any, ...] = ()
        #: While ``compile`` records: what its kernels go through.
        self.recorder: Any = None


class _ThreadMode(threading.local):
    def __init__(self, config: LocalConfig) -> None:
        self.mode = Mode(config, {})


class LocalConfig:
    """Reads through to a :class:`GlobalConfig`; what is written is seen by one thread only."""

    _global: GlobalConfig
    _thread: _ThreadSettings
    _current: _ThreadMode

    def __init__(self, global_config: GlobalConfig) -> None:
        vars(self).update(_global=global_config, _thread=_ThreadSettings())
        self._forget_modes()
        global_config._views.add(self)

    def _forget_modes(self) -> None:
        vars(self)["_current"] = _ThreadMode(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = self._thread.overrides.get(name, _UNSET)
        return self._global.__getattr__(name) if value is _UNSET else value

    def __setattr__(self, name: str, value: Any) -> None:
        flag = self._global._flag(name)
        if flag is not None:
            flag.check(value)
        self._thread.overrides[name] = value
        self._changed(flag)

    def __delattr__(self, name: str) -> None:
        if self._thread.overrides.pop(name, _UNSET) is _UNSET:
            raise AttributeError(f"config has no thread-local entry {name!r}")
        self._changed(self._global._flag(name))

    def _changed(self, flag: Flag | None) -> None:
        current = self._current
        reselect = flag is not None and flag.selects_kernels
        current.mode = Mode(self, {} if reselect else current.mode.kernels)

    def _snapshot(self) -> dict[str, Any]:
        """The entries that have a value so far, as this thread sees them."""
        return self._global._values | self._thread.overrides

    def show(self, file: TextIO | None = None) -> None:
        """Print every entry as this thread sees it, sorted by name."""
        _print_table(self._global._all_values() | self._thread.overrides, file)


global_config = GlobalConfig(CORE_FLAGS)
config = LocalConfig(global_config)


def declare_flags_from(source: Callable[[], Iterable[Flag]]) -> None:
    """Have ``source`` consulted whenever a name is not among the flags known so far."""
    vars(global_config)["_more_flags"] = source


class unfailing_exit:
    """Decorator for an ``__exit__`` that takes effect wherever an interrupt strikes.

    An interrupt can cut ``__enter__`` or ``__exit__`` short, even before the first line. But the
    ``with`` statement always drops the method that it looked up. If the object's ``_is_open()`` is
    still true at that time, the method is called again.
    """

    #: The weak references that wait for that. Only this holds them: no callback follows an exit.
    _waiting: ClassVar[dict[object, weakref.ref[Any]]] = {}

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, scope: Any, owner: type | None = None) -> Callable[..., None]:
        method, waiting, key = self._method, self._waiting, object()
        if scope is None or scope._is_open():  # not the look-up that begins a block
            return method if scope is None else functools.partial(method, scope)

        def leave(*error: Any) -> None:
            method(scope, *error)
            waiting.pop(key, None)

        def dropped(_: Any) -> None:
            waiting.pop(key, None)
            if scope._is_open():
                method(scope, KeyboardInterrupt, None, None)

        bound = functools.partial(leave)  # unlike a function, it is in no traceback
        waiting[key] = weakref.ref(bound, dropped)
        return bound


class _ConfigScope(contextlib.ContextDecorator):
    def __init__(self, name: str, value: Any, config: LocalConfig) -> None:
        self._name, self._value, self._config = name, value, config
        self._scopes: list[_ConfigScope] = []

    def _recreate_cm(self) -> _ConfigScope:
        return _ConfigScope(self._name, self._value, self._config)

    def _is_open(self) -> bool:
        return self in self._scopes

    def __enter__(self) -> None:
        if self in self._scopes:
            raise RuntimeError(f"using_config: this block for {self._name!r} is open already")
        thread = self._config._thread
        self._overrides, self._scopes = thread.overrides, thread.scopes
        self._previous = self._overrides.get(self._name, _UNSET)
        self._scopes.append(self)
        try:
            setattr(self._config, self._name, self._value)
        except Exception:
            self._scopes.remove(self)
            raise

    @unfailing_exit
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self not in self._scopes:
            return
        inner = self._scopes[self._scopes.index(self) + 1 :]
        for scope in inner[::-1] if kind is KeyboardInterrupt else ():
            scope._leave([])  # a generator that holds it open may not end for a long time
        self._leave([] if kind is KeyboardInterrupt else inner)

    def _leave(self, inner: list[_ConfigScope]) -> None:
        name = self._name
        if heirs := [scope for scope in inner if scope._name == name]:  # blocks end out of turn
            heirs[0]._previous = self._previous
        else:
            if self._previous is _UNSET:
                self._overrides.pop(name, None)
            else:
                self._overrides[name] = self._previous
            self._config._changed(self._config._global._flags.get(name))
        self._scopes.remove(self)


def using_config(name: str, value: Any, config: LocalConfig = config) -> _ConfigScope:
    """Set one entry for this thread until the block ends, however it ends."""
    return _ConfigScope(name, value, config)


def no_backprop_mode() -> contextlib.AbstractContextManager[None]:
    """Run a block without recording a graph."""
    return using_config("enable_backprop", False)


def force_backprop_mode() -> contextlib.AbstractContextManager[None]:
    """Record a graph in a block, even inside :func:`no_backprop_mode`."""
    return using_config("enable_backprop", True)


def is_debug() -> bool:
    """Whether this thread checks every result for NaN and records where functions were called."""
    return config._current.mode.debug


def set_debug(debug: bool) -> None:
    """Turn debug mode on or off for this thread."""
    config.debug = debug


def DebugMode(debug: bool) -> contextlib.AbstractContextManager[None]:
    """The deprecated spelling of ``using_config('debug', debug)``."""
    warnings.warn("DebugMode is deprecated; use using_config", DeprecationWarning, stacklevel=2)
    return using_config("debug", debug)


def get_dtype(dtype: Any = None, map_mixed16: Any = None) -> numpy.dtype[Any]:
    """Resolve ``dtype``, or ``config.dtype`` for ``None``.

    ``mixed16`` resolves to ``map_mixed16``, and by default to float16.
    """
    if dtype is None:
        dtype = config.dtype
    if dtype is mixed16:
        dtype = mixed16.dtype if map_mixed16 is None else map_mixed16
    return dtype_of(dtype)
