"""From a cuDNN frontend graph to an execution plan that respects the config flags."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cudnn
import cupy
import numpy

from kusari.extend import Array, Shape
from kusari_cuda.declining import Unsupported
from kusari_cuda.options import Options

_TYPES = {
    "float16": cudnn.data_type.HALF,
    "bfloat16": cudnn.data_type.BFLOAT16,
    "float32": cudnn.data_type.FLOAT,
}
_AUTOTUNE_CANDIDATES, _AUTOTUNE_RUNS = 10, 3


class Choice(NamedTuple):
    """One of a graph's plans, and the bytes of scratch memory that it needs."""

    number: int
    workspace: int


class Graph:
    """A graph under construction, and then its plan.

    Tensors are numbered as they are declared, and :meth:`run` takes their arrays in that order.

    Args:
        target: A handle; or, to plan without a GPU, the frontend's ``device_properties``.
    """

    def __init__(self, target: Any, dtype: numpy.dtype[Any], options: Options) -> None:
        self.operations = cudnn.pygraph(
            io_data_type=_TYPES[dtype.name],
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            **{"handle" if isinstance(target, int) else "device_property": target},
        )
        self._dtype, self._options = dtype, options
        self._numbers = itertools.count(1)
        self.choices: list[Choice] = []

    def input(self, shape: Shape, strides: Shape, dtype: Any = None) -> Any:
        """Declare the next tensor as an input. Its ``strides`` are in bytes."""
        dtype = dtype or self._dtype
        steps = [stride // dtype.itemsize for stride in strides]
        return self.operations.tensor(shape, steps, _TYPES[dtype.name], uid=next(self._numbers))

    def output(self, tensor: Any, shape: Shape, strides: Shape, dtype: Any = None) -> None:
        """Declare an operation's result as the next tensor."""
        dtype = dtype or self._dtype
        tensor.set_output(True).set_data_type(_TYPES[dtype.name]).set_uid(next(self._numbers))
        tensor.set_dim(shape).set_stride([stride // dtype.itemsize for stride in strides])

    def _barred_notes(self) -> Iterator[Any]:
        note = cudnn.numerical_note
        yield from (note.DOWN_CONVERT_INPUTS, note.REDUCED_PRECISION_REDUCTION)
        if not self._options.allows_tensor_cores(self._dtype):
            yield note.TENSOR_CORE
        if self._options.cudnn_deterministic:
            yield note.NONDETERMINISTIC

    def _buildable(self) -> Iterator[Choice]:
        """The allowed plans, in the heuristics' order."""
        graph = self.operations
        for index in range(graph.get_execution_plan_count()):
            with contextlib.suppress(cudnn.cudnnGraphNotSupportedError):
                graph.build_plan_at_index(index)
                workspace = graph.get_workspace_size_plan_at_index(index)
                if workspace <= self._options.cudnn_workspace_limit:
                    yield Choice(index, workspace)

    def build(self) -> Graph:
        """Finish the graph, or raise :class:`Unsupported`."""
        graph = self.operations
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        except cudnn.cudnnGraphNotSupportedError as error:
            raise Unsupported(str(error).partition("\n")[0]) from None
        graph.deselect_numeric_notes(list(self._barred_notes()))
        graph.deselect_workspace_greater_than(int(self._options.cudnn_workspace_limit))
        # The winner of a race differs from run to run, and so would the last bits.
        race = self._options.autotune and not self._options.cudnn_deterministic
        wanted = _AUTOTUNE_CANDIDATES if race else 1
        self.choices = list(itertools.islice(self._buildable(), wanted))
        if not self.choices:
            raise Unsupported("cuDNN has no plan that the flags and the workspace limit allow")
        return self

    def _execute(self, handle: int, choice: Choice, pointers: dict[int, int]) -> None:
        workspace = cupy.cuda.alloc(choice.workspace)
        self.operations._execute_plan_at_index(pointers, workspace.ptr, choice.number, handle)

    def _milliseconds(self, *call: Any) -> float:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        try:
            self._execute(*call)
            start.record()
            for _ in range(_AUTOTUNE_RUNS):
                self._execute(*call)
        except cupy.cuda.memory.OutOfMemoryError:
            return math.inf
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop)

    def run(self, handle: int, *arrays: Array) -> None:
        """Execute the plan. Under ``autotune``, the first call keeps the fastest of several."""
        pointers = {number: array.data.ptr for number, array in enumerate(arrays, 1)}
        if len(self.choices) > 1:
            self.choices = [
                min(self.choices, key=lambda each: self._milliseconds(handle, each, pointers))
            ]
        self._execute(handle, self.choices[0], pointers)
