"""What the plugin's tests share."""

import pytest

import kusari
import kusari_cuda
from kusari_cuda.fused import sources


def assert_compiles(text):
    """NVIDIA's compiler builds all its kernels, without a warning, for Ampere and Hopper."""
    from cuda.bindings import nvrtc

    for architecture in ("sm_80", "sm_90"):
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"k.cu", 0, [], [])
        options = [
            each.encode() for each in (*sources.options(text), f"--gpu-architecture={architecture}")
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
        nvrtc.nvrtcGetProgramLog(program, log)
        log = log.strip(b"\0").decode()
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS and not log, log
        binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
        nvrtc.nvrtcGetCUBIN(program, binary)
        assert all(f".text.{name}\0".encode() in binary for name in sources.kernel_names(text))


@pytest.fixture
def device():
    """The first GPU or, without one, the emulator; whose generated kernels NVRTC compiles too."""
    if kusari_cuda.is_available():
        yield kusari.get_device("@cupy:0")
        return
    from emulator import emulated_device

    emulated = emulated_device()
    before = set(emulated.gpu.libraries)
    yield emulated
    for text in set(emulated.gpu.libraries) - before:
        if "generated(" in text:
            assert_compiles(text)
