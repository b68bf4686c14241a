"""Arrays that track gradients, by themselves and together with Variables."""

import copy
import gc
import operator
import pickle
import weakref

import numpy
import pytest
from chainerx_api_support import chx, device  # noqa: F401

import kusari
import kusari.functions as F


@pytest.fixture
def x(device):
    return chx.array([1, 2, 3], "f", device=device).require_grad()


def test_backward_starts_from_ones_and_accumulates(x):
    assert x.grad is None and x.is_grad_required()
    y = x * x
    assert y.is_backprop_required() and not y.is_grad_required()
    y.backward()
    chx.backward([y, x * 10])
    assert x.grad.tolist() == [14, 18, 22] and not x.grad.is_backprop_required()
    x.cleargrad()
    assert x.grad is None


def test_backward_starts_from_a_gradient_that_was_set_and_keeps_it(x):
    y, seed = x * 2, chx.full_like(x, 5)
    y.grad = seed
    y.backward()
    assert x.grad.tolist() == [10, 10, 10] and y.get_grad() is seed


def test_backward_from_a_leaf_or_a_view_of_it(x):
    x.reshape(3).squeeze().backward()
    x.view().backward()
    assert x.grad.tolist() == [2, 2, 2]
    x.set_grad(None)
    x.backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_a_result_keeps_its_gradient_only_if_asked(x):
    h = x * 2
    y = (h * h).sum()
    with pytest.raises(chx.GradientError, match="require_grad"):
        h.get_grad()
    h.require_grad()
    y.backward()
    y.backward()
    assert h.grad.tolist() == [8, 16, 24] and x.grad.tolist() == [16, 32, 48]


def test_double_backprop(x):
    (x**3).backward(enable_double_backprop=True)
    slope = x.grad
    x.cleargrad()
    slope.backward()
    assert slope.tolist() == [3, 12, 27] and x.grad.tolist() == [6, 12, 18]


def test_grad_leaves_the_gradients_alone(x):
    h, unused = x * 2, chx.ones_like(x)
    y = h * h
    gx, gh, nothing = chx.grad([y], [x, h, unused], grad_outputs=[-unused])
    assert (gx.tolist(), gh.tolist(), nothing) == ([-8, -16, -24], [-4, -8, -12], None)
    assert x.grad is None
    (gx,) = chx.grad([y], [x], enable_double_backprop=True)
    chx.grad([gx], [x], set_grad=True)
    assert x.grad.tolist() == [8, 8, 8]


def test_the_modes_are_the_cores(x):
    with chx.no_backprop_mode():
        assert not (chx.is_backprop_required() or kusari.config.enable_backprop)
        results = x * 2, x[1:], x.reshape(3), x.squeeze(), x.view(), chx.sort(x)
        assert not any(y.is_backprop_required() for y in results)
        with chx.force_backprop_mode():
            assert (x * 2).is_backprop_required()
    with kusari.no_backprop_mode():
        assert not chx.exp(x).is_backprop_required()
    assert chx.is_backprop_required()


def test_what_is_not_smooth_tracks_nothing(x):
    for y in (x > 1, x.argmax(), x.astype("i"), chx.floor(x), chx.zeros_like(x), x.any()):
        assert not y.is_backprop_required()


def test_gradients_cross_dtypes_and_devices(x):
    y = x.to_device("native:1") * chx.array([1, 2, 3], device="native:1") + numpy.float64([1, 1, 1])
    y.backward()
    assert y.dtype == "d" and x.grad.dtype == "f" and x.grad.device is x.device
    assert x.grad.tolist() == [1, 2, 3]


def test_numpy_operands_on_the_left_keep_the_graph(x):
    (numpy.float32(2) * x + numpy.ones(3, "f") / x).backward()
    assert x.grad.tolist() == pytest.approx([1, 1.75, 2 - 1 / 9])


def test_writes_in_place_are_refused(x):
    plain = chx.zeros_like(x)
    for write in (
        lambda: operator.iadd(x, 1),
        lambda: operator.imul(plain, x),
        lambda: operator.setitem(x, 0, 1),
        lambda: operator.setitem(plain, [0], x[0]),
        lambda: x.fill(0),
        lambda: chx.copyto(x, plain),
        lambda: chx.exp(plain, out=x),
        lambda: chx.put(x, [0], 9),
    ):
        with pytest.raises(chx.GradientError, match="in place"):
            write()
    assert x.tolist() == [1, 2, 3] and not plain.any()


