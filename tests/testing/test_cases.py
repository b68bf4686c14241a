"""The ready-made test cases pass right code, and fail each kind of wrong code."""

import unittest

import numpy
import pytest

import kusari
from kusari import functions as F
from kusari import links as L
from kusari import testing


class Cube(kusari.FunctionNode):
    def __init__(self, fault):
        self.fault = fault

    def forward(self, inputs):
        self.retain_inputs((0,))
        (x,) = inputs
        y = x**3
        if self.fault == "overwrites":
            x[...] = 0
        faulty = {"value": y + 0.01, "dtype": y.astype("d"), "shape": y[None]}
        return (faulty.get(self.fault, y),)

    def backward(self, indexes, gys):
        (x,) = self.get_retained_inputs()
        if self.fault == "second":
            x = x.array
        return ((3.1 if self.fault == "first" else 3) * x * x * gys[0],)


def cube_case(fault):
    class Case(testing.FunctionTestCase):
        def generate_inputs(self):
            return (numpy.random.uniform(0.5, 1, (2, 3)).astype("f"),)

        def forward(self, inputs, device):
            return Cube(fault).apply(inputs)

        def forward_expected(self, inputs):
            return (inputs[0] ** 3,)

    return Case


def failures(cls, error):
    """The names of the tests of ``cls`` that raise ``error``."""
    names = []
    for name in unittest.defaultTestLoader.getTestCaseNames(cls):
        try:
            cls(name).debug()
        except error:
            names.append(name.removeprefix("test_"))
    return names


@pytest.mark.parametrize(
    ("fault", "failing"),
    [(None, []), ("value", ["forward"]), ("first", ["backward"]), ("second", ["double_backward"])],
)
def test_each_fault_fails_its_own_test(fault, failing):
    assert failures(cube_case(fault), testing.FunctionTestError) == failing


@pytest.mark.parametrize(
    ("fault", "message"),
    [("dtype", "float64"), ("shape", r"\(1, 2, 3\)"), ("overwrites", "input 0 was changed")],
)
def test_forward_faults_that_leave_the_values_right(fault, message):
    with pytest.raises(testing.FunctionTestError, match=message):
        cube_case(fault)().test_forward()


@pytest.mark.parametrize("contiguous", [None, "C"])
def test_inputs_have_gaps_unless_asked_otherwise(contiguous):
    seen = []

    class Case(cube_case(None)):
        def forward(self, inputs, device):
            seen.append(inputs[0].array.flags.c_contiguous)
            return super().forward(inputs, device)

    Case.contiguous = contiguous
    Case().test_forward()
    assert seen == [contiguous == "C"]


def test_kinks_are_dodged_but_not_forever():
    class Case(testing.FunctionTestCase):
        dodge_nondifferentiable = True

        def generate_inputs(self):
            return (numpy.array([next(self.points, 0.0)]),)

        def forward(self, inputs, device):
            return (F.relu(inputs[0]),)

        def forward_expected(self, inputs):
            return (inputs[0].clip(0),)

    Case.points = iter([0.0, 0.0, 1.0])
    Case().test_backward()
    with pytest.raises(testing.FunctionTestError, match="not differentiable"):
        Case().test_backward()


def test_options_belong_to_one_test_and_skip_flags_skip():
    case = cube_case("value")
    lenient = case()
    lenient.check_forward_options.update(atol=0.1)
    lenient.test_forward()
    case.skip_backward_test = True
    with pytest.raises(testing.FunctionTestError):
        case().test_forward()
    with pytest.raises(unittest.SkipTest):
        case().test_backward()


@testing.inject_backend_tests(None, testing.all_backends())
@testing.parameterize({"shape": (2, 3)}, {"shape": ()}, {"shape": (0, 2)})
class TestOnEveryBackend(testing.FunctionTestCase):
    def generate_inputs(self):
        return tuple(numpy.random.uniform(-1, 1, self.shape) for _ in range(2))

    def forward(self, inputs, device):
        a, b = inputs
        assert a.device is device is self.backend_config.device
        return F.tanh(a) * b, a + b

    def forward_expected(self, inputs):
        a, b = inputs
        return numpy.tanh(a) * b, a + b


class LinearCase:
    param_names = ("W", "b")

    def generate_params(self):
        return numpy.random.uniform(-1, 1, (2, 3)), numpy.random.uniform(-1, 1, 2)

    def create_link(self, initializers):
        return L.Linear(None, 2, False, *initializers)

    def generate_inputs(self):
        return (numpy.random.uniform(-1, 1, (4, 3)).astype("f"),)

    def forward_expected(self, link, inputs):
        return (inputs[0] @ link.W.array.T + link.b.array,)

    def get_initializers(self):
        return [2, kusari.initializers.One()], [testing.InitializerArgument(None, 0)]


@testing.inject_backend_tests(None, testing.all_backends())
class TestLinear(LinearCase, testing.LinkTestCase):
    pass


@testing.inject_backend_tests(None, testing.all_backends())
class TestLinearInitializers(LinearCase, testing.LinkInitializersTestCase):
    pass


@pytest.mark.parametrize(
    ("forward", "failing"),
    [
        (lambda link, x: link(x) + 0.01, ["forward"]),
        (lambda link, x: F.linear(x, link.W, link.b.array), ["backward"]),
    ],
)
def test_a_wrong_link_fails(forward, failing):
    class Case(LinearCase, testing.LinkTestCase):
        def create_link(self, initializers):
            return L.Linear(3, 2, False, *initializers)

        def forward(self, link, inputs, device):
            return (forward(link, *inputs),)

    assert failures(Case, testing.LinkTestError) == failing


def test_an_ignored_initializer_fails():
    class Case(LinearCase, testing.LinkInitializersTestCase):
        def create_link(self, initializers):
            return L.Linear(3, 2, initial_bias=initializers[1])

    with pytest.raises(testing.LinkTestError, match="W does not follow"):
        Case().test_initializers()


@pytest.mark.parametrize(
    ("fault", "failing"),
    [(None, []), ("value", ["forward"]), ("first", ["backward"]), ("second", ["double_backward"])],
)
def test_the_decorator_for_unary_functions(fault, failing):
    @testing.unary_math_function_unittest(
        lambda x: Cube(fault).apply([x])[0], func_expected=lambda x, dtype: x**3
    )
    class Case(unittest.TestCase):
        pass

    (case,) = (c for c in Case.classes if c.dtype is numpy.float64 and c.shape == (3, 2))
    case.test_forward_gpu = case.test_backward_gpu = case.test_double_backward_gpu = None
    assert len(Case.classes) == 6
    assert failures(case, AssertionError) == [f"{name}_cpu" for name in failing]
