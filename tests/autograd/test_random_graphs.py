"""Random graphs full of shared inputs, views and gradients that are passed through."""

import itertools

import numpy
import pytest

import kusari
from kusari import functions as F

SHAPE = (3, 3)


class PassThrough(kusari.Function):
    """Hands one gradient array to both inputs."""

    def forward(self, inputs):
        return (inputs[0] + inputs[1],)

    def backward(self, inputs, gys):
        return gys[0], gys[0]


class Fused(kusari.FunctionNode):
    """Adds to earlier gradients by itself, and returns its own ``gy`` if there are none."""

    def forward(self, inputs):
        return (inputs[0] + inputs[1],)

    def backward_accumulate(self, indexes, gys, earlier):
        return tuple(gys[0] if each is None else each + gys[0] for each in earlier)


#: Each is the same operation on Variables and on complex arrays.
STEPS = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - b,) * 2,
    (lambda a, b: a * b,) * 2,
    (lambda a, b: a @ b / 3,) * 2,
    (lambda a, b: a.T,) * 2,
    (lambda a, b: a.reshape(9).reshape(SHAPE),) * 2,
    (lambda a, b: a[::-1],) * 2,
    (lambda a, b: a[0] + b,) * 2,
    (lambda a, b: F.identity(a), lambda a, b: a),
    (lambda a, b: F.tanh(a), lambda a, b: numpy.tanh(a)),
    (lambda a, b: F.broadcast_to(F.sum(a), SHAPE), lambda a, b: numpy.full(SHAPE, a.sum())),
    (lambda a, b: F.split_axis(F.concat([a, b]), 2, 1)[1], lambda a, b: b),
    (lambda a, b: Fused().apply([a, b])[0], lambda a, b: a + b),
    (lambda a, b: PassThrough()(a, b), lambda a, b: a + b),
]


class Graph:
    """Three leaves, a dozen steps, and seed gradients for the last two results."""

    def __init__(self, seed):
        rng = numpy.random.default_rng(seed)
        self.arrays = [rng.uniform(-0.5, 0.5, SHAPE) for _ in range(3)]
        self.seeds = [rng.uniform(-1, 1, SHAPE) for _ in range(2)]
        self.program = [
            (STEPS[rng.integers(len(STEPS))], *rng.integers(n, size=2)) for n in range(3, 15)
        ]

    def run(self, leaves, on_arrays=False):
        values = list(leaves)
        for step, a, b in self.program:
            values.append(step[on_arrays](values[a], values[b]))
        return values

    def exact_gradient(self, leaf):
        """By the complex step, which has no cancellation error."""
        gradient = numpy.zeros(SHAPE)
        for index in numpy.ndindex(SHAPE):
            moved = [array.astype(complex) for array in self.arrays]
            moved[leaf][index] += 1e-30j
            outputs = self.run(moved, on_arrays=True)[-2:]
            gradient[index] = numpy.sum(numpy.multiply(outputs, self.seeds)).imag / 1e-30
        return gradient

    def assert_right(self, gradients, offset=0):
        for leaf, actual in enumerate(gradients):
            actual = numpy.zeros(SHAPE) if actual is None else kusari.as_array(actual)
            expected = self.exact_gradient(leaf) + offset
            numpy.testing.assert_allclose(kusari.backend.to_host(actual), expected, 1e-10, 1e-12)


def assert_apart(gradients, held):
    gradients = [each for each in gradients if each is not None]
    pairs = [*itertools.combinations(gradients, 2), *itertools.product(gradients, held)]
    assert not any(numpy.shares_memory(a, b) for a, b in pairs)
    assert all(each.flags.writeable for each in gradients)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_backward_is_right_and_touches_nothing_that_the_user_holds(seed, double):
    graph = Graph(seed)
    leaves = [kusari.Variable(array) for array in graph.arrays]
    values = graph.run(leaves)
    held = [*graph.seeds, *(value.array for value in values)]
    before = [array.copy() for array in held]
    kusari.backward(values[-2:], graph.seeds, enable_double_backprop=double)
    graph.assert_right([leaf.grad for leaf in leaves])
    assert_apart([leaf.grad for leaf in leaves], held)
    numpy.testing.assert_array_equal(held, before)


@pytest.mark.parametrize("seed", range(60, 90))
def test_one_earlier_gradient_array_on_all_leaves_stays_as_it_was(seed):
    graph, earlier = Graph(seed), numpy.ones(SHAPE)
    leaves = [kusari.Variable(array, grad=earlier) for array in graph.arrays]
    kusari.backward(graph.run(leaves)[-2:], graph.seeds)
    graph.assert_right([leaf.grad for leaf in leaves], offset=1)
    assert (earlier == 1).all()


@pytest.mark.parametrize("seed", range(90, 120))
def test_grad_gives_separate_arrays_for_leaves_and_intermediates(seed):
    graph = Graph(seed)
    values = graph.run([kusari.Variable(array) for array in graph.arrays])
    gradients = kusari.grad(values[-2:], values, graph.seeds)
    graph.assert_right(gradients[:3])
    assert_apart(map(kusari.as_array, gradients), graph.seeds)


@pytest.mark.parametrize("seed", range(120, 130))
def test_on_every_backend(backend, seed):
    graph = Graph(seed)
    leaves = [kusari.Variable(array).to_device(backend.device) for array in graph.arrays]
    kusari.backward(graph.run(leaves)[-2:], backend.get_array(graph.seeds))
    graph.assert_right([leaf.grad for leaf in leaves])
