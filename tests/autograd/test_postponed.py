"""Weights that many time steps share get their gradients from a few large products."""

import numpy
import pytest

import kusari
import kusari.functions as F
from kusari import testing

STEPS, WORDS, UNITS = 30, 24, 16


@pytest.fixture
def problem():
    table, W = numpy.random.uniform(-1, 1, (2, WORDS, UNITS))
    ids = numpy.random.randint(-1, WORDS, (STEPS, 2))
    return table, W, ids, numpy.random.uniform(-1, 1, (STEPS, 2, WORDS))


def loss_of(table, W, ids, gys):
    steps = zip(ids, gys, strict=True)
    return sum(F.sum(F.linear(F.embed_id(each, table, -1), W) * gy) for each, gy in steps)


def exact(table, W, ids, gys):
    hot = ids[..., None] == numpy.arange(WORDS)
    return numpy.einsum("tnv,tno,ou->vu", hot, gys, W), numpy.einsum(
        "tno,tnu->ou", gys, hot @ table
    )


@pytest.mark.parametrize("way", ["backward", "grad", "double", "debug", "not a leaf"])
def test_gradients(backend, problem, way):
    table, W, ids, gys = problem
    arrays = backend.device.send([table.astype("f"), W.astype("f"), ids, gys.astype("f")])
    leaves = [kusari.Variable(each) for each in arrays[:2]]
    with kusari.using_config("debug", way == "debug"):
        loss = loss_of(*(each * 1 if way == "not a leaf" else each for each in leaves), *arrays[2:])
        if way == "grad":
            kusari.grad([loss], leaves, set_grad=True)
        else:
            loss.backward(enable_double_backprop=way == "double")
    for leaf, expected in zip(leaves, exact(*problem), strict=True):
        testing.assert_allclose(leaf.grad, expected)


def test_one_weight_in_both_roles(problem):
    table, _, ids, gys = problem
    tied = kusari.Variable(table)
    loss_of(tied, tied, ids, gys).backward()
    testing.assert_allclose(tied.grad, sum(exact(table, table, ids, gys)))


def test_steps_are_gathered_within_a_bound(problem):
    table, W, ids, gys = problem
    loss = loss_of(kusari.Variable(table), kusari.Variable(W), ids, gys)
    with kusari.profile() as p:
        loss.backward()
    # The first step, then 12 steps at a time, whose rows are as large as the table.
    assert sum(span.name == "embedding_grad" for span in p.spans) == 4
