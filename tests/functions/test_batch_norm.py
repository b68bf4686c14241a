import itertools

import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import FLOATS, assert_close, check, uniform

import kusari
import kusari.functions as F
from kusari.errors import InvalidType

#: The shape of x, the ``axis`` argument and the axes that it stands for.
LAYOUTS = [
    ((5, 3), None, (0,)),
    ((4, 3, 2, 2), None, (0, 2, 3)),
    ((4, 3, 2, 2), None, (0, 3)),
    ((4, 2, 3), (0, 1), (0, 1)),
    ((2, 5, 3), -2, (1,)),
    ((6,), 0, (0,)),
]


def parameters(shape, axes, count):
    channels = [n for axis, n in enumerate(shape) if axis not in axes]
    return [uniform(*channels, low=0.5, high=1.5) for _ in range(count)]


def normalized(axes, x, gamma, beta, mean=None, var=None, eps=2e-5):
    if mean is None:
        mean, var = x.mean(axes), x.var(axes)
    gamma, beta, mean, var = (numpy.expand_dims(a, axes) for a in (gamma, beta, mean, var))
    return gamma * (x - mean) / numpy.sqrt(var + eps) + beta


@pytest.mark.parametrize(("shape", "axis", "axes"), LAYOUTS)
def test_batch_normalization(backend, shape, axis, axes):
    check(
        backend,
        lambda *inputs: F.batch_normalization(*inputs, axis=axis),
        lambda *inputs: normalized(axes, *inputs),
        uniform(*shape),
        *parameters(shape, axes, 2),
    )


@pytest.mark.parametrize(("shape", "axis", "axes"), LAYOUTS[1:5])
def test_fixed_batch_normalization(backend, shape, axis, axes):
    check(
        backend,
        lambda *inputs: F.fixed_batch_normalization(*inputs, 0.25, axis),
        lambda *inputs: normalized(axes, *inputs, eps=0.25),
        uniform(*shape),
        *parameters(shape, axes, 4),
    )


@pytest.mark.parametrize(("shape", "axis", "axes"), LAYOUTS)
def test_running_statistics_in_any_dtypes(backend, shape, axis, axes):
    x, (gamma, beta, mean, var) = uniform(*shape), parameters(shape, axes, 4)
    for x_dtype, dtype in itertools.product(FLOATS, FLOATS):
        held = [backend.get_array(a.astype(dtype, order="F")) for a in (gamma, beta, mean, var)]
        y = F.batch_normalization(
            backend.get_array(x.astype(x_dtype)),
            *held[:2],
            running_mean=held[2],
            running_var=held[3],
            decay=0.75,
            axis=axis,
        )
        assert y.dtype == x_dtype
        assert_close(y, normalized(axes, x, gamma, beta))
        assert_close(held[2], 0.75 * mean + 0.25 * x.mean(axes))
        assert_close(held[3], 0.75 * var + 0.25 * x.var(axes, ddof=1))


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data(), shape=st.lists(st.integers(2, 4), min_size=1, max_size=5))
def test_any_axes_strides_and_dtype(backend, data, shape):
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))))
    order, dtype = data.draw(st.permutations(range(len(shape)))), data.draw(st.sampled_from(FLOATS))
    arrays = uniform(*shape), *parameters(shape, axes, 2)
    stored, gamma, beta = (
        backend.get_array(a.astype(dtype, order="C"))
        for a in (arrays[0].transpose(order), *arrays[1:])
    )
    x = F.transpose(stored, numpy.argsort(order))
    y = F.batch_normalization(x, gamma, beta, eps=0.01, axis=axes)
    assert_close(y, normalized(axes, *arrays, eps=0.01))


def test_usual_layout_is_one_operation_that_keeps_channels_last():
    x = kusari.Variable(uniform(2, 4, 4, 3).astype("f").transpose(0, 3, 1, 2))
    ones = numpy.ones(3, "f")
    for y in (
        F.batch_normalization(x, ones, ones, axis=(0, 2, 3)),
        F.fixed_batch_normalization(x, ones, ones, ones, ones),
    ):
        assert y.creator.inputs[0] is x.node
        assert y.array.strides == x.array.strides


def test_bad_input_leaves_the_statistics_alone():
    x, ones, mean, var = uniform(4, 3), numpy.ones(3), numpy.zeros(3), numpy.ones(3)
    running = {"running_mean": mean, "running_var": var}
    for bad in (x[:, :2], x[:0], x.astype(int), x[0]):
        with pytest.raises(InvalidType, match="ormalization"):
            F.batch_normalization(bad, ones, ones, **running)
    with pytest.raises(InvalidType, match="one dtype"):
        F.batch_normalization(x, ones, ones.astype("f"), **running)
    with pytest.raises(ValueError, match="both"):
        F.batch_normalization(x, ones, ones, running_mean=mean)
    assert not mean.any() and (var == 1).all()


def test_one_value_for_each_channel_warns():
    with pytest.warns(UserWarning, match="one value") as caught:
        F.batch_normalization(uniform(1, 3), numpy.ones(3), numpy.ones(3))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("update", [False, True])
def test_batch_renormalization(backend, update):
    x, gamma, beta, gy = uniform(5, 3, 2), uniform(3), uniform(3), uniform(5, 3, 2)
    mean, var = numpy.array([0, 9, -0.25]), numpy.array([0.25, 9, 0.01])
    std, old_std = numpy.sqrt(x.var((0, 2)) + 2e-5), numpy.sqrt(var + 2e-5)
    r, d = (std / old_std).clip(0.5, 2), ((x.mean((0, 2)) - mean) / old_std).clip(-1, 1)
    inputs = [kusari.Variable(backend.get_array(a)) for a in (x, gamma, beta)]
    held = [backend.get_array(a.copy()) for a in (mean, var)]
    y = F.batch_renormalization(*inputs, 2, 1, 2e-5, *held, 0.5, update)
    assert_close(y, normalized((0, 2), x, gamma * r, beta + gamma * d))
    assert_close(held[0], (mean + x.mean((0, 2))) / 2 if update else mean)
    assert_close(held[1], (var + x.var((0, 2), ddof=1)) / 2 if update else var)

    gx, ggamma, gbeta = kusari.grad([y], inputs, [backend.get_array(gy)])
    unit = normalized((0, 2), x, numpy.ones(3), numpy.zeros(3))
    means = gy.mean((0, 2), keepdims=True) + unit * (gy * unit).mean((0, 2), keepdims=True)
    assert_close(gx, (gy - means) * (gamma * r / std)[:, None])
    assert_close(ggamma, (gy * (unit * r[:, None] + d[:, None])).sum((0, 2)))
    assert_close(gbeta, gy.sum((0, 2)))


def test_batch_renormalization_arguments():
    x, ones = uniform(4, 3), numpy.ones(3)
    with pytest.raises(TypeError, match="running_mean"):
        F.batch_renormalization(x, ones, ones, 2, 1)
    with pytest.raises(ValueError, match="rmax"):
        F.batch_renormalization(x, ones, ones, 0.5, 1, running_mean=ones, running_var=ones)


def test_fixed_batch_renormalization(backend):
    def expected(x, gamma, beta, mean, var):
        return gamma * (x - mean) / numpy.sqrt(var + 2e-5) + beta

    arrays = uniform(4, 3), *uniform(3, 3), uniform(3, low=1, high=2)
    with pytest.warns(DeprecationWarning):
        check(backend, F.fixed_batch_renormalization, expected, *arrays)
