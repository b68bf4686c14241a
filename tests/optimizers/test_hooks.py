import numpy
import pytest
from numpy.linalg import norm
from optimizer_support import holding, step
from support import FLOATS, assert_close, uniform

from kusari import functions as F
from kusari import optimizer_hooks as hooks
from kusari.optimizers import SGD


def lars(p, g, threshold):
    rate = norm(p) / (norm(g) + 0.25 * norm(p) + 1e-9) if norm(p) > threshold else 1
    return rate * (g + 0.25 * p)


def steady_noise(xp, shape, dtype, hook, rule):
    return xp.full(shape, hook.eta, dtype)


EACH = {
    "WeightDecay": (hooks.WeightDecay(0.25), lambda p, g: g + 0.25 * p),
    "Lasso": (hooks.Lasso(0.25), lambda p, g: g + 0.25 * numpy.sign(p)),
    "HardClipping": (hooks.GradientHardClipping(-0.1, 0.4), lambda p, g: g.clip(-0.1, 0.4)),
    "LARS": (hooks.GradientLARS(1.0, 0.25), lambda p, g: lars(p, g, 1.0)),
    "Noise": (hooks.GradientNoise(0.5, steady_noise), lambda p, g: g + 0.5),
}


def scaled_update(optimizer, grads, scale):
    """A step whose loss has the gradients ``grads``."""
    if scale:
        optimizer.loss_scaling(scale=scale)
    pairs = zip(optimizer.target.params(), grads, strict=True)
    terms = [F.sum(p * p.device.send(g.astype(p.dtype))) for p, g in pairs]
    optimizer.update(F.add, *terms)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [None, 8])
@pytest.mark.parametrize("on_rule", [False, True])
@pytest.mark.parametrize("name", EACH)
def test_hooks_see_the_true_gradient(backend, name, on_rule, scale, dtype):
    hook, formula = EACH[name]
    values, grads = ([uniform(4, 3), uniform()] for _ in range(2))
    link = holding(backend, *(value.astype(dtype) for value in values))
    optimizer = SGD(1).setup(link)
    for owner in [link.p0.update_rule, link.p1.update_rule] if on_rule else [optimizer]:
        owner.add_hook(hook)
    scaled_update(optimizer, grads, scale)
    for param, p, g in zip(link.params(), values, grads, strict=True):
        assert param.grad.dtype == dtype
        assert_close(param, p - formula(p, g))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [None, 8])
@pytest.mark.parametrize(("size", "threshold"), [(1, 0.5), (1, 50), (500, 0.5), (0, 0.5), (1, 0)])
def test_clipping_by_the_joint_norm(backend, size, threshold, scale, dtype):
    grads = [size * uniform(4, 3), size * uniform()]
    optimizer = SGD(1).setup(holding(backend, *(numpy.zeros(g.shape, dtype) for g in grads)))
    optimizer.add_hook(hooks.GradientClipping(threshold))
    scaled_update(optimizer, grads, scale)
    rate = min(1, threshold / (numpy.hypot(*map(norm, grads)) or 1))
    for param, grad in zip(optimizer.target.params(), grads, strict=True):
        assert_close(param, -rate * grad)


def test_default_noise_fades(backend):
    link = holding(backend, numpy.zeros(20_000, "f"))
    optimizer = SGD(0).setup(link)
    optimizer.add_hook(hooks.GradientNoise(0.3))
    for t in range(3):
        step(optimizer, numpy.zeros(20_000))
        noise = backend.device.to_host(link.p0.grad)
        assert noise.var() == pytest.approx(0.3 / (1 + t) ** 0.55, rel=0.05)
        assert abs(noise.mean()) < 0.02


@pytest.mark.parametrize("assigned", [False, True])
def test_gradients_that_share_a_buffer_decay_once(backend, assigned):
    link = holding(backend, numpy.float32(1), numpy.float32(1))
    optimizer = SGD(1).setup(link)
    optimizer.add_hook(hooks.WeightDecay(0.5))
    if assigned:
        link.p0.grad = link.p1.grad = backend.get_array(numpy.ones((), "f"))
    optimizer.update(None if assigned else lambda: link.p0 + link.p1)
    assert link.p0.item() == link.p1.item() == -0.5


def test_a_subclass_of_weight_decay_is_called_for_each_parameter(backend):
    class Selective(hooks.WeightDecay):
        def __call__(self, rule, param):
            if param.name == "p0":
                super().__call__(rule, param)

    link = holding(backend, numpy.float32(1), numpy.float32(1))
    optimizer = SGD(1).setup(link)
    optimizer.add_hook(Selective(0.5))
    step(optimizer, 0, 0)
    assert (link.p0.item(), link.p1.item()) == (0.5, 1)


def test_order_timing_and_names(backend):
    optimizer, seen = SGD(1).setup(holding(backend, numpy.float32(1))), []
    for name, timing in [("c", "post"), ("b", "auto"), ("a", "pre"), ("gone", "pre")]:
        optimizer.add_hook(lambda o, n=name: seen.append((n, o.target.p0.item())), name, timing)
    optimizer.remove_hook("gone")
    step(optimizer, 1)
    assert seen == [("b", 1), ("a", 1), ("c", 0)]
    with pytest.raises(KeyError, match="'a' is already there"):
        optimizer.add_hook(print, "a")
    with pytest.raises(KeyError, match="no hook called 'gone'"):
        optimizer.remove_hook("gone")
    with pytest.raises(ValueError, match="got 'later'"):
        optimizer.add_hook(print, timing="later")


def test_bad_bounds():
    with pytest.raises(ValueError, match="ascending bounds, got 1 and -1"):
        hooks.GradientHardClipping(1, -1)
    with pytest.raises(ValueError, match="at least 0, got nan"):
        hooks.GradientClipping(float("nan"))
