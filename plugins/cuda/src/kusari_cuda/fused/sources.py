"""The text of each CUDA module."""

from __future__ import annotations

import re
from importlib import resources

MODULES = (
    "attention",
    "columns",
    "copy",
    "lookup",
    "noise",
    "pointwise",
    "rows",
    "steps",
    "windows",
)
OPTIONS = ("--std=c++17",)


def _read(name: str) -> str:
    text = (resources.files("kusari_cuda") / "cu" / name).read_text()
    return re.sub(r'#include "(.+)"', lambda include: _read(include[1]), text)


def source(module: str, bits: int) -> str:
    """A whole translation unit for floats of so many bits; CuPy keys its disk cache on this."""
    return f"#define KUSARI_BITS {bits}\n{_read('common.cuh')}\n{_read(f'{module}.cu')}"


def kernel_names(module: str) -> list[str]:
    """The kernels that a module defines."""
    found = re.findall(r"^KERNEL (\w+)|^POINTWISE\((\w+)", _read(f"{module}.cu"), re.MULTILINE)
    return [name or f"pointwise_{pointwise}" for name, pointwise in found]
