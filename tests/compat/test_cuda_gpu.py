"""``chainer.cuda`` on a real GPU."""

import numpy
import pytest
from support import assert_close

import chainer
import chainer.functions as F
from chainer import backend, cuda, testing

pytestmark = pytest.mark.gpu
X = numpy.arange(6, dtype=numpy.float32).reshape(2, 3)
SCALE = """
extern "C" __global__ void scale(const float* x, const float* factor, float* y, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) y[i] = 2 * x[i] * factor[0];
}
"""


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    with testing.BackendConfig({"device": "@cupy:0"}):
        yield


class SumOfSquares(chainer.Function):
    def forward_gpu(self, inputs):
        kernel = cuda.reduce("T x", "T y", "x * x", "a + b", "y = a", "0", "sum_of_squares")
        return (kernel(inputs[0]),)

    def backward_gpu(self, inputs, grad_outputs):
        kernel = cuda.elementwise("T x, T gy", "T gx", "gx = 2 * x * gy", "sum_of_squares_grad")
        return (kernel(inputs[0], grad_outputs[0]),)


class SumOfSquaresRaw(SumOfSquares):
    def backward_gpu(self, inputs, grad_outputs):
        gx = cuda.cupy.empty_like(inputs[0])
        cuda.raw(SCALE, "scale")((1,), (32,), (*inputs, *grad_outputs, gx, numpy.int32(gx.size)))
        return (gx,)


@cuda.fuse()
def multiply_add(a, b):
    return a * b + 1


@cuda.fuse
def twice_multiply_add(a, b):
    return 2 * multiply_add(a, b)


@pytest.mark.parametrize("function", [SumOfSquares, SumOfSquaresRaw])
def test_old_style_function_with_its_own_kernels(function):
    x = chainer.Variable(cuda.to_gpu(X))
    y = function()(x) * 3
    y.backward()
    assert isinstance(x.grad, cuda.ndarray)
    assert_close(y, 165)
    assert_close(x.grad, 6 * X)


def test_fuse():
    x = cuda.to_gpu(X)
    assert_close(twice_multiply_add(x, x), 2 * (X * X + 1))
    assert_close(multiply_add(X, X), X * X + 1)


def test_memoize():
    fresh = cuda.memoize(for_each_device=True)(lambda key: object())
    arguments = ("T x", "T y", "y = x", "same")
    first, kernel = fresh(1), cuda.elementwise(*arguments)
    assert fresh(1) is first is not fresh(2)
    assert cuda.elementwise(*arguments) is kernel
    cuda.clear_memo()
    assert fresh(1) is not first
    assert cuda.elementwise(*arguments) is not kernel


def test_devices():
    assert cuda.available
    handle, x = cuda.get_device_from_id(numpy.int64(0)), cuda.to_gpu(X)
    handle.use()
    assert handle == cuda.Device(0) == cuda.get_device_from_array(X, x)
    device = chainer.get_device(handle)
    assert isinstance(device, backend.GpuDevice)
    assert device is backend.GpuDevice(handle) is backend.GpuDevice.from_array(x)
    assert device.device == handle
    assert cuda.get_array_module(X, chainer.Variable(x)) is cuda.cupy
    with pytest.warns(DeprecationWarning):
        assert cuda.get_device(X, x) == handle
    link = chainer.links.Linear(3, 2).to_gpu()
    assert (link.xp, link._device_id) == (cuda.cupy, 0)


def test_transfers():
    for device in (None, 0, "@cupy:0", cuda.Device(0), cuda.DummyDevice):
        x = cuda.to_gpu(X.T, device)
        assert isinstance(x, cuda.ndarray)
        assert cuda.to_gpu(x, device) is x
        assert_close(cuda.to_cpu(x), X.T)
    first, nothing, second = cuda.to_gpu((X, None, X))
    assert first is second
    assert nothing is None


def test_copy():
    x, out = cuda.to_gpu(X), cuda.cupy.zeros((2, 3), numpy.float32)
    copies = [cuda.copy(x), cuda.copy(x, out_device=0), cuda.copy(x, out)]
    x += 1
    assert copies[-1] is out
    for each in copies:
        assert_close(each, X)


def test_streams_and_events():
    stream, done = cuda.Stream(), cuda.Event()
    with pytest.warns(DeprecationWarning):
        x = cuda.to_gpu(X, stream=stream)
    y = cuda.copy(x, stream=stream)
    done.record(stream)
    done.synchronize()
    assert cuda.cuda.get_current_stream() != stream
    assert_close(cuda.to_cpu(y, stream), X)


def test_workspace_size():
    before = cuda.get_max_workspace_size()
    try:
        cuda.set_max_workspace_size(1024)
        assert cuda.get_max_workspace_size() == chainer.config.cudnn_workspace_limit == 1024
    finally:
        cuda.set_max_workspace_size(before)


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("flag", "expected"), [("always", (1, 1)), ("auto", (0, 1)), ("never", (0, 0))]
)
def test_should_use_cudnn(flag, expected):
    assert cuda.cudnn_enabled
    with chainer.using_config("use_cudnn", flag):
        assert tuple(map(chainer.should_use_cudnn, ("==always", ">=auto"))) == expected
        assert not chainer.should_use_cudnn(">=auto", 10**9)
    with chainer.using_config("use_cudnn_tensor_core", flag):
        dtypes = (numpy.float32, numpy.float16)
        assert tuple(map(chainer.should_use_cudnn_tensor_core, dtypes)) == expected


def test_profile_hooks():
    x = cuda.to_gpu(X)
    with chainer.function_hooks.CUDAProfileHook():
        assert_close(F.relu(x), X)
    with chainer.function_hooks.CupyMemoryProfileHook() as hook:
        F.exp(x)
    assert hook.total_used_bytes() >= X.nbytes
