"""Kusari: a define-by-run deep learning framework whose backends are plugins."""

import importlib as _importlib
import os as _os
import typing as _typing

from kusari import backend, configuration, optimizer, optimizer_hooks, utils
from kusari.autograd import variable
from kusari.autograd.backprop import backward, grad
from kusari.autograd.function import Function, FunctionAdapter
from kusari.autograd.function_node import FunctionNode
from kusari.autograd.hooks import FunctionHook, get_function_hooks
from kusari.autograd.parameter import Parameter
from kusari.autograd.precision import autocast
from kusari.autograd.variable import Variable, as_array, as_variable, from_dlpack
from kusari.backend import (
    get_array_types,
    get_cpu_array_types,
    get_device,
    is_arrays_compatible,
    seed,
    using_device,
)
from kusari.chain import Chain, ChainList
from kusari.configuration import (
    DebugMode,
    config,
    force_backprop_mode,
    get_dtype,
    global_config,
    is_debug,
    no_backprop_mode,
    set_debug,
    using_config,
)
from kusari.device_resident import DeviceResident
from kusari.devices.fallbacks import get_fallbacks
from kusari.devices.first_party import Fallback
from kusari.flags import mixed16
from kusari.initializer import Initializer
from kusari.link import Link
from kusari.link_hook import LinkHook
from kusari.optimizer import GradientMethod, Optimizer, UpdateRule
from kusari.sequential import Sequential
from kusari.serializer import AbstractSerializer, Deserializer, Serializer

if _typing.TYPE_CHECKING:
    from kusari import (
        compiling,
        computational_graph,
        dataset,
        datasets,
        distributed,
        distributions,
        function_hooks,
        functions,
        gradient_check,
        initializers,
        iterators,
        link_hooks,
        links,
        optimizers,
        reporter,
        serializers,
        session,
        testing,
        training,
    )
    from kusari.compiling import compile, static_code, static_graph
    from kusari.diagnostics import print_runtime_info
    from kusari.distribution import Distribution, cross_entropy, kl_divergence, register_kl
    from kusari.dtypes import bfloat16
    from kusari.profiler import profile
    from kusari.reporter import Reporter, get_current_reporter, report, report_scope
    from kusari.session import Session, SessionConfig, get_default_session
    from kusari.summary import DictSummary, Summary
    from kusari.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

#: Set it to silence ``utils.experimental``.
disable_experimental_feature_warning = False


# What follows loads on first use, so that a program pays only for the parts that it needs.
_SUBMODULES = """
    compiling computational_graph dataset datasets distributed distribution distributions
    function_hooks functions gradient_check initializers iterators link_hooks links optimizers
    reporter serializers session testing training
"""
_HOMES = {
    "compiling": "compile static_code static_graph",
    "diagnostics": "print_runtime_info",
    "distribution": "Distribution cross_entropy kl_divergence register_kl",
    "dtypes": "bfloat16",
    "profiler": "profile",
    "reporter": "Reporter get_current_reporter report report_scope",
    "session": "Session SessionConfig get_default_session",
    "summary": "DictSummary Summary",
    "threads": "get_num_threads set_num_threads",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> _typing.Any:
    if name in _HOME_OF:
        home = _importlib.import_module(f"{__name__}.{_HOME_OF[name]}")
        return globals().setdefault(name, getattr(home, name))
    if name in _SUBMODULES.split():
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOME_OF, *_SUBMODULES.split()})


# MPICH's launcher lets the other ranks wait for one that has failed.
if _os.environ.get("PMI_SIZE", "1") != "1":
    _importlib.import_module(f"{__name__}.distributed")