def test_as_grad_stopped(x):
    view, separate = x.as_grad_stopped(), x.as_grad_stopped(copy=True)
    view += 1
    (x * view).backward()
    assert x.tolist() == x.grad.tolist() == [2, 3, 4] and separate.tolist() == [1, 2, 3]


def test_a_numpy_function_without_a_gradient_says_so(x):
    y = chx.median(x)
    assert y.item() == 2
    with pytest.raises(chx.GradientError, match="median has no gradient"):
        y.backward()


def test_bad_gradients(x):
    for gradient in (x[:2], x.astype("d"), x.to_device("native:1"), numpy.ones(3, "f")):
        with pytest.raises(chx.GradientError, match=r"float32 \(3,\) on"):
            x.grad = gradient
    with pytest.raises(chx.GradientError, match="require_grad first"):
        x.as_grad_stopped().cleargrad()
    with pytest.raises(chx.GradientError, match="one graph"):
        x.require_grad("other")
    with pytest.raises(chx.GradientError, match="2 grad_outputs"):
        chx.grad([x, x], [x], grad_outputs=[x])


def test_a_variable_shares_the_graph_and_the_gradient(x):
    first, second = kusari.Variable(x), kusari.Parameter(x)
    F.sum(first * second + F.square(x) + second * x.astype("d")).backward()
    assert x.grad.tolist() == first.grad.tolist() == second.grad.tolist() == [6, 12, 18]
    assert not first.array.is_backprop_required()
    first.cleargrad()
    assert x.grad is None
    with pytest.raises(ValueError, match="tracks gradients"):
        kusari.Variable(x, requires_grad=False)


def test_a_variable_outlives_its_array(device):
    variable = kusari.Variable(chx.ones(2, "f", device).require_grad())
    (variable * 3).backward()
    assert variable.grad.tolist() == [3, 3]


def test_chx_array_leads_into_a_link_and_out_of_it(x):
    link = kusari.links.Linear(3, 1, initialW=2).to_device(x.device)
    link.cleargrads()
    (link(x[None]).chx_array + link.W.chx_array.sum()).backward()
    assert x.grad.tolist() == [2, 2, 2] and link.W.grad.tolist() == [[2, 3, 4]]
    assert not kusari.as_variable(x.as_grad_stopped()).chx_array.is_backprop_required()
    with pytest.raises(ValueError, match="@numpy"):
        _ = kusari.Variable(numpy.ones(1)).chx_array


def test_an_array_whose_variable_moved_is_refused(x):
    kusari.Variable(x).to_cpu()
    with pytest.raises(chx.GradientError, match="chx_array again"):
        x * 2


def test_copies_and_pickles_have_the_values_only(x):
    for twin in (copy.deepcopy(x * 1), pickle.loads(pickle.dumps(x))):
        assert twin.tolist() == [1, 2, 3] and not twin.is_backprop_required()


def test_a_graph_is_freed_without_the_collector(device):
    gc.disable()
    try:
        x = chx.ones(3, "f", device).require_grad()
        h = chx.tanh(x).require_grad()
        y = kusari.Variable(h * h).chx_array
        y.grad = h * 2
        y.backward(enable_double_backprop=True)
        variables = [kusari.as_variable(each) for each in (x, h, y, x.grad)]
        references = [weakref.ref(each) for v in variables for each in (v, v.node)]
        del x, h, y, variables
        assert not any(reference() for reference in references)
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:kusari.compile runs")
def test_a_compiled_function_keeps_the_graph_of_a_tracking_array(x):
    given = kusari.compile(lambda a: F.sum(a * a))
    enclosed = kusari.compile(lambda a: F.sum(a * x + x * x))
    for _ in range(3):
        x.cleargrad()
        (given(x) + enclosed(kusari.Variable(chx.ones_like(x)))).backward()
        assert x.grad.tolist() == [5, 9, 13]
