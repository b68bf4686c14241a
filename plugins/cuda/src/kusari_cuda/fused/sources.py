"""The text of each CUDA module."""

from __future__ import annotations

import functools
import re
from importlib import resources

#: How many parameters one launch of 'steps' and of 'long_steps' takes. Their arguments fit into the
#: 4 KiB that every driver allows, and into the 32 KiB of CUDA 12.1.
PARAMETERS = {"steps": 80, "long_steps": 640}
MODULES = ["attention", "columns", "copy", "lookup", "noise", "pointwise", "rows", "windows"]
MODULES += PARAMETERS


def options(text: str) -> tuple[str, ...]:
    """The compiler's. A generated kernel merges no product with a sum, as eager code cannot."""
    return "--std=c++17", f"--fmad={str('generated' not in kernel_names(text)).lower()}"


@functools.cache
def read(name: str) -> str:
    """A file of ``cu/``, with all that it includes."""
    text = (resources.files("kusari_cuda") / "cu" / name).read_text()
    return re.sub(r'#include "(.+)"', lambda include: read(include[1]), text)


def unit(text: str, dtype: str) -> str:
    """A whole translation unit for the dtype of that name; CuPy keys its disk cache on this."""
    return f"#define KUSARI_DTYPE {dtype}\n{read('common.cuh')}\n{text}"


def source(module: str, dtype: str) -> str:
    """The :func:`unit` of a module."""
    if module in PARAMETERS:
        return unit(f"#define KUSARI_PARAMETERS {PARAMETERS[module]}\n{read('steps.cu')}", dtype)
    return unit(read(f"{module}.cu"), dtype)


def kernel_names(text: str) -> list[str]:
    """The kernels that a unit defines."""
    names = re.findall(r"^KERNEL (?:__launch_bounds__\(\w+\) )?(\w+)", text, re.MULTILINE)
    if "KERNEL pointwise_##name" in text:
        names += [f"pointwise_{name}" for name in formula_names()]
    return names


def formula_names() -> list[str]:
    """The elementwise kernels that ``formulas.cuh`` has."""
    return re.findall(r"^POINTWISE\((\w+)", read("formulas.cuh"), re.MULTILINE)
