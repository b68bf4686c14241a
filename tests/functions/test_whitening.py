import numpy
import pytest
from support import assert_close, check, uniform

import kusari.functions as F
from kusari.errors import InvalidType


def samples(x, groups):
    return x.swapaxes(0, 1).reshape(groups, x.shape[1] // groups, -1)


def statistics(x, groups, eps):
    rows = samples(x, groups)
    left, singular, _ = numpy.linalg.svd(rows - rows.mean(2, keepdims=True))
    scales = (singular**2 / rows.shape[2] + eps) ** -0.5
    return rows.mean(2), left * scales[:, None] @ left.swapaxes(1, 2)


def projected(x, mean, projection):
    rows = projection @ (samples(x, len(mean)) - mean[..., None])
    return rows.reshape(x.swapaxes(0, 1).shape).swapaxes(0, 1)


#: Its covariance is a multiple of the identity, so all eigenvalues are equal.
WHITE = numpy.concatenate([numpy.eye(4), -numpy.eye(4)])


@pytest.mark.parametrize(
    ("shape", "groups"), [((9, 4), 1), ((3, 4, 2, 2), 2), ((5, 2), 2), (None, 1)]
)
def test_decorrelated_batch_normalization(backend, shape, groups):
    check(
        backend,
        lambda x: F.decorrelated_batch_normalization(x, groups=groups, eps=0.01),
        lambda x: projected(x, *statistics(x, groups, 0.01)),
        WHITE if shape is None else uniform(*shape),
    )


def test_fixed_decorrelated_batch_normalization(backend):
    inputs = uniform(3, 6, 2), uniform(2, 3), uniform(2, 3, 3)
    check(backend, lambda *xs: F.fixed_decorrelated_batch_normalization(*xs, 2), projected, *inputs)


def test_running_statistics(backend):
    x, old = uniform(9, 4), (uniform(2, 2), uniform(2, 2, 2))
    mean, projection = (backend.get_array(a.astype("f")) for a in old)
    F.decorrelated_batch_normalization(
        backend.get_array(x), groups=2, running_mean=mean, running_projection=projection, decay=0.5
    )
    new = statistics(x, 2, 2e-5)
    assert_close(mean, (old[0] + new[0]) / 2)
    assert_close(projection, (old[1] + new[1] * 9 / 8) / 2)


def test_fewer_samples_than_channels_stay_finite(backend):
    y = F.decorrelated_batch_normalization(
        backend.get_array(100 * uniform(3, 8).astype("f")), groups=1
    )
    assert numpy.isfinite(backend.device.to_host(y.array)).all()


def test_bad_input():
    with pytest.raises(InvalidType, match="16 groups divide"):
        F.decorrelated_batch_normalization(uniform(5, 4))
    with pytest.raises(InvalidType, match=r"statistics \(2, 2\)"):
        F.decorrelated_batch_normalization(uniform(5, 4), groups=2, running_mean=uniform(4))
