import tracemalloc

import numpy
import pytest
from support import assert_close, check, uniform

from kusari import functions as F
from kusari.errors import InvalidType

LENGTHS = {"i": 2, "j": 3, "k": 4, "l": 1, "B": 2, "z": 0}


def operands(subscripts):
    terms = subscripts.partition("->")[0].replace("...", "Bj").replace(" ", "").split(",")
    return [uniform(*(LENGTHS[letter] for letter in term)) for term in terms]


@pytest.mark.parametrize(
    "subscripts",
    [
        "ij, jk -> ki",
        "kj,jB",
        "ij,ij->i",
        "i,j",
        ",ij->i",
        "ii",
        "iji->ij",
        "iii,kk->i",
        "Bij,Bkj->kBi",
        "i...k,k...->...i",
        "...i,i",
        "i,i,i->i",
        "ij,kl,jk",
        "iz,zj",
    ],
)
def test_einsum(backend, subscripts):
    def einsum(module):
        return lambda *xs: module.einsum(subscripts, *xs)

    check(backend, einsum(F), einsum(numpy), *operands(subscripts))


def test_einsum_with_sublists():
    a, b = uniform(2, 3, 4), uniform(4, 5)
    for rest in ([], [[0, ..., 7]]):
        arguments = a, [..., 7, 1], b, [1, 0], *rest
        assert_close(F.einsum(*arguments), numpy.einsum(*arguments))


def test_einsum_avoids_large_intermediates():
    x, v = uniform(3000, 2), uniform(3000)
    tracemalloc.start()
    y = F.einsum("ij,kj,k->i", x, x, v)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000
    assert_close(y, x @ (x.T @ v))


@pytest.mark.parametrize(
    ("subscripts", "error"),
    [
        ("ij,ij", InvalidType),
        ("ii,jk", InvalidType),
        ("i,jk", InvalidType),
        ("...i,...j", InvalidType),
        ("ij", ValueError),
        ("ij,jk->l", ValueError),
        ("ij,jk->ii", ValueError),
        ("i..,jk", ValueError),
        ("...i...,jk", ValueError),
        ("ij,jk->i->k", ValueError),
        ("...j,jk->k", ValueError),
    ],
)
def test_einsum_errors(subscripts, error):
    with pytest.raises(error, match="einsum"):
        F.einsum(subscripts, uniform(2, 3), uniform(3, 1))


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 4, 5), 2), ((4,), 1), ((2,), 0), ((4, 5, 2), ((0, -1), (2, 0)))]
)
def test_tensordot(backend, shape, axes):
    def tensordot(module):
        return lambda a, b: module.tensordot(a, b, axes)

    check(backend, tensordot(F), tensordot(numpy), uniform(2, 3, 4), uniform(*shape))


@pytest.mark.parametrize("axes", [2, 3, -1, (0, 0), ((1, 1), (0, 0)), ((1,), ()), (1, 0, 0)])
def test_tensordot_errors(axes):
    with pytest.raises(ValueError, match="tensordot"):
        F.tensordot(uniform(2, 3), uniform(3, 2), axes)


def test_mixed_dtypes_give_the_wider():
    a, b = uniform(2, 2).astype("e"), uniform(2, 2).astype("f")
    assert F.einsum("ij,jk", a, b).dtype == F.tensordot(a, b).dtype == F.matmul(b, a).dtype == "f"
