"""The only place in the core that names a backend: install hints and Chainer's shorthands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

#: For each spec prefix: the entry point that provides it, and the extra that installs that.
PLUGINS = {
    "@numpy": ("native", None),
    "@intel64": ("ideep", "ideep"),
    "@cupy": ("cuda", "cuda"),
    "native": ("chainerx", "chainerx"),
    "cuda": ("chainerx", "chainerx"),
}
HOST_PREFIX = "@numpy"
GPU_PREFIX = "@cupy"


def install_hint(prefix: str) -> str:
    """Say how to get the plugin behind one of the prefixes above."""
    plugin, extra = PLUGINS[prefix]
    target = "./core" if extra is None else f"./core[{extra}]"
    hint = (
        f'the {plugin} plugin is not installed; in a Kusari checkout, run: pip install "{target}"'
    )
    if prefix == "native":
        hint += f" ('native:N' is ChainerX on the CPU; the native plugin is {HOST_PREFIX!r})"
    return hint


class Shorthands:
    """Chainer's per-backend spellings of ``to_device``."""

    if TYPE_CHECKING:

        def to_device(self, device: Any) -> Self: ...

    def to_intel64(self) -> Self:
        """``to_device('@intel64')``"""
        return self.to_device("@intel64")
