"""A Python process that sees Kusari, the native plugin, and only what a test installs beside it."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

_PRELUDE = """
import contextlib, re, sys
import numpy, kusari
import kusari.functions as F
from kusari import errors

@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), str(error)
    else:
        raise AssertionError(f"no {kind.__name__}")
"""

#: The start of a plugin: a device without an ``xp``, whose arrays are boxed NumPy arrays.
BOX = """
import numpy
from kusari.extend import *

KUSARI_API = 1

class Box:
    def __init__(self, values):
        self.values = values
        self.shape, self.dtype = values.shape, values.dtype
        self.ndim, self.size = values.ndim, values.size

class BoxDevice(Device):
    name = "@box"
    array_type = Box
    table = None

    def from_host(self, array):
        return Box(array.copy())

    def to_host(self, array):
        return array.values.copy()

    def kernel_table(self):
        return self.table

@hookimpl
def kusari_backends():
    return [Backend("@box", [BoxDevice()])]
"""


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.link("numpy", "pluggy", "kusari", "kusari_native")
        self.register("native", "kusari_native")

    def link(self, *packages):
        for name in packages:
            (self.folder / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)

    def write(self, path, *sources):
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_text("\n".join(map(textwrap.dedent, sources)))

    def register(self, name, module):
        info = f"{module}-1.0.dist-info"
        self.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        self.write(f"{info}/entry_points.txt", f"[kusari.plugins]\n{name} = {module}\n")

    def plugin(self, name, *sources):
        self.write(f"plugin_{name}.py", *sources)
        self.register(name, f"plugin_{name}")

    def python(self, *arguments, **variables):
        ours = ("KUSARI_", "CHAINER_", "PYTHONPATH")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        return subprocess.run(
            [sys.executable, "-S", *arguments],
            cwd=self.folder,
            env=kept | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def run(self, code, **variables):
        """Run statements, which must succeed."""
        done = self.python("-c", _PRELUDE + textwrap.dedent(code), **variables)
        assert done.returncode == 0, done.stderr
        return done
