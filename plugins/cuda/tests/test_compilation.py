"""NVIDIA's compiler builds every kernel, in every dtype, for Ampere and Hopper."""

import pytest
from cuda_support import assert_compiles

from kusari_cuda.fused import sources


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("module", sources.MODULES)
def test_module_compiles_without_warnings(module, dtype):
    assert_compiles(sources.source(module, dtype))
