"""cuDNN's recurrent layers, over packed sequences."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy

from kusari.extend import Array, Cache, KernelTable, Shape, config, is_bfloat16
from kusari_cuda.declining import Unsupported, declining
from kusari_cuda.dnn import library
from kusari_cuda.dnn.library import DATA_TYPES, ints
from kusari_cuda.dnn.session import Sessions
from kusari_cuda.fused.launcher import FLOAT32, Launcher
from kusari_cuda.fused.pointwise import convert
from kusari_cuda.handles import Handle
from kusari_cuda.options import Options

#: Each cell's cudnnRNNMode_t, and how many gates it has.
_CELLS = {"relu": (0, 1), "tanh": (1, 1), "lstm": (2, 4), "gru": (3, 3)}
_STANDARD, _DOUBLE_BIAS, _ONE_WAY, _LINEAR_INPUT, _PACKED, _ADD = 0, 2, 0, 0, 1, 0
_DEFAULT_MATH, _TENSOR_OP_MATH, _FMA_MATH = 0, 1, 3
State = tuple[Array, ...]


def describe_layer(cell: str, inputs: int, units: int, itemsize: int, tensor_cores: bool) -> Handle:
    """The descriptor of one layer in one direction."""
    cudnn = library.load()
    layer = cudnn.create("RNN")
    math = {(2, True): _TENSOR_OP_MATH, (4, False): _FMA_MATH}.get(
        (itemsize, tensor_cores), _DEFAULT_MATH
    )
    cudnn.SetRNNDescriptor_v8(
        *(layer, _STANDARD, _CELLS[cell][0], _DOUBLE_BIAS, _ONE_WAY, _LINEAR_INPUT),
        *(DATA_TYPES[itemsize], DATA_TYPES[max(itemsize, 4)], math),
        *(inputs, units, units, 1, None, 0),
    )
    return layer


def describe_sequences(batch_sizes: Shape, width: int, itemsize: int) -> Handle:
    """The descriptor of rows that go step after step."""
    cudnn, steps, batch = library.load(), len(batch_sizes), batch_sizes[0]
    lengths = ints((steps - numpy.searchsorted(batch_sizes[::-1], range(batch), "right")).tolist())
    data = cudnn.create("RNNData")
    kind = DATA_TYPES[itemsize]
    cudnn.SetRNNDataDescriptor(data, kind, _PACKED, steps, batch, width, lengths, None)
    return data


class _Layer:
    """A layer's descriptor, once it is known that cuDNN keeps its weights as the kernel's are."""

    def __init__(
        self, handle: int, cell: str, inputs: int, units: int, itemsize: int, tensor_cores: bool
    ) -> None:
        cudnn, gates = library.load(), _CELLS[cell][1]
        self.descriptor = describe_layer(cell, inputs, units, itemsize, tensor_cores)
        self.bytes = cudnn.size("GetRNNWeightSpaceSize", handle, self.descriptor)
        space, shapes = cupy.cuda.alloc(self.bytes), [cudnn.create("Tensor") for _ in range(2)]
        origin, matrices, biases = space.ptr, [], []
        for part in range(2 * gates):
            matrix, bias = ctypes.c_void_p(), ctypes.c_void_p()
            cudnn.GetRNNWeightParams(
                *(handle, self.descriptor, 0, self.bytes, origin, part),
                *(shapes[0], ctypes.byref(matrix), shapes[1], ctypes.byref(bias)),
            )
            matrices.append(matrix.value)
            biases.append(bias.value)
        sizes = [units * itemsize * n for n in (inputs, units, 1, 1) for _ in range(gates)]
        if matrices + biases != list(itertools.accumulate(sizes[:-1], initial=origin)):
            raise Unsupported("this cuDNN pads its weights")


class _Run:
    """One layer on one batch of sequences."""

    def __init__(
        self,
        gpu: Launcher,
        sessions: Sessions,
        options: Options,
        x: Array,
        state: State,
        weights: State,
        batch_sizes: Shape,
        cell: str,
        training: bool,
    ) -> None:
        if gpu.thread.capture is not None:
            raise RuntimeError("cuDNN's recurrent layers read their lengths from the host")
        self.gpu, self.sessions, self.cudnn = gpu, sessions, library.load()
        (batch, units), itemsize, session = state[0].shape, x.itemsize, sessions.value
        key = cell, x.shape[1], units, itemsize, options.allows_tensor_cores(x.dtype)
        self.layer: _Layer = session.plan(_Layer, *key)
        self.inputs = describe_sequences(batch_sizes, x.shape[1], itemsize)
        self.outputs = describe_sequences(batch_sizes, units, itemsize)
        self.states = self.cudnn.tensor(itemsize, (1, batch, units), (batch * units, units, 1))
        sizes = ctypes.c_size_t(), ctypes.c_size_t()
        self.cudnn.GetRNNTempSpaceSizes(
            session.handle, self.layer.descriptor, training, self.inputs, *map(ctypes.byref, sizes)
        )
        self.workspace_bytes, self.reserve_bytes = (size.value for size in sizes)
        if self.workspace_bytes > options.cudnn_workspace_limit:
            raise Unsupported("over the workspace limit")
        self.training, self.reserve = training, gpu.allocate(self.reserve_bytes)
        self.x, self.state = gpu.packed(x), [gpu.packed(each) for each in state]
        self.weights = gpu.empty((self.layer.bytes // itemsize,), x.dtype)
        for piece, weight in zip(self._split(self.weights, weights), weights, strict=True):
            piece[...] = weight

    @staticmethod
    def _split(space: Array, like: State) -> State:
        ends = itertools.accumulate(each.size for each in like)
        return tuple(
            space[end - each.size : end].reshape(each.shape)
            for each, end in zip(like, ends, strict=True)
        )

    def _states(self, *groups: Sequence[Array]) -> list[Any]:
        """The descriptor and the addresses for ``h``, then for ``c``, which may be absent."""
        args: list[Any] = []
        for n in range(2):
            args += [self.states, *(each[n].data.ptr if each[n:] else None for each in groups)]
        return args

    def _spaces(self, weights: Array, workspace: Any) -> tuple[int, ...]:
        scratch = self.workspace_bytes, workspace.ptr, self.reserve_bytes, self.reserve.ptr
        return self.layer.bytes, weights.data.ptr, *scratch

    def forward(self) -> tuple[Array, State]:
        gpu, x = self.gpu, self.x
        y = gpu.empty((x.shape[0], self.state[0].shape[1]), x.dtype)
        last = tuple(gpu.empty(each.shape, x.dtype) for each in self.state)
        workspace = gpu.allocate(self.workspace_bytes)
        self.cudnn.RNNForward(
            *(self.sessions.value.handle, self.layer.descriptor, self.training, None),
            *(self.inputs, x.data.ptr, self.outputs, y.data.ptr, *self._states(self.state, last)),
            *self._spaces(self.weights, workspace),
        )
        return y, last

    def backward(self, y: Array, gy: Array, glast: State, like: State) -> tuple[Any, ...]:
        gpu, x, head = self.gpu, self.x, (self.sessions.value.handle, self.layer.descriptor)
        y, gy, glast = gpu.packed(y), gpu.packed(gy), tuple(map(gpu.packed, glast))
        gx, gweights = gpu.empty(x.shape, x.dtype), gpu.xp.zeros_like(self.weights)
        gstate = tuple(gpu.empty(each.shape, x.dtype) for each in self.state)
        workspace = gpu.allocate(self.workspace_bytes)
        self.cudnn.RNNBackwardData_v8(
            *(*head, None, self.outputs, y.data.ptr, gy.data.ptr, self.inputs, gx.data.ptr),
            *self._states(self.state, glast, gstate),
            *self._spaces(self.weights, workspace),
        )
        self.cudnn.RNNBackwardWeights_v8(
            *(*head, _ADD, None, self.inputs, x.data.ptr, self.states, self.state[0].data.ptr),
            *(self.outputs, y.data.ptr, *self._spaces(gweights, workspace)),
        )
        return gx, gstate, self._split(gweights, like)


def register(table: KernelTable, gpu: Launcher, sessions: Sessions, options: Options) -> None:
    """Add the kernels to ``table``."""

    def converted(tree: Any, source: Any, target: Any) -> Any:
        if type(tree) is tuple:
            return tuple(converted(each, source, target) for each in tree)
        return (
            convert(gpu, tree, target) if hasattr(tree, "dtype") and tree.dtype == source else tree
        )

    def widening(kernel: Callable[..., Any]) -> Callable[..., Any]:
        """bfloat16 is computed in float32, which also keeps the digits of the state."""

        @functools.wraps(kernel)
        def call(*args: Any) -> Any:
            if not is_bfloat16(dtype := args[0].dtype):
                return kernel(*args)
            return converted(kernel(*converted(args, dtype, FLOAT32)), FLOAT32, dtype)

        return call

    @table.kernel
    @declining
    @widening
    def rnn(x: Array, state: State, weights: State, batch_sizes: Shape, cell: str) -> Any:
        if not (x.size and state[0].size):
            return NotImplemented
        training = bool(config.enable_backprop)
        run = _Run(gpu, sessions, options, x, state, weights, batch_sizes, cell, training)
        return *run.forward(), [run] * training

    @table.kernel
    @declining
    @widening
    def rnn_grad(
        x: Array,
        state: State,
        weights: State,
        y: Array,
        gy: Array,
        glast: State,
        batch_sizes: Shape,
        cell: str,
        cache: Cache,
    ) -> Any:
        if not (x.size and state[0].size):
            return NotImplemented
        if cache:
            run = cache.pop()  # the backward pass overwrites what the forward pass reserved
        else:
            run = _Run(gpu, sessions, options, x, state, weights, batch_sizes, cell, True)
            run.forward()
        return run.backward(y, gy, glast, weights)
