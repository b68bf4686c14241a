import tracemalloc

import numpy
import pytest
from support import assert_close, check, uniform

from kusari import functions as F
from kusari import utils
from kusari.errors import IndexOutOfRange, InvalidType

# Two matrices (2, 3): unsorted, with a repeated position and with padding.
ROWS = numpy.array([[1, 0, 1, 0], [0, -1, 1, -1]], "i")
COLUMNS = numpy.array([[2, 0, 2, 1], [1, -1, 0, -1]], "i")


def dense(values, rows, columns):
    cells = (rows[..., None, None] == numpy.arange(2)[:, None]) & (
        columns[..., None, None] == numpy.arange(3)
    )
    return (values[..., None, None] * cells).sum(-3)


@pytest.mark.parametrize("batch", [1, slice(None)])
@pytest.mark.parametrize("sparse_first", [True, False])
@pytest.mark.parametrize(("transa", "transb"), [(False, False), (False, True), (True, True)])
def test_sparse_matmul(backend, batch, sparse_first, transa, transb):
    order, rows = 1 if sparse_first else -1, ROWS[batch]
    flip_sparse, flip_dense = (transa, transb)[::order]
    shape = (3 if sparse_first != flip_sparse else 2, 4)[:: order * (-1 if flip_dense else 1)]

    def ours(values, rows, columns, other):
        sparse = utils.CooMatrix(values, rows, columns, (2, 3))
        return F.sparse_matmul(*(sparse, other)[::order], transa, transb)

    def reference(values, rows, columns, other):
        a, b = (dense(values, rows, columns), other)[::order]
        return (a.mT if transa else a) @ (b.mT if transb else b)

    other = uniform(*rows.shape[:-1], *shape)
    check(backend, ours, reference, uniform(*rows.shape), rows, COLUMNS[batch], other)


def test_padding_is_ignored_beside_infinities():
    sparse = utils.to_coo(numpy.array([[0.0, 2]]), ldnz=3)
    with numpy.errstate(invalid="ignore"):
        assert_close(F.sparse_matmul(sparse, numpy.array([[numpy.inf], [3]])), [[6]])


def test_memory_follows_the_entries_not_their_product_with_the_width():
    size, entries, width = 2000, 100_000, 32
    rows, columns = numpy.random.randint(size, size=(2, entries))
    sparse = utils.CooMatrix(numpy.ones(entries), rows, columns, (size, size), requires_grad=True)
    tracemalloc.start()
    y = F.sparse_matmul(sparse, numpy.ones((size, width)))
    F.sum(y).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < entries * width * 8 / 2
    assert_close(y[:, 0], numpy.bincount(rows, minlength=size))
    assert_close(sparse.data.grad, numpy.full(entries, width))


@pytest.mark.parametrize("batch", [0, slice(None), slice(0)])
def test_dense_and_back(backend, batch):
    values, rows, columns = (each[batch] for each in (uniform(2, 4), ROWS, COLUMNS))
    x = utils.CooMatrix(*map(backend.get_array, (values, rows, columns)), (2, 3)).to_dense()
    assert_close(x, dense(values, rows, columns))
    sparse = utils.to_coo(x, ldnz=5)
    assert sparse.data.shape == (*x.shape[:-2], 5) and not sparse.data.requires_grad
    assert sparse.order == utils.get_order(sparse.row, sparse.col) == "C"
    assert_close(sparse.to_dense(), dense(values, rows, columns))


def test_order():
    rising, mixed = numpy.array([0, 1, 1, -1]), numpy.array([2, 0, 1, -1])
    assert utils.CooMatrix(uniform(4), mixed, rising, (3, 3)).order == "F"
    assert utils.get_order(mixed, mixed) == "other"
    with pytest.raises(ValueError, match="padding"):
        utils.get_order(rising, abs(mixed))


@pytest.mark.parametrize("row", [2, -2])
def test_positions_out_of_range(backend, row):
    arrays = map(backend.get_array, (uniform(1), numpy.array([row]), numpy.array([0])))
    with pytest.raises(IndexOutOfRange, match=f"sparse_matmul: the row {row}"):
        F.sparse_matmul(utils.CooMatrix(*arrays, (2, 3)), backend.get_array(uniform(3, 1)))
        backend.device.synchronize()


def test_errors():
    sparse = utils.to_coo(uniform(2, 3))
    for shape in ((), (3,), (2, 3), (1, 3, 2)):
        with pytest.raises(InvalidType, match=r"sparse_matmul.*\(2, 3\)"):
            F.sparse_matmul(sparse, uniform(*shape))
    with pytest.raises(ValueError, match="one CooMatrix"):
        F.sparse_matmul(sparse, sparse)
    with pytest.raises(ValueError, match="CooMatrix"):
        utils.CooMatrix(uniform(3), ROWS[0], COLUMNS[0], (2, 3))
