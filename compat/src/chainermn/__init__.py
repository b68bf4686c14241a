"""ChainerMN's import paths, leading to ``kusari.distributed``."""

import sys as _sys
from types import ModuleType as _Module

import chainer as _chainer
from chainermn import _extras
from kusari import distributed as _distributed

__version__ = _chainer.__version__

#: For each package, the module whose public names it has, and its files, which have them too.
_PACKAGES = {
    "": (_distributed, "optimizers"),
    "communicators": (
        _extras,
        """communicator_base mpi_communicator_base dummy_communicator flat_communicator
        naive_communicator non_cuda_aware_communicator pure_nccl_communicator""",
    ),
    "datasets": (_distributed.datasets, "empty_dataset scatter"),
    "extensions": (
        _distributed.extensions,
        """_multi_node_snapshot allreduce_persistent checkpoint multi_node_early_stopping_trigger
        multi_node_evaluator observation_aggregator""",
    ),
    "functions": (
        _distributed.functions,
        "collective_communication point_to_point_communication pseudo_connect",
    ),
    "global_except_hook": (_extras, ""),
    "iterators": (_distributed.iterators, "multi_node_iterator synchronized_iterator"),
    "links": (
        _distributed.links,
        "batch_normalization create_mnbn_model multi_node_chain_list n_step_rnn",
    ),
    "nccl": (_extras, ""),
    "testing": (_extras, "device"),
}


def _supply(path: str, source: _Module) -> _Module:
    """The module at ``path``, with the names of ``source``. A function hides a file of its name."""
    module = _sys.modules.setdefault(path, _Module(path))
    names = [name for name in source.__all__ if not isinstance(getattr(source, name), _Module)]
    vars(module).update({name: getattr(source, name) for name in names}, __all__=names)
    vars(module).setdefault("__path__", [])
    parent, _, name = path.rpartition(".")
    if parent:
        vars(_sys.modules[parent]).setdefault(name, module)
    return module


for _package, (_source, _files) in _PACKAGES.items():
    _path = _supply(f"{__name__}.{_package}".rstrip("."), _source).__name__
    for _file in _files.split():
        _supply(f"{_path}.{_file}", _source)
