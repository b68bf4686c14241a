"""Code that users wrote for NumPy, or for the library behind a route, runs on views."""

import numpy
import pytest
from runtime_support import HOST

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import gradient_check, testing
from kusari.backend import get_array_module, to_host
from kusari.dataset.convert import call_converter


def module_of(array):
    """Fails for a ChainerX array."""
    assert kusari.backend.ChainerxDevice.from_array(array) is None
    return get_array_module(array)


class ScaledExp(kusari.FunctionNode):
    """``scale * exp(x * y)``, with an array as an attribute, and one that it makes itself."""

    def __init__(self, scale):
        self.scale = scale

    def forward(self, inputs):
        x, y = inputs
        self.retain_inputs((0, 1))
        self.retain_outputs((0,))
        self.ones = module_of(self.scale).ones_like(x)
        return (self.scale * module_of(x).exp(x * y),)

    def backward(self, indexes, grad_outputs):
        (x, y), (z,), (gz,) = self.get_retained_inputs(), self.get_retained_outputs(), grad_outputs
        assert gz.device is x.device is z.device is self.ones.device is self.chainerx_device
        below = gz.device.fallback_device
        ones = below.xp.ones(x.shape)
        return gz * z * y * self.ones * ones, F.copy(gz, below) * z * x


class OldSquare(kusari.Function):
    def forward_cpu(self, inputs):
        self.retain_outputs((0,))
        self.kind = "cpu"
        return (numpy.square(inputs[0]),)

    def forward_gpu(self, inputs):
        self.retain_outputs((0,))
        self.kind = "gpu"
        return (module_of(inputs[0]).square(inputs[0]),)

    def backward(self, inputs, grad_outputs):
        (x,), (y,), (gy,) = inputs, self.output_data, grad_outputs
        return (module_of(y).multiply(gy, 2 * y / x),)


def values(device, count):
    return device.send([numpy.random.uniform(0.5, 1, (2, 3)) for _ in range(count)])


def test_a_function_node_has_first_and_second_derivatives(device):
    x, y, scale, gz, ggx, ggy = values(device, 6)
    node = ScaledExp(scale)
    (z,) = node.apply((kusari.Variable(x), y))
    assert z.device is node.chainerx_device is device
    assert z.creator is node
    testing.assert_allclose(z.array, to_host(scale) * numpy.exp(to_host(x) * to_host(y)))

    def function(x, y):
        return ScaledExp(scale).apply((x, y))

    gradient_check.check_backward(function, (x, y), gz)
    gradient_check.check_double_backward(function, (x, y), gz, (ggx, ggy))


def test_an_old_style_function_gets_the_arrays_of_its_kind(device):
    x, function = kusari.Variable(*values(device, 1)), OldSquare()
    F.sum(function(x)).backward()
    assert function.kind == device.kind
    assert x.grad.device is device
    testing.assert_allclose(x.grad, to_host(x.array) * 2)


def test_backward_accumulate(device):
    class Twice(kusari.FunctionNode):
        def forward(self, inputs):
            return (inputs[0] * 2,)

        def backward_accumulate(self, indexes, grad_outputs, grad_inputs):
            (gy,), (earlier,) = grad_outputs, grad_inputs
            return (gy * 2 if earlier is None else gy * 2 + earlier,)

    x = kusari.Variable(*values(device, 1))
    F.sum(Twice().apply((x,))[0] + Twice().apply((x,))[0]).backward()
    assert (to_host(x.grad) == 4).all()


class Double(kusari.FunctionNode):
    def __init__(self, direct):
        self.direct = direct

    def forward_chainerx(self, inputs):
        return self.direct(inputs)

    def forward(self, inputs):
        return (module_of(inputs[0]).add(inputs[0], inputs[0]),)

    def backward(self, indexes, grad_outputs):
        return (grad_outputs[0] * 2,)


@pytest.mark.parametrize(
    ("direct", "factor"), [(lambda xs: (xs[0] * 3,), 3), (lambda xs: kusari.Fallback, 2)]
)
def test_forward_chainerx_differentiates_itself_or_falls_back(direct, factor, device):
    x = kusari.Variable(*values(device, 1))
    (y,) = Double(direct).apply((x,))
    F.sum(y).backward()
    testing.assert_allclose(y.array, to_host(x.array) * factor)
    assert (to_host(x.grad) == factor).all()
    assert not Double(direct).apply((x.array,))[0].requires_grad


def test_forward_chainerx_is_for_its_devices_and_returns_a_tuple():
    node = Double(lambda xs: xs[0])
    assert node.apply((numpy.ones(1),))[0].array == 2
    assert node.chainerx_device is None
    with pytest.raises(TypeError, match="Double: forward_chainerx must return a tuple"):
        Double(lambda xs: xs[0]).apply((HOST.send(numpy.ones(1)),))


class Heavy(kusari.UpdateRule):
    """It updates some arrays in place, and replaces others."""

    def init_state(self, param):
        xp = module_of(param.array)
        self.state.update(v=xp.zeros_like(param.array), total=xp.zeros_like(param.array))

    def update_core_cpu(self, param):
        xp = module_of(param.grad)
        xp.add(self.state["v"], param.grad, out=self.state["v"])
        self.state["total"] = self.state["total"] + 1
        param.array -= self.state["v"] / self.state["total"]
        param.array = param.array * 0.5

    update_core_gpu = update_core_cpu


class Clipped(kusari.optimizers.sgd.MomentumSGDRule):
    def update_core(self, param):
        module_of(param.grad).clip(param.grad, -0.5, 0.5, out=param.grad)
        super().update_core(param)


@pytest.mark.parametrize("rule", [Heavy, Clipped])
def test_an_update_rule_gets_views(rule, device):
    def train(where):
        param = kusari.Parameter(numpy.arange(3.0)).to_device(where)
        param.update_rule = rule()
        for _ in range(3):
            param.cleargrad()
            F.sum(param * param).backward()
            param.update()
        return param.array, param.grad, *param.update_rule.state.values()

    for got, want in zip(train(device), train("@numpy"), strict=True):
        assert got.device is device
        testing.assert_allclose(got, want)


def test_a_rule_that_raises_leaves_the_parameter_on_its_device(device):
    param = kusari.Parameter(numpy.ones(2)).to_device(device)
    array, param.update_rule = param.array, kusari.UpdateRule()
    with pytest.raises(NotImplementedError):
        param.update()
    assert param.array is array
    assert param.device is device


def test_update_core_chainerx_gets_the_arrays_themselves(device):
    class Direct(kusari.UpdateRule):
        def update_core_chainerx(self, param):
            self.seen = param.array.device

    param = kusari.Parameter(numpy.ones(2)).to_device(device)
    param.update_rule = Direct()
    param.update()
    assert param.update_rule.seen is device


def test_an_initializer_gets_a_numpy_array(device):
    link = L.Linear(2, initialW=lambda array: numpy.fill_diagonal(array, array.fill(0) or 3))
    y = link.to_device(device)(device.send(numpy.ones((1, 2), "f")))
    assert to_host(y.array).tolist() == [[3, 3]]


def test_a_plain_converter_gets_a_number(device):
    def convert(batch, number):
        assert number == (-1 if device is HOST else 1)
        x = kusari.dataset.to_device(number, numpy.array(batch))
        return {"x": x, "rows": [x[0]], "count": len(batch)}

    got = call_converter(convert, [[1.0], [2.0]], device)
    assert (got["x"].device, got["rows"][0].device, got["count"]) == (device, device, 2)
