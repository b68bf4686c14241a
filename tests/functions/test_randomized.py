import numpy
import pytest
from support import assert_close, check, distinct, uniform

import kusari
import kusari.functions as F
from kusari.backend import to_host
from kusari.errors import InvalidType

MANY = (200, 100)


def repeatable(backend, function):
    """``function`` with the same random numbers at each call."""
    state = backend.device.random_state()

    def call(*inputs):
        backend.device.set_random_state(state)
        return function(*inputs)

    return call


def filled(backend, value, shape=MANY):
    return backend.get_array(numpy.full(shape, value, "f"))


def test_dropout(backend):
    dropout = repeatable(backend, lambda x: F.dropout(x, 0.25))
    mask = to_host(dropout(backend.get_array(numpy.ones((4, 5)))).array)
    check(backend, dropout, lambda x: x * mask, uniform(4, 5), dtypes=())


@pytest.mark.parametrize("dtype", "efd")
def test_dropout_mask(backend, dtype):
    x = kusari.Variable(backend.get_array(numpy.ones(MANY, dtype)))
    y, mask = F.dropout(x, 0.75, return_mask=True)
    values = to_host(mask)
    assert values.dtype == dtype and set(values.flat) == {0, 4}
    assert (values == 0).mean() == pytest.approx(0.75, abs=0.02)
    assert_close(y, values)
    assert_close(kusari.grad([y], [x])[0], values)
    assert_close(F.dropout(x, mask=mask), values)


def test_outside_training():
    x, h = kusari.Variable(numpy.float32([-48, 1])), numpy.zeros(2, "f")
    with kusari.using_config("train", False):
        y, mask = F.dropout(x, return_mask=True)
        assert y is x and mask is None
        assert F.zoneout(h, x) is x
        assert_close(F.rrelu(x), [-11.0, 1])


def test_zoneout(backend):
    zoneout = repeatable(backend, lambda h, x: F.zoneout(h, x, 0.25))
    assert to_host(zoneout(filled(backend, 1), filled(backend, 0)).array).mean() == pytest.approx(
        0.25, abs=0.02
    )
    old = to_host(zoneout(filled(backend, 1, (4, 5)), filled(backend, 0, (4, 5))).array) == 1
    check(backend, zoneout, lambda h, x: numpy.where(old, h, x), uniform(4, 5), uniform(4, 5))


def test_rrelu(backend):
    y, slopes = F.rrelu(filled(backend, -1), 0.25, 0.5, return_r=True)
    assert_close(y, -to_host(slopes))
    assert_close(numpy.quantile(to_host(slopes), [0, 0.5, 1]), [0.25, 0.375, 0.5], 0.01)
    r = uniform(3, 4)
    check(
        backend,
        lambda x: F.rrelu(x, r=backend.get_array(r)),
        lambda x: numpy.where(x < 0, r * x, x),
        distinct(3, 4),
    )


def test_gaussian(backend):
    y, noise = F.gaussian(filled(backend, 3), filled(backend, numpy.log(4)), return_eps=True)
    assert_close(y, 3 + 2 * to_host(noise))
    assert_close(
        numpy.quantile(to_host(noise), [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), range(-2, 3), 0.04
    )
    eps = uniform(3, 2)
    check(
        backend,
        lambda mean, ln_var: F.gaussian(mean, ln_var, eps=backend.get_array(eps)),
        lambda mean, ln_var: mean + numpy.exp(ln_var) ** 0.5 * eps,
        uniform(3, 2),
        uniform(3, 2),
    )


def test_gumbel_softmax(backend):
    p = numpy.float32([0.1, 0.2, 0.7])
    y = F.gumbel_softmax(backend.get_array(numpy.tile(numpy.log(p), (20000, 1))), 0.01)
    assert_close(to_host(y.array).mean(0), p, 0.02)

    sample = repeatable(backend, F.gumbel_softmax)
    powers = to_host(sample(backend.get_array(numpy.zeros((2, 3))), 1).array)

    def expected(log_pi, tau):
        weights = (powers * numpy.exp(log_pi)) ** (1 / tau)
        return weights / weights.sum(1, keepdims=True)

    check(backend, sample, expected, uniform(2, 3), numpy.array(1.5))


@pytest.mark.parametrize("shape", [(3, 4), (5, 3, 4)])
def test_simplified_dropconnect(backend, shape):
    check(
        backend,
        lambda x, W, b, mask: F.simplified_dropconnect(x, W, b, 0.75, mask=mask),
        lambda x, W, b, mask: (x.reshape(5, 1, 4) * W * mask).sum(2) * 4 + b,
        *(uniform(5, 2, 2), uniform(3, 4), uniform(3), uniform(*shape) > 0),
    )


@pytest.mark.parametrize("batchwise", [False, True])
def test_simplified_dropconnect_draws_its_mask(backend, batchwise):
    x, W = filled(backend, 1, (4, 2000)), filled(backend, 1 / 2000, (3, 2000))
    y = to_host(F.simplified_dropconnect(x, W, ratio=0.25, use_batchwise_mask=batchwise).array)
    assert_close(y, numpy.ones((4, 3)), 0.07)
    assert numpy.allclose(y, y[0], rtol=1e-4) != batchwise
    assert_close(F.simplified_dropconnect(x, W, train=False), numpy.ones((4, 3)))


def test_bad_input():
    x = uniform(2, 3)
    for call in (
        lambda: F.dropout(x, 1),
        lambda: F.dropout(x, numpy.nan),
        lambda: F.zoneout(x, x, 2),
        lambda: F.rrelu(x, 0.5, 0.25),
        lambda: F.simplified_dropconnect(x, x, ratio=-1),
    ):
        with pytest.raises(ValueError, match="expected"):
            call()
    for call in (
        lambda: F.dropout(x, mask=x.T),
        lambda: F.zoneout(x, x.T),
        lambda: F.gaussian(x, x.T),
        lambda: F.gaussian(x, x, eps=x[0]),
        lambda: F.gumbel_softmax(x.astype(int)),
        lambda: F.simplified_dropconnect(x, x, mask=x.T),
    ):
        with pytest.raises(InvalidType, match="expected"):
            call()
