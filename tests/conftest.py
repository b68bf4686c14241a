import compileall
import gc
import signal
from pathlib import Path

import numpy
import pytest

from kusari import testing
from kusari.testing import pytest_plugin

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(pluginmanager):
    if not pluginmanager.is_registered(pytest_plugin):  # an install without the entry point
        pluginmanager.register(pytest_plugin)


def pytest_configure():
    """Under PYTHONDONTWRITEBYTECODE, each interpreter that a test starts would compile Kusari."""
    root = Path(__file__).parents[1]
    for pattern in ("*/src", "plugins/*/src", "examples/plugins/*/src"):
        for folder in root.glob(pattern):
            compileall.compile_dir(folder, quiet=2)


def pytest_collection_finish():
    """Keep the collected tests out of the way of the cycle collector, which many tests call."""
    gc.collect()
    gc.freeze()


def _name(params):
    return ",".join(value if key == "device" else f"{key}={value}" for key, value in params.items())


@pytest.fixture(params=testing.all_backends(), ids=_name)
def backend(request):
    """Runs the test under each installed backend's configurations; skips if hardware is missing."""
    with testing.BackendConfig(request.param) as backend_config:
        yield backend_config
        backend_config.device.synchronize()


@pytest.fixture(autouse=True)
def _seeded():
    numpy.random.seed(0)
