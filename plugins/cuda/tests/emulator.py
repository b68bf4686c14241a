"""A stand-in for a GPU: the plugin's real CUDA sources, compiled for the host, on NumPy arrays."""

import ctypes
import functools
import shutil
import subprocess
from pathlib import Path

import numpy
from numpy.lib.stride_tricks import as_strided

from kusari.extend import Device, KernelTable, array_kernels
from kusari_cuda import fused
from kusari_cuda.fused import sources
from kusari_cuda.fused.index_report import IndexReport
from kusari_cuda.fused.launcher import Launcher
from kusari_cuda.options import Options

HEADER = Path(__file__).with_name("emulator.hpp")
OPTIONS = Options("never", "auto", False, False, False, 0)
# A misaligned vector access is fatal on a GPU, so it is here too.
FLAGS = "-std=c++17 -Og -shared -fPIC -fsanitize=alignment -fsanitize-undefined-trap-on-error"


class Argument(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char_p), ("size", ctypes.c_size_t), ("real", ctypes.c_size_t))


def _as_cupy_passes(value):
    if isinstance(value, numpy.ndarray):
        data = (value if value.dtype.kind == "V" else numpy.uint64(value.ctypes.data)).tobytes()
    else:
        assert value is None or type(value) in (int, float), type(value)
        data = numpy.array(0 if value is None else value).tobytes()
    return Argument(data, len(data), type(value) is float)


@functools.cache
def _precompiled(folder):
    """The header takes as long to compile as a module does, so that is done once."""
    header = shutil.copy(HEADER, folder)
    subprocess.run(["g++", *FLAGS.split(), "-c", header, "-o", f"{header}.gch"], check=True)
    return header


class HostLauncher(Launcher):
    xp = numpy

    def __init__(self, folder):
        super().__init__()
        self.index_report = IndexReport(numpy.zeros(5, numpy.int64), lambda: None)
        self._library = functools.cache(functools.partial(self._build, folder))

    @staticmethod
    def _build(folder, module, bits):
        text, path = sources.source(module, bits), folder / f"{module}{bits}.so"
        barriers = int("__sync" in text)
        text += "".join(f"LAUNCHER({name}, {barriers})\n" for name in sources.kernel_names(module))
        command = [
            "g++",
            *FLAGS.split(),
            "-include",
            _precompiled(folder),
            "-x",
            "c++",
            "-",
            "-o",
            path,
        ]
        subprocess.run(command, input=text, text=True, check=True)
        return ctypes.CDLL(str(path))

    def empty(self, shape, dtype, strides=None):
        memory = numpy.full(int(numpy.prod(shape)) * numpy.dtype(dtype).itemsize, 0xFF, numpy.uint8)
        return numpy.ndarray(shape, dtype, memory, 0, strides if memory.size else None)

    def allocate(self, size):
        return self.empty((size,), numpy.uint8)

    def address(self, array):
        return array.ctypes.data

    def compile(self, module, name, bits):
        launch = getattr(self._library(module, bits), f"launch_{name}")

        def function(grid, block, args):
            grid, block = (*grid, 1)[:2], (*block, 1)[:2]
            assert min(grid) > 0 and grid[1] < 2**16 and 0 < block[0] * block[1] <= 1024
            packed = (Argument * len(args))(*map(_as_cupy_passes, args))
            wrong = launch((ctypes.c_uint * 4)(*grid, *block), packed, ctypes.c_size_t(len(args)))
            assert not wrong, f"argument {wrong} of {name} has the wrong type"

        return function

    def gemm(self, gemm, c, a, b, scale, tf32):
        def read(array, matrices, shape):
            shape = shape[::-1] if matrices.transposed else shape
            assert matrices.row_step >= shape[1]
            steps = numpy.array([matrices.batch_step, matrices.row_step, 1]) * array.itemsize
            stack = as_strided(array, (gemm.batch, *shape), steps).astype(numpy.float64)
            return stack.mT if matrices.transposed else stack

        product = read(a, gemm.a, (gemm.m, gemm.k)) @ read(b, gemm.b, (gemm.k, gemm.n))
        c = as_strided(c, product.shape, numpy.array([gemm.step, gemm.n, 1]) * c.itemsize)
        c[...] = scale * product + (c if gemm.accumulates else 0)

    def next_seed(self):
        return int(numpy.random.randint(2**62))


class EmulatedDevice(Device):
    name = "@emulated"
    array_type = numpy.ndarray
    xp = numpy

    def __init__(self, folder):
        self.gpu = HostLauncher(folder)
        self.table = KernelTable("cuda", array_kernels(numpy))
        fused.register(self.table, self.gpu, OPTIONS)

    def from_host(self, array):
        return array.copy()

    def to_host(self, array):
        return array

    def synchronize(self):
        self.gpu.index_report.raise_pending()

    def kernel_table(self):
        return self.table
