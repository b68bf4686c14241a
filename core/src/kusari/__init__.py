"""Kusari: a define-by-run deep learning framework whose backends are plugins."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from kusari import (
    backend,
    computational_graph,
    configuration,
    distributions,
    function_hooks,
    functions,
    initializers,
    link_hooks,
    links,
    optimizer,
    optimizer_hooks,
    optimizers,
    reporter,
    utils,
)
from kusari.autograd import variable
from kusari.autograd.backprop import backward, grad
from kusari.autograd.function import Function, FunctionAdapter
from kusari.autograd.function_node import FunctionNode
from kusari.autograd.hooks import FunctionHook, get_function_hooks
from kusari.autograd.parameter import Parameter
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
from kusari.diagnostics import print_runtime_info
from kusari.distribution import Distribution, cross_entropy, kl_divergence, register_kl
from kusari.flags import mixed16
from kusari.initializer import Initializer
from kusari.link import Link
from kusari.link_hook import LinkHook
from kusari.optimizer import GradientMethod, Optimizer, UpdateRule
from kusari.profiler import profile
from kusari.reporter import Reporter, get_current_reporter, report, report_scope
from kusari.sequential import Sequential
from kusari.serializer import AbstractSerializer, Deserializer, Serializer
from kusari.summary import DictSummary, Summary
from kusari.threads import get_num_threads, set_num_threads

if _TYPE_CHECKING:
    from kusari import dataset, datasets, iterators, serializers

__version__ = "0.1.0"

#: Set it to silence ``utils.experimental``.
disable_experimental_feature_warning = False


_LAZY = ("dataset", "datasets", "gradient_check", "iterators", "serializers", "testing")


def __getattr__(name: str) -> object:
    """Load these packages on first use, so that programs pay only for what they need."""
    if name in _LAZY:
        import importlib

        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
