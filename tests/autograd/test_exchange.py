"""DLPack with a real second library. The protocols themselves are in test_variable.py."""

import pytest

import kusari
from kusari import functions as F


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_both_ways_with_pytorch(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6, dtype=getattr(torch, dtype)).reshape(2, 3).T
    x = kusari.from_dlpack(tensor)
    tensor[0, 0] = 7
    F.sum(x * x).backward()
    assert x.dtype == dtype and x.grad.tolist() == (2 * tensor).tolist()
    y = x + 1
    torch.from_dlpack(y)[2, 1] = -1
    assert y.array[2, 1] == -1
