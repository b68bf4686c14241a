"""Elementwise kernels over ``xp``. NumPy gives scalars for 0-d operands, hence ``asarray``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.extend import Array, KernelTable, Operand

_RENAMED = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "pow": "power",
    "neg": "negative",
}
_UNARY = (
    "neg abs sign floor isfinite exp expm1 log log1p log2 log10 sqrt "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arctanh"
)
_BINARY = (
    "add sub mul div pow maximum minimum floor_divide fmod arctan2 "
    "equal not_equal less less_equal greater greater_equal"
)


def register(table: KernelTable, xp: Any) -> None:
    """Add the kernels to ``table``."""
    asarray = xp.asarray

    def unary(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: asarray(function(x))

    def binary(function: Callable[[Operand, Operand], Array]) -> Callable[..., Array]:
        return lambda a, b: asarray(function(a, b))

    for names, adapt in ((_UNARY, unary), (_BINARY, binary)):
        for name in names.split():
            table[name] = adapt(getattr(xp, _RENAMED.get(name, name)))

    @table.kernel
    def where(condition: Array, a: Operand, b: Operand) -> Array:
        return asarray(xp.where(condition, a, b))

    @table.kernel
    def accumulate(target: Array, source: Array) -> None:
        target += source

    @table.kernel
    def tanh_grad(y: Array, gy: Array) -> Array:
        return asarray(gy * (1 - y * y))
