import numpy
import pytest
from support import assert_close, check, uniform

import kusari
from kusari import functions as F
from kusari.errors import InvalidType


@pytest.mark.parametrize(
    ("a", "b"),
    [((2, 3), (3, 4)), ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 3), (3,)), ((2, 1, 2, 3), (3, 3, 4))],
)
def test_matmul(backend, a, b):
    check(backend, F.matmul, numpy.matmul, uniform(*a), uniform(*b))


@pytest.mark.parametrize(
    ("a", "b"), [((2, 5, 3, 3), (3, 3)), ((3, 3), (2, 3, 3)), ((0, 3, 3), (3, 3))]
)
@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True)])
def test_one_matrix_beside_a_stack(backend, a, b, flags):
    def reference(a, b):
        return (a.mT if flags[0] else a) @ (b.mT if flags[1] else b)

    check(backend, lambda a, b: F.matmul(a, b, *flags), reference, uniform(*a), uniform(*b))


def test_matmul_of_transposes(backend):
    a, b = uniform(5, 3, 2), uniform(4, 3)
    check(backend, lambda a, b: F.matmul(a, b, True, True), lambda a, b: a.mT @ b.T, a, b)


@pytest.mark.parametrize(
    ("shape", "axes"), [((4, 6), 1), ((4, 2, 3), 1), ((2, 4, 6), 2), ((0, 6), 1)]
)
def test_linear(backend, shape, axes):
    def reference(x, W, b):
        return x.reshape(*shape[:axes], 6) @ W.T + b

    arrays = uniform(*shape), uniform(5, 6), uniform(5)
    check(backend, lambda x, W, b: F.linear(x, W, b, axes), reference, *arrays)


def test_linear_without_bias(backend):
    check(backend, F.linear, lambda x, W: x @ W.T, uniform(4, 6), uniform(5, 6))


def test_mismatched_shapes_are_named():
    with pytest.raises(InvalidType, match=r"Linear.*\(4, 6\), float64 \(5, 7\)"):
        F.linear(uniform(4, 6), uniform(5, 7))
    with pytest.raises(InvalidType, match=r"MatMul.*\(4, 6\), float64 \(5, 7\)"):
        F.matmul(uniform(4, 6), uniform(5, 7))


def test_batch_matmul(backend):
    def reference(a, b):
        return a[:, None] @ b

    a, b = uniform(2, 3), uniform(2, 3, 4)
    with pytest.warns(DeprecationWarning, match="batch_matmul"):
        check(backend, lambda a, b: F.batch_matmul(a, b, transa=True), reference, a, b)


@pytest.mark.parametrize("dtypes", ["fdf", "fdd", "efe", "dff"])
def test_linear_takes_a_bias_in_the_dtype_of_x_or_w(backend, dtypes):
    x, W, b = arrays = uniform(2, 3), uniform(4, 3), uniform(4)
    inputs = [
        kusari.Variable(backend.get_array(each.astype(dtype)))
        for each, dtype in zip(arrays, dtypes, strict=True)
    ]
    y = F.linear(*inputs)
    assert_close(y, x @ W.T + b, 1e-2)
    gradients = kusari.grad([F.sum(y)], inputs)
    assert [each.dtype.char for each in (y, *gradients)] == [dtypes[0], *dtypes]
    assert_close(gradients[2], [2.0] * 4)
