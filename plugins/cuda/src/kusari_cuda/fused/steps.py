"""Optimizer steps, each in one launch for up to 80 parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from kusari.extend import Array, KernelTable, decline
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import THREADS, Launcher

_MAX_PARAMETERS, _CHUNK = 80, 4096  # as in steps.cu


@layout.cached
def _header(sizes: tuple[int, ...]) -> tuple[int, list[int]]:
    """The number of blocks, and the fields of ``Parameters`` that come before the addresses."""
    *starts, blocks = accumulate((-(-size // _CHUNK) for size in sizes), initial=0)
    unused = [0] * (_MAX_PARAMETERS - len(sizes))
    return blocks, [len(sizes), *starts, *unused, *sizes, *unused]


def register(table: KernelTable, gpu: Launcher) -> None:
    """Add the kernels to ``table``."""
    address = gpu.address

    def launch(name: str, lists: list[Sequence[Array]], numbers: list[float]) -> None:
        blocks, fields = _header(tuple([param.size for param in lists[0]]))
        fields, unused = list(fields), [0] * (_MAX_PARAMETERS - len(lists[0]))
        for arrays in lists:
            fields += map(address, arrays)
            fields += unused
        fields += [0] * (_MAX_PARAMETERS * (4 - len(lists)))
        if blocks:
            function = gpu.function(name, lists[0][0].itemsize)
            function((blocks,), (THREADS,), (layout.struct(fields), *numbers))

    def step(name: str, states: int) -> Callable[..., Any]:
        def kernel(params: Sequence[Array], grads: Sequence[Array], *rest: Any) -> Any:
            written = [params, *rest[:states]]
            if len({param.dtype for param in params}) > 1:
                return decline("parameters of several dtypes")
            if not all(array.flags.c_contiguous for arrays in written for array in arrays):
                return decline("a parameter or its state is not contiguous")
            grads = [grad if grad.flags.c_contiguous else gpu.packed(grad) for grad in grads]
            lists, numbers = [params, grads, *written[1:]], list(map(float, rest[states:]))
            for start in range(0, len(params), _MAX_PARAMETERS):
                launch(name, [arrays[start : start + _MAX_PARAMETERS] for arrays in lists], numbers)
            return None

        return kernel

    for states, name in enumerate(("add_scaled", "momentum_step", "adam_step")):
        table[name] = step(f"steps.{name}", states)
