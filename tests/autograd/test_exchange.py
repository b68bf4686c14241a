"""DLPack with a real second library. The protocols themselves are in test_variable.py."""

import numpy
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


def test_reversed_axes_are_exported_as_a_copy():
    y = kusari.Variable(numpy.arange(3.0)[::-1])
    exported = numpy.from_dlpack(y)
    assert exported.tolist() == [2, 1, 0] and exported.strides == (8,)
    with pytest.raises(BufferError, match="must be copied"):
        y.__dlpack__(copy=False)


class Old:
    """An exporter of pinned memory, which knows only DLPack before 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 3, 0

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_pinned_memory_is_imported_and_can_be_written():
    source = Old(numpy.ones(2, "f"))
    kusari.from_dlpack(source).array[0] = 5
    assert source.array.tolist() == [5, 1]


def test_bfloat16_is_refused_by_name():
    with pytest.raises(BufferError, match="cannot export bfloat16"):
        kusari.Variable(numpy.ones(2, kusari.bfloat16)).__dlpack__()
    torch = pytest.importorskip("torch")
    with pytest.raises(BufferError, match="cannot import bfloat16"):
        kusari.from_dlpack(torch.ones(2, dtype=torch.bfloat16))
