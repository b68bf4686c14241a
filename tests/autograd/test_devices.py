"""Graphs and devices, with the simulated accelerator standing in for two GPUs."""

import numpy
import pytest

import kusari
from kusari import Variable, testing
from kusari import functions as F
from kusari.errors import DeviceMismatch


@pytest.fixture
def second():
    return testing.BackendConfig({"device": "@sim:1"}).device


def on(spec):
    return Variable(numpy.ones(2, "f")).to_device(spec)


class Shift(kusari.FunctionNode):
    """Adds ones of its own making to its only input that is not ``None``."""

    def forward_gpu(self, inputs):
        (x,) = (each for each in inputs if each is not None)
        return (x + kusari.backend.get_array_module(x).ones_like(x),)

    def backward(self, indexes, gys):
        return gys * len(indexes)


@pytest.mark.parametrize("other", ["@numpy", "@sim:0"])
def test_operands_on_two_devices_are_refused(second, other):
    with pytest.raises(DeviceMismatch, match=f"Add: .* one device, got @sim:1 and {other}"):
        on(second) + on(other)
    with pytest.raises(DeviceMismatch, match=f"got {other} and @sim:1"):
        F.concat([on(other).array, on(second)], 0)
    assert not kusari.is_arrays_compatible([on(second).array, None, on(other).array])


def test_a_gradient_on_another_device_is_refused(second):
    x = on(second)
    with pytest.raises(DeviceMismatch, match="expected a gradient on @sim:1, got @numpy"):
        x.grad = numpy.ones(2, "f")
    with pytest.raises(DeviceMismatch, match="grad: "):
        kusari.grad([x * 2], [x], [on("@sim:0")])


@pytest.mark.parametrize("arrange", [lambda x: [x], lambda x: [None, x], lambda x: [x, None]])
def test_a_users_function_runs_on_its_inputs_device(second, arrange):
    x = on(second)
    (y,) = Shift().apply(arrange(x))
    F.sum(y * y).backward()
    assert y.device is second and second.is_array_supported(x.grad)
    testing.assert_allclose(x.grad, [4, 4])


def test_one_graph_can_span_devices(second):
    class Send(kusari.Function):
        def forward(self, inputs):
            return second.send(inputs)

        def backward(self, inputs, gys):
            return kusari.get_device(-1).send(gys)

    x = on(-1)
    y = F.sum(Send()(x * 2) * 3 + Send()(x))
    y.backward()
    assert y.device is second and x.grad.tolist() == [7, 7]


def test_moving_takes_the_gradient_along_and_leaves_the_original(second):
    array = numpy.ones(2, "f")
    x = Variable(array, grad=array * 2).to_gpu(second)
    assert all(map(second.is_array_supported, (x.array, x.grad))) and x.xp is second.xp
    with pytest.raises(ValueError, match="must be copied"):
        numpy.asarray(x, copy=False)
    assert x.to_cpu().grad.tolist() == [2, 2] and x.array is not array


def test_array_types_cover_the_installed_devices(second):
    assert {numpy.ndarray, second.array_type} <= set(kusari.get_array_types())
    assert second.array_type not in kusari.get_cpu_array_types()
