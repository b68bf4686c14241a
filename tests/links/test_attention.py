import numpy
import pytest
from support import assert_close, check, uniform

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.errors import InvalidType


def head_by_head(link, query, key, value, allowed):
    def project(linear, x):
        return x @ linear.W.array.T + linear.b.array

    heads = []
    projections = project(link.query, query), project(link.key, key), project(link.value, value)
    for q, k, v in zip(*(numpy.split(each, link.n_heads, 2) for each in projections), strict=True):
        if link.rotary:
            q, k = F.rotary_embedding(q).array, F.rotary_embedding(k).array
        weights = numpy.exp(q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5) * allowed
        heads.append(weights / weights.sum(2, keepdims=True) @ v)
    return project(link.output, numpy.dstack(heads))


def make(backend, **options):
    with kusari.using_config("dtype", numpy.dtype("d")):
        link = L.MultiHeadAttention(8, 2, initial_bias=kusari.initializers.Normal(), **options)
    return link, link.copy("copy").to_device(backend.device)


@pytest.mark.parametrize("rotary", [False, True])
def test_causal_self_attention(backend, rotary):
    host, link = make(backend, rotary=rotary)
    check(
        backend,
        lambda x: link(x, is_causal=True),
        lambda x: head_by_head(host, x, x, x, numpy.tri(3)),
        uniform(2, 3, 8),
        dtypes=(),
    )


def test_padding_mask_goes_by_example_even_with_as_many_heads(backend):
    host, link = make(backend, key_size=3, value_size=5)
    mask = numpy.arange(4) < numpy.reshape([4, 2], (2, 1, 1))
    inputs = uniform(2, 3, 8), uniform(2, 4, 3), uniform(2, 4, 5), mask
    assert_close(link(*map(backend.get_array, inputs)), head_by_head(host, *inputs))


def test_bad_input():
    with pytest.raises(ValueError, match="divides 8"):
        L.MultiHeadAttention(8, 3)
    with pytest.raises(InvalidType, match="MultiHeadAttention"):
        L.MultiHeadAttention(8, 2)(numpy.ones((3, 8), "f"))
