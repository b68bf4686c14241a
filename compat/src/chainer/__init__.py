"""Chainer's import paths, leading to Kusari's own classes and functions.

Only what concerns one backend is a file here. All other modules come from the table in ``_paths``.
"""

from chainer import _flags, _importer

__version__ = "7.8.1"

_flags.supply_defaults()
_importer.install()
