"""Function hooks and debug mode."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import kusari
from kusari import Variable
from kusari import functions as F


class Log(kusari.FunctionHook):
    def __init__(self):
        self.events = []

    def added(self, function):
        self.events.append("added")

    def deleted(self, function):
        self.events.append("deleted")

    def forward_preprocess(self, function, in_data):
        self.events.append(f"> {function.label}")

    def forward_postprocess(self, function, in_data):
        self.events.append(f"< {function.label}")

    def backward_preprocess(self, function, in_data, out_grad):
        self.events.append(f"> grad {function.label}")
        self.seen = in_data, out_grad

    def backward_postprocess(self, function, in_data, out_grad):
        self.events.append(f"< grad {function.label}")


class Double(kusari.Function):
    def forward(self, inputs):
        return (inputs[0] * 2,)

    def backward(self, inputs, gys):
        return (gys[0] * 2,)


@pytest.fixture
def x():
    return Variable(numpy.array([0.0, 1.0]))


@pytest.fixture
def debug():
    with kusari.using_config("debug", True):
        yield


def test_a_block_sees_every_function_in_both_directions(x):
    with Log() as log:
        F.sum(Double()(x)).backward()
    Double()(x)
    forward = ["> Double", "< Double", "> Sum", "< Sum"]
    backward = ["> grad Sum", "< grad Sum", "> grad Double", "< grad Double"]
    assert log.events == ["added", *forward, *backward, "deleted"]
    (in_data,), (out_grad,) = log.seen
    assert in_data is x.array and out_grad.tolist() == [1, 1]


def test_a_local_hook_sees_one_function_until_it_is_deleted(x):
    function, log = Double(), Log()
    function.add_hook(log, "mine")
    y = F.sum(function(x))
    function.delete_hook("mine")
    y.backward()
    assert log.events == ["added", "> Double", "< Double", "deleted"]


def test_hooks_outlast_a_change_of_config(x):
    with Log() as log, kusari.no_backprop_mode():
        Double()(x)
    assert "> Double" in log.events


def test_a_hook_belongs_to_its_thread(x):
    with Log() as log, ThreadPoolExecutor(1) as pool:
        pool.submit(Double(), x).result()
    assert log.events == ["added", "deleted"]


def test_names_are_unique_and_a_block_detaches_on_error():
    with pytest.raises(KeyError, match="already attached"), Log(), Log():
        pass
    assert not kusari.get_function_hooks()
    with pytest.raises(KeyError, match="no hook called"):
        Double().delete_hook("absent")
    with pytest.raises(TypeError, match="expected a FunctionHook"):
        Double().add_hook(kusari.LinkHook())


def test_nan_passes_unless_debug_mode_is_on(backend):
    x = Variable(backend.get_array(numpy.array([numpy.nan])))
    assert F.tanh(x).creator.stack is None
    with kusari.using_config("debug", True), pytest.raises(RuntimeError, match=r"Tanh: NaN.*forw"):
        F.tanh(x)


def test_an_error_in_backward_says_where_the_function_was_called(x, debug):
    y, line = F.tanh(x), inspect.currentframe().f_lineno
    y.grad = numpy.array([1, numpy.nan])
    with pytest.raises(RuntimeError, match="Tanh: NaN in the backward") as caught:
        y.backward()
    assert f'test_observers.py", line {line}' in str(caught.value)


def test_the_arguments_of_a_structured_error_are_left_alone(x, debug):
    class Failing(Double):
        def backward(self, inputs, gys):
            raise KeyError("key")

    with pytest.raises(KeyError, match="call to Failing") as caught:
        F.sum(Failing()(x)).backward()
    assert caught.value.args == ("key",)
