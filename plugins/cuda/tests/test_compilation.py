"""NVIDIA's compiler builds every kernel, in every dtype, for Ampere and Hopper."""

import pytest
from cuda.bindings import nvrtc

from kusari_cuda.fused import sources


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("bits", [16, 32, 64])
@pytest.mark.parametrize("module", sources.MODULES)
def test_module_compiles_without_warnings(module, bits, architecture):
    _, program = nvrtc.nvrtcCreateProgram(sources.source(module, bits).encode(), b"k.cu", 0, [], [])
    options = [each.encode() for each in (*sources.OPTIONS, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b"\0").decode()) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")
    binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, binary)
    assert all(f".text.{name}\0".encode() in binary for name in sources.kernel_names(module))
