"""Loads cuDNN, and calls its C functions with every status checked."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from kusari.extend import BackendUnavailable
from kusari_cuda.backend import install_command
from kusari_cuda.declining import Unsupported
from kusari_cuda.handles import Handle

#: cudnnDataType_t, by item size.
DATA_TYPES = {4: 0, 8: 1, 2: 2}

_CODES = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "z": ctypes.c_size_t,
    "d": ctypes.c_double,
}
#: The parameters of each function as in cuDNN 9's headers: pointer, int or enum, size_t, double.
SIGNATURES = {
    "BatchNormalizationBackwardEx": "pii pppp pppppppppp ppppp d ppp pzpz",
    "BatchNormalizationForwardInference": "pi pp pppp ppppp d",
    "BatchNormalizationForwardTrainingEx": "pii pp pppppp ppp d pp d ppp pzpz",
    "CreateRNNDataDescriptor": "p",
    "CreateRNNDescriptor": "p",
    "CreateTensorDescriptor": "p",
    "DestroyRNNDataDescriptor": "p",
    "DestroyRNNDescriptor": "p",
    "DestroyTensorDescriptor": "p",
    "GetBatchNormalizationBackwardExWorkspaceSize": "pii ppppppp p",
    "GetBatchNormalizationForwardTrainingExWorkspaceSize": "pii ppppp p",
    "GetBatchNormalizationTrainingExReserveSpaceSize": "pii pp p",
    "GetRNNTempSpaceSizes": "ppip pp",
    "GetRNNWeightParams": "ppizpi pppp",
    "GetRNNWeightSpaceSize": "ppp",
    "RNNBackwardData_v8": "ppp ppp pp pppp pppp zp zp zp",
    "RNNBackwardWeights_v8": "ppip pp pp pp zp zp zp",
    "RNNForward": "ppip pp pp ppp ppp zp zp zp",
    "SetRNNDataDescriptor": "p iiiii pp",
    "SetRNNDescriptor_v8": "p iiiiiiii iiii pi",
    "SetTensorNdDescriptor": "piipp",
}


def ints(values: Sequence[int]) -> Any:
    """A C array of them."""
    if max(values) >= 2**31:
        raise Unsupported("too large for cuDNN's 32-bit sizes")
    return (ctypes.c_int * len(values))(*values)


class Library:
    """Has each function of ``SIGNATURES`` as an attribute, which raises if it fails."""

    def __init__(self, dll: ctypes.CDLL, frontend_version: str) -> None:
        self._dll = dll
        dll.cudnnGetErrorString.restype = ctypes.c_char_p
        dll.cudnnGetVersion.restype = dll.cudnnGetCudartVersion.restype = ctypes.c_size_t
        self.version: int = dll.cudnnGetVersion()
        self.cuda_major: int = dll.cudnnGetCudartVersion() // 1000
        numbers = f"{self.version // 10000}.{self.version % 10000 // 100}.{self.version % 100}"
        self.description = f"{numbers}, frontend {frontend_version}"

    def __getattr__(self, name: str) -> Callable[..., None]:
        codes = SIGNATURES[name].replace(" ", "")
        # Unlike argtypes, a prototype also refuses surplus arguments.
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *map(_CODES.__getitem__, codes))
        function = prototype((f"cudnn{name}", self._dll), ((1,),) * len(codes))

        def call(*args: Any) -> None:
            if status := function(*args):
                text = f"cudnn{name}: {self._dll.cudnnGetErrorString(status).decode()}"
                if status // 1000 == 3:
                    raise Unsupported(text)
                detail = ctypes.create_string_buffer(1024)
                self._dll.cudnnGetLastErrorString(detail, ctypes.c_size_t(len(detail)))
                raise RuntimeError(f"{text}: {detail.value.decode()}")

        return vars(self).setdefault(name, call)

    def create(self, kind: str) -> Handle:
        """A new descriptor: 'Tensor', 'RNN' or 'RNNData'."""
        pointer = ctypes.c_void_p()
        getattr(self, f"Create{kind}Descriptor")(ctypes.byref(pointer))
        return Handle(pointer.value or 0, getattr(self, f"Destroy{kind}Descriptor"))

    def tensor(self, itemsize: int, shape: Sequence[int], steps: Sequence[int]) -> Handle:
        """A tensor descriptor, with strides counted in elements."""
        tensor = self.create("Tensor")
        kind = DATA_TYPES[itemsize]
        self.SetTensorNdDescriptor(tensor, kind, len(shape), ints(shape), ints(steps))
        return tensor

    def size(self, name: str, *args: Any) -> int:
        """Call a function whose last parameter receives a number of bytes."""
        size = ctypes.c_size_t()
        getattr(self, name)(*args, ctypes.byref(size))
        return size.value


@functools.cache
def load() -> Library:
    """The library; or raise ``BackendUnavailable``, with the cause."""
    import cupy

    major = cupy.cuda.driver.get_build_version() // 1000
    if os.environ.get("CHAINER_CUDNN") == "0":
        raise BackendUnavailable("CHAINER_CUDNN is 0")
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        dll = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)
        import cudnn
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise BackendUnavailable(f"it does not load ({cause}); {install_command(major)}") from error
    library = Library(dll, cudnn.__version__)
    if library.version // 10000 != 9 or library.cuda_major != major:
        raise BackendUnavailable(
            f"CuPy needs cuDNN 9 for CUDA {major}, but this is {library.description}, for CUDA "
            f"{library.cuda_major}; {install_command(major)}"
        )
    return library
