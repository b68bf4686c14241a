"""What the real cuDNN can check with no device: plans, descriptors and signatures."""

import json
import re
from pathlib import Path

import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

from kusari.extend import Window, dtype_of
from kusari_cuda.dnn import library
from kusari_cuda.options import Options

CUDNN = library.load()

import cudnn  # noqa: E402 (it finds the library that is loaded above)

from kusari_cuda.dnn import batch_norm, convolution, recurrent  # noqa: E402

DEFAULTS = Options("always", "auto", False, False, False, 2**30)
H100 = {
    "cudaDeviceId": 0,
    "deviceName": "H100",
    "deviceVer": 900,
    "driverVer": 13000,
    "isTccDriver": 0,
    "l2CacheSize": 50 << 20,
    "maxBlockSize": [1024, 1024, 64],
    "maxCtasPerSM": 32,
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "maxRegistersPerSM": 65536,
    "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 232448,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "memClockRateKHz": 2619000,
    "memoryBusWidth": 5120,
    "multiProcessorCount": 132,
    "oversizedSharedMemoryPerBlock": 0,
    "pciDeviceId": 0,
    "regsPerBlock": 65536,
    "reservedSharedMemoryPerBlock": 1024,
    "smClockRateKHz": 1980000,
    "smCountOrigin": 0,
    "supportCoopLaunch": 1,
    "totalGlobalMem": 80 << 30,
    "warpSize": 32,
}
#: The shapes of x and W, the stride, the padding and the dilation.
CONVOLUTIONS = {
    "plain": ((8, 64, 14, 14), (32, 64, 3, 3), 1, 1, 1),
    "strided": ((8, 3, 32, 32), (16, 3, 7, 7), 2, 3, 1),
    "grouped": ((8, 32, 14, 14), (32, 8, 3, 3), 1, 1, 1),
    "depthwise": ((8, 32, 14, 14), (32, 1, 3, 3), 1, 1, 1),
    "dilated": ((8, 16, 14, 14), (16, 16, 3, 3), 1, 2, 2),
    "1-D": ((8, 16, 50), (16, 16, 5), 2, 2, 1),
    "3-D": ((2, 8, 6, 6, 6), (8, 8, 3, 3, 3), 1, 1, 1),
}


def plan(operation, case, dtype, options=DEFAULTS):
    x, W, stride, pad, dilate = CONVOLUTIONS[case]
    window = Window(W[2:], *((n,) * (len(x) - 2) for n in (stride, pad, pad, dilate)))
    y = (x[0], W[0], *window.output_size(x[2:]))
    shapes = {"fprop": (x, W, y), "dgrad": (y, W, x), "wgrad": (x, y, W)}[operation]
    target = cudnn.create_device_properties(json.dumps(H100))
    return convolution.build_plan(target, operation, shapes, window, dtype_of(dtype), options)


def engine(graph):
    return graph.operations.get_plan_name_at_index(graph.choices[0].number)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("case", CONVOLUTIONS)
@pytest.mark.parametrize("operation", ["fprop", "dgrad", "wgrad"])
def test_convolution_plans_build(operation, case, dtype):
    assert len(plan(operation, case, dtype).choices) == 1


def test_flags_change_the_plan():
    def under(**flags):
        return plan("fprop", "plain", "float32", DEFAULTS._replace(**flags))

    assert engine(under()) != engine(under(use_cudnn_tensor_core="always"))
    assert len(under(autotune=True).choices) > 1
    assert len(under(autotune=True, cudnn_deterministic=True).choices) == 1
    largest = max(choice.workspace for choice in under(autotune=True).choices)
    limited = under(autotune=True, cudnn_workspace_limit=largest - 1)
    assert max(choice.workspace for choice in limited.choices) < largest


@pytest.mark.parametrize("itemsize", [2, 4, 8])
def test_other_descriptors_are_accepted(itemsize):
    made = [*batch_norm.describe((4, 6, 5, 5), itemsize), *batch_norm.describe((4, 6), itemsize)]
    made.append(recurrent.describe_sequences((3, 3, 2, 1), 5, itemsize))
    for cell in ("relu", "tanh", "lstm", "gru"):
        made += [recurrent.describe_layer(cell, 5, 4, itemsize, cores) for cores in (False, True)]
    assert all(descriptor.value for descriptor in made)


def test_a_bad_descriptor_raises():
    with pytest.raises(RuntimeError, match="cudnnSetRNNDescriptor_v8: CUDNN_STATUS_BAD_PARAM"):
        recurrent.describe_layer("lstm", -1, 4, 4, False)


@pytest.mark.parametrize("name", library.SIGNATURES)
def test_signature_matches_the_header(name):
    def code(parameter):
        if re.search(r"[*\[]|Descriptor_t|Handle_t", parameter):
            return "p"
        return {"size_t": "z", "double": "d"}.get(parameter.split()[0], "i")

    folder = Path(load_nvidia_dynamic_lib("cudnn").abs_path).parents[1] / "include"
    text = "".join((folder / f"cudnn_{part}.h").read_text() for part in ("ops", "adv"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    parameters = re.search(rf"\bcudnn{name}\((.*?)\);", text, re.S)[1].split(",")
    assert "".join(map(code, parameters)) == library.SIGNATURES[name].replace(" ", "")
