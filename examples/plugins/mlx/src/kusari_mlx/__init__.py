"""A backend on MLX. The kernels that it lacks are composed from these, or run on the host."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import mlx.core as mx
import numpy

from kusari.extend import Backend, Device, KernelTable, decline, hookimpl

KUSARI_API = 1


class MlxArray:
    """An MLX array with what the core reads of one: a NumPy dtype, shape, ndim and size."""

    def __init__(self, value: Any) -> None:
        self.value, self.shape, self.ndim, self.size = value, value.shape, value.ndim, value.size
        self.dtype = numpy.dtype(str(value.dtype).removeprefix("mlx.core."))


def adapt(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any) -> Any:
        if any(type(a) is MlxArray and (a.dtype != "float32" or not a.size) for a in args):
            return decline("only float32 arrays that are not empty")
        return MlxArray(function(*(a.value if type(a) is MlxArray else a for a in args)))

    return kernel


table = KernelTable("mlx")
for name in ("add", "maximum", "exp", "log", "sqrt", "greater", "matmul", "reshape", "transpose"):
    table[name] = adapt(getattr(mx, name))
for name, mlx_name in {"sub": "subtract", "mul": "multiply", "div": "divide"}.items():
    table[name] = adapt(getattr(mx, mlx_name))
table["sum"] = adapt(lambda x, axes: x.sum(axes, keepdims=True))


@table.kernel
def assign(target: MlxArray, source: MlxArray) -> None:  # the host cannot write in place for us
    mx.eval(source.value)  # MLX is lazy, and a parameter must not drag its history along
    target.value = source.value


class MlxDevice(Device):
    name = "@mlx"
    array_type = MlxArray

    def from_host(self, array: Any) -> MlxArray:
        dtype = mx.float64 if array.dtype == "float64" else None  # or MLX would narrow it
        return MlxArray(mx.array(array.copy(), dtype))

    def to_host(self, array: MlxArray) -> Any:
        return numpy.array(array.value)

    def kernel_table(self) -> KernelTable:
        return table


@hookimpl
def kusari_backends() -> list[Backend]:
    return [Backend("@mlx", [MlxDevice()])]


@hookimpl
def kusari_diagnostics() -> dict[str, str]:
    return {"MLX": version("mlx")}
