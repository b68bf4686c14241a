"""Each way of having no GPU says which it is, and what to do."""

import subprocess
import sys

import cupy
import pytest

from kusari.extend import BackendUnavailable
from kusari_cuda.backend import CupyBackend


@pytest.fixture
def pretend(monkeypatch):
    """Have CuPy report a driver version, and a number of GPUs or an error status."""

    def pretend(driver, gpus=0, status=None):
        def count():
            if status:
                raise cupy.cuda.runtime.CUDARuntimeError(status)
            return gpus

        monkeypatch.setattr(cupy.cuda.driver, "get_build_version", lambda: 13000)
        monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
        monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count)

    return pretend


def reason(index=0):
    with pytest.raises(BackendUnavailable) as caught:
        CupyBackend().get_device(index)
    return str(caught.value)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert (
        'CuPy is not installed; in a Kusari checkout, run: pip install "./core[cuda]"' in reason()
    )


def test_no_driver(pretend):
    pretend(driver=0)
    assert "no NVIDIA driver" in reason()


def test_a_driver_that_is_too_old(pretend):
    pretend(driver=12040)
    assert "for CUDA 13, but the NVIDIA driver reaches only CUDA 12.4" in reason()
    assert "./core[cuda12]" in reason()


def test_no_visible_gpu(pretend):
    pretend(driver=13000, status=100)
    assert "CUDA_VISIBLE_DEVICES" in reason()


def test_an_index_too_high(pretend):
    pretend(driver=13000, gpus=2)
    assert reason(2) == "there is no device @cupy:2; use @cupy:0, @cupy:1"


def test_doctor_shows_the_reason():
    report = python("import sys, kusari; sys.modules['cupy'] = None; kusari.print_runtime_info()")
    assert "cuda: unusable" in report.stdout
    assert "CuPy is not installed" in report.stdout


def test_work_on_the_host_never_imports_cupy():
    code = """
import sys, numpy, kusari
x = kusari.Variable(numpy.ones(1, "f"))
kusari.functions.relu(x).backward()
print(kusari.config.use_cudnn, "kusari_cuda" in sys.modules, "cupy" in sys.modules)
"""
    assert python(code).stdout.split() == ["auto", "True", "False"]
