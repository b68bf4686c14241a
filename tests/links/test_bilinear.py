import numpy
import pytest
from support import assert_close, check, uniform

from kusari import functions as F
from kusari import links as L
from kusari.errors import InvalidType

SHAPES = [(5, 2, 2), (5, 3), (4, 3, 2), (4, 2), (3, 2), (2,)]


def bilinear(e1, e2, W, *affine):
    e1 = e1.reshape(5, 4)
    y = numpy.einsum("nj,nk,jkl->nl", e1, e2, W)
    return y + e1 @ affine[0] + e2 @ affine[1] + affine[2] if affine else y


@pytest.mark.parametrize("count", [3, 6])
def test_function_and_link(backend, count):
    e1, e2, W, *affine = arrays = [uniform(*shape) for shape in SHAPES[:count]]
    check(backend, F.bilinear, bilinear, *arrays)
    link = L.Bilinear(4, 3, 2, not affine, W, tuple(affine)).to_device(backend.device)
    assert len(list(link.params())) == count - 2
    assert_close(link(*(backend.get_array(e.astype("f")) for e in (e1, e2))), bilinear(*arrays))


def test_bad_arguments_are_named():
    e1, e2, W, V1, V2, b = (uniform(*shape) for shape in SHAPES)
    with pytest.raises(ValueError, match="all of V1, V2 and b"):
        F.bilinear(e1, e2, W, V1)
    with pytest.raises(InvalidType, match=r"W \(J, K, L\)"):
        F.bilinear(e2, e1, W)
    with pytest.raises(InvalidType, match=r"V1 \(J, L\)"):
        F.bilinear(e1, e2, W, V2, V1, b)
    with pytest.raises(ValueError, match=r"W of the shape \(4, 3, 2\)"):
        L.Bilinear(4, 3, 2, initialW=V2)
