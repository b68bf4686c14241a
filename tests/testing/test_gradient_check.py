import numpy
import pytest

import kusari
from kusari import functions as F
from kusari.gradient_check import (
    NondifferentiableError,
    check_backward,
    check_double_backward,
    numerical_grad,
)
from kusari.testing import assert_allclose


def uniform(*shape, dtype="d"):
    return numpy.random.uniform(0.5, 1, shape).astype(dtype)


class Spoil(kusari.FunctionNode):
    """The identity, whose gradient is multiplied by ``factors``."""

    def __init__(self, factors):
        self.factors = factors

    def forward(self, inputs):
        return inputs

    def backward(self, indexes, gys):
        return (gys[0] * self.factors,)


def spoil(x, factors=1.1):
    return Spoil(factors).apply([x])[0]


def test_numerical_grad_matches_the_formula_and_restores_its_inputs(backend):
    a, b, gy = uniform(3, 2, 2)
    xs = backend.get_array([a.copy(), b.copy()])

    def f():
        x, y = map(kusari.Variable, xs)
        return (x * y * y).array, None

    ga, gb = numerical_grad(f, xs, [backend.get_array(gy), None])
    assert backend.device.is_array_supported(ga)
    assert_allclose(ga, b * b * gy)
    assert_allclose(gb, 2 * a * b * gy)
    assert_allclose(xs[0], a, 0, 0)


def test_numerical_grad_restores_its_input_after_an_error():
    x = numpy.ones(2)
    with pytest.raises(ZeroDivisionError):
        numerical_grad(lambda: 1 / 0, [x], [1])
    assert x.tolist() == [1, 1]


def test_five_points_are_exact_for_a_quartic():
    x = numpy.array(2.0)
    (gx,) = numerical_grad(lambda: (x**4,), [x], [1], eps=0.01, detect_nondifferentiable=True)
    assert gx == pytest.approx(32, rel=1e-12)


@pytest.mark.parametrize("function", [F.relu, F.floor, F.sqrt], ids=["kink", "jump", "edge"])
def test_a_point_without_a_derivative_is_detected(function):
    with numpy.errstate(all="ignore"), pytest.raises(NondifferentiableError, match="output 0"):
        check_backward(function, numpy.zeros(1), uniform(1), detect_nondifferentiable=True)
    check_backward(function, numpy.full(1, 0.5), uniform(1), detect_nondifferentiable=True)


def test_right_gradients_of_inputs_and_parameters_pass(backend):
    link = kusari.links.Linear(3, 2).to_device(backend.device)
    weights = link.W.array
    x, gy, ggx, ggW = backend.get_array(
        [uniform(*shape, dtype="f") for shape in [(4, 3), (4, 2), (4, 3), (2, 3)]]
    )
    check_backward(lambda x: F.tanh(link(x)), x, gy, (link.W, link.b), dtype="d")
    ggs = ggW, None
    check_double_backward(lambda x: F.tanh(link(x)), x, gy, ggx, (link.W, link.b), ggs, dtype="d")
    assert link.W.array is weights


@pytest.mark.parametrize("position", range(0, 100, 9))
def test_one_wrong_element_in_a_hundred_is_found(position):
    factors = numpy.ones(100)
    factors[position] = 1.1
    with pytest.raises(AssertionError, match=r"check_backward: .* slope"):
        check_backward(lambda x: spoil(x, factors), uniform(100), uniform(100))


def test_a_wrong_missing_or_nan_gradient_is_found():
    x, gy, w = uniform(3), uniform(3), kusari.Parameter(uniform(3))
    for wrong in (lambda x: x * spoil(w), lambda x: x * w.array, lambda x: spoil(x, numpy.nan) * w):
        with pytest.raises(AssertionError):
            check_backward(wrong, x, gy, w)


def test_a_step_lost_in_rounding_is_no_pass():
    with pytest.raises(AssertionError):
        check_backward(spoil, numpy.full(1, 1000, "e"), numpy.ones(1, "e"))


def test_a_function_that_is_nan_everywhere_is_no_pass():
    with pytest.raises(AssertionError):
        check_backward(lambda x: x * numpy.nan, uniform(2), uniform(2))


def test_a_loss_needs_no_y_grad_and_labels_no_gradient():
    inputs = uniform(2, 3), numpy.array([0, 2], "i")
    check_backward(F.softmax_cross_entropy, inputs, None)
    check_double_backward(F.softmax_cross_entropy, inputs, None, uniform(2, 3))


def test_no_grads_is_a_claim_that_is_checked():
    inputs, gy = (uniform(2), uniform(2)), uniform(2)
    check_backward(lambda a, b: a * b.array, inputs, gy, no_grads=[False, True])
    with pytest.raises(RuntimeError, match="input 1 is in no_grads"):
        check_backward(lambda a, b: a * b, inputs, gy, no_grads=[False, True])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0}, "positive eps"),
        ({"dtype": "i"}, "floating-point dtype"),
        ({"no_grads": []}, "expected 1 no_grads"),
        ({"y_grad": None}, "without y_grad"),
        ({"y_grad": (None, None)}, "expected 1 output gradients"),
    ],
)
def test_bad_arguments_are_not_taken_for_wrong_gradients(options, message):
    with pytest.raises(ValueError, match=message):
        check_backward(F.exp, uniform(2), **{"y_grad": uniform(2), **options})
