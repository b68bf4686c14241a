"""The devices: finding them, moving to and from them, and which kernels serve them."""

import io
import sys
import threading

import numpy
import pytest
from runtime_support import HOST

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import backend, extend, serializers, testing
from kusari.errors import BackendUnavailable, DeviceMismatch
from kusari.testing.conformance import runner
from kusari_chainerx.devices import default_device


def shares(device, x, below):
    """Whether a write to the array of the fallback device shows in ``x``."""
    before = device.to_host(x).copy()
    below += 1
    return bool((device.to_host(x) == before + 1).all())


def test_any_number_is_a_host_device_of_its_own():
    other = kusari.get_device("native:41")
    assert other is kusari.get_device("native:41") is backend.ChainerxDevice("native:41")
    assert (other.kind, other.fallback_device.name) == ("cpu", "@numpy")
    x = HOST.send(numpy.ones(2))
    assert not shares(other, other.send(x), HOST.unwrap(x))
    for stranger in (other.send(x), numpy.ones(2)):
        with pytest.raises(DeviceMismatch):
            F.add(x, stranger)


def test_a_route_has_the_devices_of_its_target(route):
    assert (route.kind, route.fallback_device.name) == ("gpu", "@sim:1")
    assert [each.name for each in route.backend.devices()] == ["sim:0", "sim:1"]
    assert kusari.get_device(1).fallback_device is None
    with pytest.raises(BackendUnavailable, match="no device @sim:2"):
        kusari.get_device("sim:2")


def test_the_default_device_belongs_to_the_thread(route):
    seen = []

    def elsewhere():
        seen.append(default_device())
        kusari.get_device("native:1").use()
        seen.append(default_device())

    with kusari.using_device(route):
        assert default_device() is route
        assert kusari.get_device("@sim") is route.fallback_device
        assert kusari.initializers.generate_array(lambda _: None, (1,), route.xp).device is route
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
    assert [each.name for each in (*seen, default_device())] == ["native:0", "native:1", "native:0"]


def test_to_chx_and_from_chx_share_memory(device):
    below = device.fallback_device
    a = below.send(numpy.ones(3, "f"))
    x, nothing, (again,) = backend.to_chx([a, None, (a,)])
    assert (x.device, nothing) == (device, None)
    assert again is x is backend.to_chx(x)
    assert shares(device, x, a)
    assert shares(device, x, backend.from_chx(x))
    assert backend.from_chx(a) is a
    assert isinstance(device, backend.ChainerxDevice)
    assert not isinstance(below, backend.ChainerxDevice)
    assert backend.ChainerxDevice.from_array(x) is device
    assert backend.ChainerxDevice.from_array(a) is None
    assert backend.ChainerxDevice.from_fallback_device(below) is device


def test_variables_and_links_move_without_a_copy(device):
    link = L.BatchNormalization(3).to_device(device.fallback_device)
    link.gamma.grad = link.gamma.array * 2
    held = link.gamma.array, link.gamma.grad, link.avg_var
    assert link.to_chx().device is link.gamma.device is device
    moved = link.gamma.array, link.gamma.grad, link.avg_var
    assert all(shares(device, *pair) for pair in zip(moved, held, strict=True))
    assert link.from_chx().device is device.fallback_device
    assert shares(device, moved[0], link.gamma.array)
    assert kusari.Variable(held[0]).to_chx().device is device


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
def test_a_model_and_its_optimizer_are_saved_and_loaded(kind, device, tmp_path):
    def build(where):
        model = kusari.Sequential(L.Linear(3, 4), L.BatchNormalization(4), F.tanh).to_device(where)
        return model, kusari.optimizers.Adam().setup(model)

    def step(model, optimizer):
        optimizer.update(lambda: F.sum(model(model.device.send(x)) ** 3))
        return backend.to_host(model[0].W.array), backend.to_host(model[1].avg_mean)

    x, trained = numpy.random.rand(5, 3).astype("f"), build(device)
    step(*trained)
    copies = build(device), build("@numpy")
    for n, source in enumerate(trained):
        getattr(serializers, f"save_{kind}")(tmp_path / "file", source)
        for each in copies:
            getattr(serializers, f"load_{kind}")(tmp_path / "file", each[n])
    want = step(*trained)
    for each in copies:
        for got, expected in zip(step(*each), want, strict=True):
            testing.assert_allclose(got, expected)


def python_calls(function, *args):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("dtype", "fd")
def test_a_small_kernel_has_no_python_frame(dtype):
    k, x = extend.kernels_of(HOST), HOST.send(numpy.ones((4, 4), dtype))
    for name in ("add", "mul", "less", "matmul", "accumulate"):
        assert python_calls(getattr(k, name), x, x) == []
    assert python_calls(k.tanh, x) == python_calls(k.sum_to, x, (4,)) == []


def test_no_step_down_the_line_is_a_fallback():
    with kusari.using_config("strict_fallback", True):
        for dtype in "efd":
            x, W = HOST.send((numpy.ones((1, 2, 4, 4), dtype), numpy.ones((3, 2, 3, 3), dtype)))
            assert (HOST.unwrap(F.convolution_2d(x, W).array) == 18).all()


@testing.attr.ideep
def test_ideep_serves_where_its_flag_allows():
    for mode, first in (("auto", "ideep"), ("never", "chainerx")):
        with kusari.using_config("use_ideep", mode):
            assert extend.kernels_of(HOST).tables[0].name == first


@testing.attr.ideep
def test_a_network_gives_the_bits_and_the_layout_of_intel64():
    model = kusari.Sequential(L.Convolution2D(8, 16, 3), L.BatchNormalization(16), F.relu)
    x, results = numpy.random.rand(2, 8, 20, 20).astype("f"), []
    for where in map(kusari.get_device, ("@intel64", "native:0")):
        with kusari.using_config("use_ideep", "auto"), kusari.no_backprop_mode():
            y = backend.to_host(model.to_device(where)(where.send(x)).array)
            assert model[0].W._lend()[1], "the memo holds packed filters"
        results.append((y.strides, y.tobytes()))
    assert results[0] == results[1]


def test_filters_are_lent_only_while_nothing_else_reaches_them():
    link = L.Convolution2D(8, 16, 3, nobias=True).to_chx()
    x = HOST.send(numpy.ones((1, 8, 6, 6), "f"))
    with kusari.no_backprop_mode():
        for source in (lambda: link.W.array, lambda: link.W.array * 1):  # NumPy's, then the pool's
            link.W.array = source()
            memo = link.W._lend()[1]
            assert memo is not None
            assert link.W._lend()[1] is memo
            for reach in (HOST.unwrap, lambda W: W[:], lambda W: W._view(), memoryview):
                held, before = reach(link.W.array), HOST.unwrap(link(x).array)
                assert link.W._lend()[1] is None
                numpy.asarray(held)[...] *= 2
                del held
                testing.assert_allclose(HOST.unwrap(link(x).array), before * 2)
        link.W.array = HOST.wrap(kept := numpy.ones(link.W.shape, "f"))
        assert link.W._lend()[1] is None
        del kept
        assert link.W._lend()[1] is not None


@pytest.mark.parametrize("name", ["add", "concat", "assign", "cross_entropy_grad", "dropout"])
def test_the_route_conforms(name, route):
    verdict = runner.check_kernel(route, name)
    assert (verdict.status, verdict.failures) == ("own", [])


def test_the_doctor_names_the_devices():
    kusari.print_runtime_info(report := io.StringIO())
    assert "chainerx: ok" in report.getvalue()
    assert "devices: native:0 (cpu), native:1 (cpu)" in report.getvalue()
