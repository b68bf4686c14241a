"""What a job may use, and where its files live."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import numbers
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self

_TAGS = ("gpu", "cpu")
#: Gets a key's full name and a value, and returns what to store.
_Check = Callable[[str, Any], Any]


def _count(least: int, optional: bool = False) -> _Check:
    def check(key: str, value: Any) -> int | None:
        if value is None and optional:
            return None
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{key}: expected an integer, got {value!r}")
        if int(value) < least:
            raise ValueError(f"{key}: expected {least} or more, got {value}")
        return int(value)

    return check


def _switch(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{key}: expected true or false, got {value!r}")
    return value


def _tag(key: str, value: Any) -> Any:
    if value is not None and value not in _TAGS:
        raise ValueError(f"{key}: expected {' or '.join(map(repr, _TAGS))}, got {value!r}")
    return value


def _address(key: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{key}: expected a folder or a URL, got {type(value).__name__}")
    text = "" if value is None else os.fsdecode(value)
    if text != text.strip() or not text.isprintable():
        raise ValueError(f"{key}: {text!r} has a control character, or a space at one end")
    return text or None


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{key}: expected a table, got {type(value).__name__}")
    return dict(value)


class _Checked(type):
    def __call__(cls, *args: Any, **values: Any) -> Any:
        for name in values:
            cls._require_known(name)  # type: ignore[attr-defined]
        return super().__call__(*args, **values)


class UnknownKey(AttributeError, TypeError, ValueError):
    """A config has no such key, be it given as an attribute, as an argument or in a file."""


class FrozenConfig(RuntimeError):
    """A config was changed after its session had started."""


class _Section(metaclass=_Checked):
    """A dataclass that checks each value as it is assigned, until it is frozen."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _prefix: ClassVar[str] = ""
    _frozen: bool = False

    @classmethod
    def _require_known(cls, name: str) -> None:
        known = [each.name for each in dataclasses.fields(cls) if each.init]
        if name not in known:
            everywhere = {
                each.name: section._prefix + each.name
                for section in _Section.__subclasses__()
                for each in dataclasses.fields(section)
                if each.init
            }
            close = difflib.get_close_matches(name.lower(), everywhere, 1)
            hint = f" (did you mean {everywhere[close[0]]}?)" if close else ""
            raise UnknownKey(
                f"SessionConfig has no key {cls._prefix + name!r} to set{hint}; "
                f"expected one of {', '.join(known)}"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_known(name)
        key = self._prefix + name
        if self._frozen:
            raise FrozenConfig(
                f"cannot change {key}: the config is frozen, as its session has started; "
                "give a new session a config.copy()"
            )
        vars(self)[name] = self.__dataclass_fields__[name].metadata["check"](key, value)

    def __delattr__(self, name: str) -> None:
        raise TypeError(f"cannot delete {self._prefix + name}; assign to it")

    def __getstate__(self) -> dict[str, Any]:
        """A copy is open to changes."""
        return {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in vars(self).items()
            if name not in ("_frozen", "session_id")
        }

    def _freeze(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, _Section):
                value._freeze()
            elif isinstance(value, dict):
                vars(self)[name] = MappingProxyType(value)
        vars(self)["_frozen"] = True

    @classmethod
    def _of(cls, key: str, value: Any) -> Self:
        return copy.copy(value) if isinstance(value, cls) else cls(**_table(key, value))


@dataclass(kw_only=True)
class Resource(_Section):
    """The hardware of a job.

    Attributes:
        machine_num: How many machines; 0 means every machine that the launcher gave.
        gpu_device_num: The GPUs of each machine. By default, one for each process if a plugin
            offers a usable GPU, and else none.
        cpu_device_num: The CPU devices of each machine, at most one for each core. By default, one
            for each process.
        thread_num: The threads of each process; 0 means its share of the cores.
    """

    _prefix = "resource."

    machine_num: int = field(default=0, metadata={"check": _count(0)})
    gpu_device_num: int | None = field(default=None, metadata={"check": _count(0, True)})
    cpu_device_num: int | None = field(default=None, metadata={"check": _count(0, True)})
    thread_num: int = field(default=0, metadata={"check": _count(0)})


@dataclass(kw_only=True)
class IOConf(_Section):
    """Where the files of a job live.

    Attributes:
        data_fs: The folder or fsspec URL that datasets' paths start from, and which holds the
            download cache. By default paths are local, and mean what they always do.
        snapshot_fs: The same for snapshots, and for :meth:`Session.save`.
        data_fs_options: Arguments for fsspec's class, such as S3's ``endpoint_url``.
        snapshot_fs_options: Likewise.
        enable_legacy_model_io: Whether :meth:`Session.save` writes ``.npz`` and not safetensors.
    """

    _prefix = "io_conf."

    data_fs: str | os.PathLike[str] | None = field(default=None, metadata={"check": _address})
    snapshot_fs: str | os.PathLike[str] | None = field(default=None, metadata={"check": _address})
    # Options can hold credentials, so they are not printed.
    data_fs_options: dict[str, Any] = field(
        default_factory=dict, repr=False, metadata={"check": _table}
    )
    snapshot_fs_options: dict[str, Any] = field(
        default_factory=dict, repr=False, metadata={"check": _table}
    )
    enable_legacy_model_io: bool = field(default=False, metadata={"check": _switch})


@dataclass(kw_only=True)
class SessionConfig(_Section):
    """The settings of a :class:`Session`. Each value is checked as it is given.

    Attributes:
        resource: A :class:`Resource`; a dictionary of its keys is turned into one.
        io_conf: An :class:`IOConf`, likewise.
        device_tag: ``'gpu'`` or ``'cpu'``: the kind of device that ``device_num`` counts. ``'cpu'``
            also sets ``resource.gpu_device_num`` to 0.
        device_num: Sets the count in ``resource`` of that kind, or else of the default kind.
        enable_legacy_model_io: Short for ``io_conf.enable_legacy_model_io``.
        session_id: In the config of a session that has started, that session's.
    """

    resource: Resource = field(default_factory=Resource, metadata={"check": Resource._of})
    io_conf: IOConf = field(default_factory=IOConf, metadata={"check": IOConf._of})
    device_tag: Literal["gpu", "cpu"] | None = field(default=None, metadata={"check": _tag})
    device_num: int | None = field(default=None, metadata={"check": _count(1, True)})
    enable_legacy_model_io: bool = field(default=False, repr=False, metadata={"check": _switch})
    session_id: int | None = field(default=None, init=False, compare=False)

    def __setattr__(self, name: str, value: Any) -> None:
        building = "enable_legacy_model_io" not in vars(self)
        super().__setattr__(name, value)
        if name == "enable_legacy_model_io" and (value or not building):
            self.io_conf.enable_legacy_model_io = value
        if name in ("device_tag", "device_num") and self.device_tag is not None:
            self._expand_shorthand(building)

    def _expand_shorthand(self, building: bool) -> None:
        resource, key = self.resource, f"{self.device_tag}_device_num"
        stated = getattr(resource, key)
        if building and None not in (stated, self.device_num) and stated != self.device_num:
            raise ValueError(f"device_num is {self.device_num}, but resource.{key} is {stated}")
        if self.device_num is not None or stated == 0:
            setattr(resource, key, self.device_num)
        if self.device_tag == "cpu":
            resource.gpu_device_num = 0

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        """Read a UTF-8 file that has these keys, with ``[resource]`` and ``[io_conf]`` tables."""
        try:
            return cls(**tomllib.loads(Path(path).read_text("utf-8-sig")))
        except (TypeError, ValueError) as error:
            cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise ValueError(f"cannot read the session config {str(path)!r}: {cause}") from error

    def copy(self) -> Self:
        """An equal config that can be changed, even if this one is frozen."""
        twin = copy.copy(self)
        vars(twin).update(resource=copy.copy(self.resource), io_conf=copy.copy(self.io_conf))
        return twin
