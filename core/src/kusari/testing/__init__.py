"""Tools for testing functions, links and backends, under pytest or unittest."""

from kusari.testing import array, attr, backend, condition, parameterized, training
from kusari.testing.array import assert_allclose
from kusari.testing.backend import BackendConfig, all_backends, inject_backend_tests
from kusari.testing.distribution import distribution_unittest
from kusari.testing.function_case import FunctionTestCase, FunctionTestError
from kusari.testing.helper import assert_warns, patch, run_module, with_requires, without_requires
from kusari.testing.link_case import (
    InitializerArgument,
    LinkInitializersTestCase,
    LinkTestCase,
    LinkTestError,
)
from kusari.testing.matrix import generate_matrix
from kusari.testing.parameterized import (
    from_pytest_parameterize,
    parameterize,
    parameterize_pytest,
    product,
    product_dict,
)
from kusari.testing.random import fix_random, generate_seed
from kusari.testing.serializer import save_and_load, save_and_load_hdf5, save_and_load_npz
from kusari.testing.training import get_trainer_with_mock_updater
from kusari.testing.unary import unary_math_function_unittest

__all__ = [
    "BackendConfig",
    "FunctionTestCase",
    "FunctionTestError",
    "InitializerArgument",
    "LinkInitializersTestCase",
    "LinkTestCase",
    "LinkTestError",
    "all_backends",
    "array",
    "assert_allclose",
    "assert_warns",
    "attr",
    "backend",
    "condition",
    "distribution_unittest",
    "fix_random",
    "from_pytest_parameterize",
    "generate_matrix",
    "generate_seed",
    "get_trainer_with_mock_updater",
    "inject_backend_tests",
    "parameterize",
    "parameterize_pytest",
    "parameterized",
    "patch",
    "product",
    "product_dict",
    "run_module",
    "save_and_load",
    "save_and_load_hdf5",
    "save_and_load_npz",
    "training",
    "unary_math_function_unittest",
    "with_requires",
    "without_requires",
]
