"""``kusari new-plugin``: the package of a backend over an array API library."""

from __future__ import annotations

import importlib.util
import keyword
import re
import shutil
from pathlib import Path
from string import Template

from kusari.runtime import first_party
from kusari.runtime.plugins import plugins

_PROJECT = """\
[build-system]
requires = ["hatchling>=1.27"]
build-backend = "hatchling.build"

[project]
name = "kusari-$name"
version = "0.1.0"
description = "A Kusari backend on $namespace"
requires-python = ">=3.11"
# Add your array library, but not Kusari, which is on no index.
dependencies = ["scipy"]  # for the special functions, on the host

[project.entry-points."kusari.plugins"]
$name = "kusari_$name"

[tool.hatch.build.targets.wheel]
packages = ["src/kusari_$name"]
"""
_MODULE = '''\
"""A Kusari backend on $namespace."""

from typing import Any

from kusari.extend import Backend, hookimpl
from kusari_native.array_api import ArrayApiDevice

KUSARI_API = 1


class Device(ArrayApiDevice):
    name = "@$name"

    def load(self) -> Any:
        $imports as xp

        # Your own kernels go here. Those that you leave out are inherited.
        self.table["neg"] = self.lift(xp.negative)
        return xp


@hookimpl
def kusari_backends() -> list[Backend]:
    return [Backend("@$name", [Device()])]
'''
_TESTS = """\
import numpy
import pytest

import kusari
from kusari.extend import DECLARATIONS
from kusari.testing import conformance

DEVICE = kusari.get_device("@$name")


def test_transfers():
    assert not conformance.check_transfers(DEVICE).failures


@pytest.mark.parametrize("kernel", sorted(DECLARATIONS))
def test_kernel(kernel):
    verdict = conformance.check_kernel(DEVICE, kernel)
    assert not verdict.failures, f"see: kusari check @$name -k {kernel}"


def test_a_layer_learns():
    x = numpy.float32([[1, 0], [0, 1], [1, 1]])
    x, t = DEVICE.send([x, x @ numpy.float32([[2], [-3]])])
    layer = kusari.links.Linear(2, 1, nobias=True).to_device(DEVICE)
    optimizer = kusari.optimizers.SGD(0.3).setup(layer)
    for _ in range(100):
        optimizer.update(lambda: kusari.functions.mean_squared_error(layer(x), t))
    kusari.testing.assert_allclose(layer.W.array, [[2, -3]], atol=1e-3)
"""


def write_plugin(name: str, namespace: str) -> Path:
    """Make the folder ``kusari-NAME``, which must not exist, and return it."""
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise ValueError(f"expected a name of small letters, digits and underscores, got {name!r}")
    if not all(
        part.isidentifier() and not keyword.iskeyword(part) for part in namespace.split(".")
    ):
        raise ValueError(f"expected the name of a module, got {namespace!r}")
    if not importlib.util.find_spec(package := namespace.partition(".")[0]):
        raise ValueError(f"there is no module {package!r}; install the library first")
    prefixes = [*first_party.PLUGINS, *plugins().backends]
    taken = {each.lstrip("@") for each in prefixes} | {each.name for each in plugins().records}
    if name in taken or importlib.util.find_spec(f"kusari_{name}"):
        raise ValueError(f"the name {name!r} is taken")
    parent, _, last = namespace.rpartition(".")  # that may be an attribute, and no module
    imports = f"from {parent} import {last}" if parent else f"import {last}"
    folder = Path(f"kusari-{name}")
    folder.mkdir()
    files = {
        "pyproject.toml": _PROJECT,
        f"src/kusari_{name}/__init__.py": _MODULE,
        f"tests/test_{name}.py": _TESTS,
    }
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            text = Template(text).substitute(name=name, namespace=namespace, imports=imports)
            (folder / path).write_text(text, "utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
    return folder
