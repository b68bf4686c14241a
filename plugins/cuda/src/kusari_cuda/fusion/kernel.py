"""Makes one call of several, and launches its generated kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.extend import Array, Call, Shape, Value, is_float
from kusari_cuda.fused import layout
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.fusion import matrices
from kusari_cuda.fusion.operations import COMPARISONS, Form, kind_of, operands_of
from kusari_cuda.fusion.program import Program, Step, source


class _Kernel:
    """A program for arrays of fixed shapes, and of any strides."""

    def __init__(
        self, gpu: Launcher, program: Program, form: Form, numbers: list[Any], results: list[Value]
    ) -> None:
        self._gpu, self._program, self._form, self._numbers = gpu, program, form, numbers
        self._shapes: tuple[Shape, ...] = tuple(value.shape or () for value in results)
        self._dtypes = [value.dtype for value in results]
        self._sums = [program.results.index(value) for value in program.column_sums()]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        gpu = self._gpu
        operands = tuple([(x.shape, x.strides, x.itemsize, gpu.address(x) % 16) for x in arrays])
        launch = matrices.arrange(self._program, self._form, self._shapes, operands)
        rows, columns, order, splits = launch.rows, launch.columns, launch.order, launch.grid[1]
        args: list[Any] = []
        for x, (_, step, copy) in zip(arrays, launch.accesses, strict=True):
            if copy is not None:
                x = gpu.copy(_spread(gpu, x, copy), layout.in_order(copy, order, x.itemsize))
            args += x, step
        results = [
            gpu.empty(shape, dtype, layout.in_order(shape, order, dtype.itemsize))
            for shape, dtype in zip(self._shapes, self._dtypes, strict=True)
        ]
        text, partial = source(self._program, launch.tiling), None
        if self._sums and splits > 1:
            partial = gpu.allocate(8 * len(self._sums) * splits * columns)
        gpu.generated(text, "generated")(
            launch.grid, launch.block, (rows, columns, partial, *args, *self._numbers, *results)
        )
        if partial is not None:
            grid, sums = (-(-columns // 8), len(self._sums)), [results[i] for i in self._sums]
            gpu.generated(text, "finish")(grid, (8, 32), (splits, columns, partial, *sums))
        return results


def _spread(gpu: Launcher, x: Array, shape: Shape) -> Array:
    """``x`` in ``shape``, which may be shorter than it along the axes on which it is constant."""
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
    return gpu.xp.broadcast_to(x[(*(slice(length) for length in shape), ...)], shape)


def _number(call: Call, number: Any) -> int | float:
    if call.name not in COMPARISONS:
        return float(number)
    dtype = call.reads[0].dtype  # which a number takes in a comparison
    return float(dtype.type(number)) if is_float(dtype) else int(number)


def generated_call(gpu: Launcher, form: Form, calls: list[Call], results: list[Value]) -> Call:
    """The call that gives the ``results`` of ``calls``, each of which follows those it needs."""
    made = [call.result for call in calls]
    arrays = list(dict.fromkeys(v for call in calls for v in call.reads if v not in made))
    count = sum(type(each) is not Value for call in calls for each in operands_of(call))
    places = {value: n for n, value in enumerate([*arrays, *[None] * count, *made])}
    numbers: list[int | float] = []

    def place_of(call: Call, operand: Any) -> int:
        if type(operand) is Value:
            return places[operand]
        numbers.append(_number(call, operand))
        return len(arrays) + len(numbers) - 1

    steps = tuple(
        Step(
            c.name, tuple(place_of(c, x) for x in operands_of(c)), c.result.dtype, kind_of(c) or ""
        )
        for c in calls
    )
    dtypes, kinds = tuple(value.dtype for value in arrays), tuple(map(type, numbers))
    program = Program(dtypes, kinds, steps, tuple(places[value] for value in results))
    kernel = _Kernel(gpu, program, form, numbers, results)
    call = Call("generated", calls[0].kernels, kernel, (arrays,), results, calls[-1].place)
    call.fused = tuple(each.name for each in calls)
    return call
