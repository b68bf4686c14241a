import numpy
import pytest
from support import assert_close, check, uniform

from kusari import functions as F
from kusari import links as L
from kusari.errors import IndexOutOfRange, InvalidType


@pytest.mark.parametrize("ignore", [None, 1, -1])
def test_embed_id(backend, ignore):
    check(
        backend,
        lambda x, W: F.embed_id(x, W, ignore),
        lambda x, W: W[x] * (x != ignore)[..., None],
        numpy.array([[0, 3, 3], [1, 0, ignore or 2]], "i"),
        uniform(4, 3),
    )


@pytest.mark.parametrize("bad", [4, -1])
def test_ids_out_of_range_are_named(backend, bad):
    with pytest.raises(IndexOutOfRange, match=f"embed_id: the ID {bad} "):
        F.embed_id(backend.get_array(numpy.array([0, bad])), backend.get_array(uniform(4, 3)))
        backend.device.synchronize()


def test_ids_are_integers():
    with pytest.raises(InvalidType, match="integer IDs"):
        F.embed_id(uniform(2), uniform(4, 3))


def test_link(backend):
    W = uniform(3, 2)
    link = L.EmbedID.from_params(W, ignore_label=-1).to_device(backend.device)
    assert_close(link(backend.get_array(numpy.array([2, -1]))), [W[2], [0, 0]])
    assert L.EmbedID(100, 100).W.array.std() == pytest.approx(1, abs=0.05)
