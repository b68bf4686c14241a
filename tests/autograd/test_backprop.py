"""What backward and grad compute, and where they leave it."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import kusari
from kusari import Variable
from kusari import functions as F


def variable(values, **options):
    return Variable(numpy.array(values, "f"), **options)


def test_both_operands_of_a_sum_get_a_buffer_of_their_own(backend):
    link = kusari.Link()
    with link.init_scope():
        link.a, link.b = kusari.Parameter(1, ()), kusari.Parameter(1, ())
    link.to_device(backend.device)
    optimizer = kusari.optimizers.SGD(1).setup(link)
    optimizer.add_hook(kusari.optimizer_hooks.WeightDecay(0.5))
    optimizer.update(lambda: link.a + link.b)
    assert (link.a.item(), link.b.item()) == (-0.5, -0.5)


def test_retained_gradients_share_no_memory():
    a, b = variable([1, 2]), variable([3, 4])
    h, g = a * 1, b * 1
    y = h + g
    y.grad = seed = numpy.ones(2, "f")
    y.backward(retain_grad=True)
    assert y.grad is seed
    for each in (h, g, a, b):
        each.grad *= 3
    assert [each.grad.tolist() for each in (y, h, g, a, b)] == [[1, 1]] + [[3, 3]] * 4


def test_several_elements_need_a_seed_gradient():
    x = variable([1, 2])
    with pytest.raises(RuntimeError, match=r"backward: .* shape \(2,\) and no grad"):
        (x * 2).backward()
    assert x.grad is None


def test_a_seed_gradient_is_used_up_but_not_changed():
    x, seed = variable([1, 2]), numpy.array([10, 100], "f")
    y = x + x + x
    y.grad = seed
    y.backward()
    assert (x.grad.tolist(), seed.tolist(), y.grad) == ([30, 300], [10, 100], None)


def test_one_element_with_axes_starts_from_one_with_a_warning():
    x = variable([[3]])
    with pytest.warns(DeprecationWarning, match="F.sum"):
        (x * x).backward()
    assert x.grad.tolist() == [[6]]


def test_a_gradient_set_on_a_sibling_output_counts():
    x = variable([1, 2])
    a, b = F.split_axis(x, 2, 0)
    a.grad, b.grad = numpy.array([1], "f"), numpy.array([5], "f")
    a.backward()
    assert (x.grad.tolist(), a.grad, b.grad) == ([1, 5], None, None)


def test_a_gradient_set_on_the_path_is_neither_used_nor_lost():
    x = variable(1)
    h = x * 2
    h.grad = held = numpy.array(100, "f")
    (h * 3).backward()
    assert x.grad == 6 and h.grad is held


def test_gradients_add_up_across_passes_without_writing_to_the_earlier_array():
    x = variable([1, 2])
    F.sum(x * 2).backward()
    first = x.grad
    F.sum(x * 3).backward()
    assert (first.tolist(), x.grad.tolist()) == ([2, 2], [5, 5])


def test_constants_get_no_gradient():
    x, c = variable(2), variable(3, requires_grad=False)
    (x * c).backward()
    assert (x.grad, c.grad, (c * c).requires_grad) == (3, None, False)


def test_no_backprop_mode_records_nothing_and_force_undoes_it():
    x = variable(2)
    with kusari.no_backprop_mode():
        cut = x * x
        with kusari.force_backprop_mode():
            recorded = x * x
    assert cut.creator is None
    (recorded + cut).backward()
    assert x.grad == 4


def test_loss_scale_multiplies_the_gradient():
    x = variable(2)
    (x * x).backward(loss_scale=8)
    assert x.grad == 32


def test_backward_from_several_outputs_of_which_one_feeds_the_other():
    x = variable(2)
    h = x * x
    kusari.backward([h * 3, h], [variable(1), variable(10)])
    assert x.grad == 4 * 13


def test_grad_leaves_attributes_alone_unless_asked():
    x, unused = variable(3), variable(1)
    h = x * x
    y = h * h
    gx, gh, none = kusari.grad([y], [x, h, unused])
    assert (gx.item(), gh.item(), none, x.grad, h.grad) == (108, 18, None, None, None)
    kusari.grad([y], [x], set_grad=True)
    assert (x.grad, h.grad) == (108, None)
    kusari.grad([y], [x], retain_grad=True)
    assert h.grad == 18


def test_grad_inputs_flow_on_even_where_no_output_depends_on_them():
    x = variable(1)
    h = x * 2
    gx, gh = kusari.grad([x * 5], [x, h], grad_inputs=[variable(1000), variable(10)])
    assert (gx.item(), gh.item()) == (1025, 10)


def test_grad_runs_only_the_functions_between_inputs_and_outputs():
    class Unwanted(kusari.FunctionNode):
        def forward(self, inputs):
            return inputs

        def backward(self, indexes, gys):
            pytest.fail("backward ran off the path")

    x = variable(2)
    (other,) = Unwanted().apply([variable(7)])
    assert kusari.grad([x * other], [x])[0].item() == 7


def test_derivatives_of_any_order(backend):
    x = Variable(backend.get_array(numpy.array(2.0)))
    y = x**4
    for expected in (32, 48, 48, 24):
        (y,) = kusari.grad([y], [x], enable_double_backprop=True)
        assert y.item() == pytest.approx(expected)


def test_grad_var_has_a_history_only_under_double_backprop():
    x = variable(3)
    (x * x * x).backward()
    assert x.grad_var.creator is None
    x.cleargrad()
    (x * x * x).backward(enable_double_backprop=True)
    gx = x.grad_var
    x.cleargrad()
    gx.backward()
    assert (gx.item(), x.grad) == (27, 18)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, y: kusari.grad(y, [x]), TypeError, "tuple or list of outputs"),
        (lambda x, y: kusari.grad([y], [x.array]), TypeError, r"Variable as inputs\[0\]"),
        (lambda x, y: kusari.grad([y], [x], []), ValueError, "1 grad_outputs, got 0"),
        (lambda x, y: kusari.grad([y], [x], [numpy.ones(3, "f")]), ValueError, r"shape \(2,\)"),
        (lambda x, y: kusari.backward([y], [numpy.ones(2)]), TypeError, "dtype float32"),
        (lambda x, y: Variable().backward(), ValueError, "no array"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    x = variable([1, 2])
    with pytest.raises(error, match=message):
        call(x, x * 2)
    assert x.grad is None


def test_unchain_makes_one_leaf():
    x = variable(2)
    h = x * x
    y = h * x
    h.unchain()
    y.backward()
    assert (x.grad, h.grad) == (4, 2)


def test_unchain_backward_truncates_history_but_not_what_follows():
    w, h = variable(2), variable(1)
    states = [h := h * w for _ in range(3)]
    h.unchain_backward()
    assert [each.creator for each in states] == [None] * 3
    (h * w).backward()
    assert_array_equal([w.grad, h.grad], [8, 2])


def test_a_sibling_counts_with_a_grad_that_was_set_but_not_one_that_was_retained():
    x = Variable(numpy.ones(2, "f"))
    a, b = F.separate(x)
    a.backward(retain_grad=True)
    for retain in (True, False):
        x.cleargrad()
        b.backward(retain_grad=retain)
        assert x.grad.tolist() == [0, 1]
    x.cleargrad()
    a.grad = numpy.array(5, "f")
    b.backward()
    assert x.grad.tolist() == [5, 1]


@pytest.mark.parametrize("wrap", [numpy.asarray, kusari.Variable])
def test_a_seed_gradient_is_not_taken_for_retain_grad(wrap):
    x = kusari.Variable(numpy.array(1, "f"))
    with pytest.raises(TypeError, match=r"set \.grad"):
        (x * 2).backward(wrap(numpy.array(5, "f")))
    assert x.grad is None
