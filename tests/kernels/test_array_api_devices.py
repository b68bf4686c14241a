"""Devices over array API libraries, against NumPy. ``make check-array-plugins`` adds two."""

import copy
import pickle
import types

import numpy
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.extend import Backend
from kusari.runtime import registry
from kusari.runtime.plugins import plugins
from kusari.testing import conformance
from kusari_native.array_api import ArrayApiDevice

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


class Strict(ArrayApiDevice):
    name = "@strictest"

    def load(self):
        return pytest.importorskip("array_api_strict")


@pytest.fixture(scope="module", params=["@strictest", "@jax", "@torch"])
def device(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == Strict.name:
            patch.setitem(plugins().backends, Strict.name, Backend(Strict.name, [Strict()]))
            patch.delattr(Strict().load().asarray(0).__class__, "__setitem__")  # so it is immutable
        elif request.param not in plugins().backends:
            pytest.skip(f"{request.param} is not installed")
        yield (device := kusari.get_device(request.param))
    registry._finders.pop(device.array_type, None)


def same(actual, expected):
    assert_array_equal(actual.get(), expected, strict=True)


KERNELS = """
    get_item scatter assign fmod remainder argsort argmax cumprod check_indices astype eigh fft
    strided_positions bitwise_xor rint full
"""


@pytest.mark.parametrize("kernel", KERNELS.split())
def test_inherited_kernel(device, kernel):
    verdict = conformance.check_kernel(device, kernel)
    assert verdict.status == "inherited" and set(verdict.served) == {"native"}, verdict.failures[:3]


ENTRIES = [0, -1, None, ..., slice(None), slice(None, None, -2), slice(1, 3), slice(2, 0), True]
ENTRIES += [numpy.array(each) for each in ([1, 1, -2, 1], [[0], [2]], 1, [9], [True, False, True])]
ENTRIES += [numpy.eye(3, dtype=bool), numpy.zeros(0, "i"), numpy.uint8([2])]


@settings(quick, max_examples=200)
@given(index=st.lists(st.sampled_from(ENTRIES), max_size=4).map(tuple))
@example(index=(numpy.array([9]), numpy.zeros(0, "i")))
@example(index=(numpy.zeros(2, "i"), numpy.zeros(3, "i")))
def test_indexing_is_numpys(device, index):
    a = numpy.arange(36.0).reshape(3, 3, 4)
    x = device.send(a)
    sent = tuple(device.send(i) if isinstance(i, numpy.ndarray) else i for i in index)
    try:
        picked = numpy.array(a[index])
    except IndexError:
        with pytest.raises((IndexError, ValueError)):
            x[sent]
        return
    same(x[sent], picked)
    numpy.add.at(a, index, picked)
    device.xp.add.at(x, sent, device.send(picked))
    same(x, a)
    a[index], x[sent] = -picked, device.send(numpy.array(-picked))
    same(x, a)


@quick
@given(data=st.data())
def test_views_share_writes_as_numpys_do(device, data):
    pairs = [(a := numpy.arange(24.0).reshape(2, 3, 4).copy(), device.send(a))]
    for step in range(5):
        a, x = data.draw(st.sampled_from(pairs))
        index = data.draw(arrays.basic_indices(a.shape, min_dims=1, allow_newaxis=True))
        ways = [lambda x: x.T, lambda x: x.reshape(-1), lambda x: x.copy(), lambda x, i=index: x[i]]
        way = data.draw(st.sampled_from(ways))
        pairs.append((way(a), way(x)))
        for each in data.draw(st.sampled_from(pairs)):
            each += 100 * step
        for a, x in pairs:
            same(x, a)


def test_a_broadcast_follows_its_base_and_cannot_be_written(device):
    x = device.xp.zeros(2)
    wide = device.xp.broadcast_to(x, (3, 2))
    x[0] = 1
    same(wide, numpy.array([[1.0, 0]] * 3))
    with pytest.raises(ValueError, match="read-only"):
        wide[0] = 2


@pytest.mark.parametrize("left", "?bBilfd")
def test_promotion_is_numpys(device, left):
    a = numpy.array([1, 100]).astype(left)
    for b in (2, 0.1, numpy.float64(0.1), *(numpy.ones((), each) for each in "?blfd")):
        y = device.send(b) if isinstance(b, numpy.ndarray) else b
        same(device.send(a) + y, a + b)
        same(device.send(a) <= y, a <= b)
    same(device.send(a) < 1000, a < 1000)
    same(device.send(a).sum(), a.sum())


@numpy.errstate(divide="ignore")
def test_integers_divide_and_refuse_as_numpys_do(device):
    a, b = numpy.int8([[-128], [7], [0]]), numpy.int8([3, -3, 0])
    for name in ("fmod", "remainder", "floor_divide"):
        same(getattr(device.xp, name)(*device.send([a, b])), getattr(numpy, name)(a, b))
    with pytest.raises(ValueError, match="negative"):
        device.send(a) ** device.send(b)


def test_transfers_keep_all_bits_and_share_no_memory(device):
    assert conformance.check_transfers(device).status == "own"
    x = device.send(a := numpy.ones(2))
    a[0] = device.to_host(x)[1] = 5
    for each in (x, copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        same(each, numpy.ones(2))


def test_a_library_that_narrows_is_refused():
    class Narrow:
        float32, float64 = numpy.float32, numpy.float64
        asarray = staticmethod(numpy.float32)

    class Narrowing(Strict):
        def load(self):
            return Narrow

    with pytest.raises(TypeError, match="made float32 of float64"):
        Narrowing().from_host(numpy.ones(2))


@pytest.fixture
def offer(monkeypatch):
    devices = []

    def offer(device):
        monkeypatch.setitem(plugins().backends, device.name, Backend(device.name, [device]))
        devices.append(device)
        return device

    yield offer
    for each in devices:
        registry._finders.pop(each.array_type, None)


def test_what_a_library_lacks_runs_on_the_host_or_is_refused(offer):
    class Small(ArrayApiDevice):
        name, refused = "@small", ("float16",)

        def load(self):
            names = set(dir(numpy)) - {"linalg", "fft"}
            return types.SimpleNamespace(**{name: getattr(numpy, name) for name in names})

    device = offer(Small())
    for kernel in ("inv", "fft"):
        verdict = conformance.check_kernel(device, kernel)
        assert not verdict.failures and set(verdict.served) == {"host"}
    total = F.sum(device.send(numpy.ones(2))) * 2  # of which NumPy makes a scalar
    assert f"{total.array:.1f}" == "4.0" and "abc"[device.xp.arange(3)[1] :] == "bc"
    with pytest.raises(TypeError, match="no float16"):
        device.send(numpy.ones(2, "e"))


def test_the_check_says_once_that_a_library_did_not_load(offer, capsys):
    class Absent(ArrayApiDevice):
        name = "@absent"

        def load(self):
            raise ImportError("no such library")

    with pytest.raises(SystemExit):
        conformance.main([offer(Absent()).name])
    assert "".join(capsys.readouterr()).count("no such library") == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_training_takes_the_steps_of_numpy(device, compiled):
    def train(device, compiled):
        numpy.random.seed(0)
        layers = L.Convolution2D(1, 2, 2, nobias=True), L.BatchNormalization(2), L.Linear(8, 3)
        model = L.Classifier(kusari.Sequential(*layers[:2], F.tanh, layers[2])).to_device(device)
        optimizer = kusari.optimizers.MomentumSGD(0.1).setup(model)

        def step(x, t):
            optimizer.update(model, x, t)

        step = kusari.compile(step, strict=True) if compiled else step
        for _ in range(5):
            x, t = numpy.random.rand(4, 1, 3, 3).astype("f"), numpy.random.randint(3, size=4)
            with kusari.using_config("strict_fallback", device.name != "@numpy"):
                step(*device.send([x, t]))
        return [device.to_host(x) for x in (layers[1].avg_var, *(p.array for p in model.params()))]

    host = kusari.get_device("@numpy")
    for actual, expected in zip(train(device, compiled), train(host, False), strict=True):
        assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:kusari.compile runs")
def test_a_compiled_step_sees_writes_and_leaves_its_results_alone(device):
    state = device.xp.zeros(3)

    @kusari.compile
    def step(x):
        state[1:] += x[:2] * 2
        return F.reshape(x + state, (3, 1))

    results = [step(device.xp.full(3, float(n))) for n in range(5)]
    for n, y in enumerate(results):
        same(y.array, numpy.array([[n], [n * (n + 2)], [n * (n + 2)]], "d"))


def test_bare_arrays_behave_as_numpys(device):
    def program(xp):
        a, flags = xp.asarray([1.0, 2, 3]), xp.ones(256, bool)
        first, rows = a[0], xp.zeros((2, 3))
        a[0], a[1] = a[1], a[0]
        rows[0], rows[xp.asarray([1])] = a[None], a[None, None]
        rows.real[1, 2] = 7
        return first, a, rows, a == [2, 0, 3], flags @ flags, xp.arange(2.5), xp.arange(1, 4)

    for actual, expected in zip(program(device.xp), program(numpy), strict=True):
        same(actual, numpy.asarray(expected))


def test_bad_matrices_raise(device):
    for function, a in ((F.inv, [[1.0, 2], [2, 4]]), (F.cholesky, [[1.0, 2], [2, 1]])):
        with pytest.raises(ValueError):
            function(device.send(numpy.array(a)))
    lower = numpy.array([[2.0, 0], [1, 3]])
    assert_allclose(F.cholesky(device.send(lower)).array.get(), numpy.linalg.cholesky(lower))


@pytest.mark.filterwarnings("ignore:kusari.compile runs")
def test_a_compiled_step_slices_and_casts_a_bare_array(device):
    step = kusari.compile(lambda x: F.sum(x[::-1].astype("d") * device.xp.arange(3)))
    assert [step(device.xp.arange(3.0) * n).item() for n in range(4)] == [0, 1, 2, 3]
