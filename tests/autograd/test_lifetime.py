"""Graphs are freed by reference counts alone, however deep they are."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import kusari
from kusari import Variable
from kusari import functions as F


@pytest.fixture(autouse=True)
def _no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


class Square(kusari.Function):
    def forward(self, inputs):
        self.retain_outputs((0,))
        return (inputs[0] ** 2,)

    def backward(self, inputs, gys):
        return (2 * inputs[0] * gys[0],)


def _chain_and_drop(length):
    x = y = Variable(numpy.zeros(()))
    for _ in range(length):
        y = y + 1
    y.backward()
    return y.item(), float(x.grad)


def test_a_hundred_thousand_operations_on_a_small_stack_without_a_leak():
    _chain_and_drop(10)
    before = sys.getallocatedblocks()
    usual = threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(_chain_and_drop, 100_000).result() == (100_000, 1)
    finally:
        threading.stack_size(usual)
    assert sys.getallocatedblocks() - before < 5000  # the graph had about a million


def test_grad_and_unchain_backward_do_not_recurse():
    x = y = Variable(numpy.zeros(()))
    for _ in range(5 * sys.getrecursionlimit()):
        y = y + 1
    assert kusari.grad([y], [x])[0].item() == 1
    y.unchain_backward()
    assert y.creator is None


@pytest.mark.parametrize("function", [F.tanh, F.exp, lambda x: x * x, lambda x: Square()(x)])
@pytest.mark.parametrize("double", [False, True])
def test_dropping_the_result_frees_nodes_and_what_they_kept(function, double):
    x = Variable(numpy.ones(3))
    h = function(x * 2)
    y = F.sum(h * h)
    gradients = kusari.grad([y], [x], enable_double_backprop=double)
    watched = [weakref.ref(each) for each in (h, h.array, h.node, h.creator, h.creator_node)]
    del h, y, gradients
    assert [each() for each in watched] == [None] * 5


def test_an_array_that_no_gradient_needs_goes_while_the_graph_lives():
    x = Variable(numpy.ones(3))
    h = x + 1
    y, watched = F.sum(h + 1), weakref.ref(h.array)
    del h
    assert watched() is None
    y.backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_unchain_backward_frees_the_history():
    h = F.tanh(Variable(numpy.ones(3)))
    y, watched = F.tanh(h), weakref.ref(h.array)
    del h
    assert watched() is not None
    y.unchain_backward()
    assert watched() is None


def test_a_link_and_its_shared_copy_are_freed_separately():
    link = kusari.links.Linear(2, 2)
    twin = link.copy()
    watched = weakref.ref(link.W)
    del link
    assert watched() is None and twin.W.shape == (2, 2)
