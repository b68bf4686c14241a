"""Who runs a call under each value of use_ideep."""

import numpy
import pytest
from ideep_support import own_kernels, run_python, values

import kusari
import kusari.functions as F
from kusari.errors import FallbackError

NETWORK = """
    import kusari.links as L
    model = kusari.Sequential(
        L.Convolution2D(3, 8, 3), L.BatchNormalization(8), F.tanh,
        lambda x: F.average_pooling_2d(x, 2), L.Linear(None, 4),
    )
    F.sum(model(ones(2, 3, 8, 8))).backward()
"""


def primitives_run(code, mode):
    """The kinds of primitive that oneDNN itself says it executed."""
    lines = run_python(code, ONEDNN_VERBOSE="1", KUSARI_USE_IDEEP=mode).splitlines()
    return {line.split("exec,cpu,")[1].split(",")[0] for line in lines if "exec,cpu," in line}


def test_onednn_runs_under_always():
    kinds = {"convolution", "batch_normalization", "eltwise", "pooling", "matmul"}
    assert primitives_run(NETWORK, "always") >= kinds


def test_onednn_does_not_run_under_never():
    assert primitives_run(NETWORK, "never") == set()


def test_installing_is_enough():
    assert "convolution" in primitives_run(NETWORK, None)


def test_other_dtypes_fall_back_and_the_profile_shows_it():
    x = numpy.ones((2, 3))
    with kusari.using_config("use_ideep", "auto"), kusari.profile() as p:
        y = F.linear(x, x)
        F.relu(x.astype("f"))
    assert (y.array == 3).all()
    assert {row.name: row.backends for row in p.rows()} == {
        "LinearFunction": ("native",),
        "ReLU": ("ideep",),
    }
    assert "fallback, 1 x: linear on @numpy: ideep -> composed (float64, not float32)" in str(p)
    with kusari.using_config("strict_fallback", True), pytest.raises(FallbackError):
        F.linear(x, x)


def test_results_are_plain_arrays_that_own_their_memory():
    y = F.convolution_2d(values(4, 8, 20, 20), values(16, 8, 3, 3)).array
    assert type(y) is numpy.ndarray
    assert y.flags.owndata
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous


def test_packed_filters_are_reused():
    from kusari.extend import Window

    convolve, memo = own_kernels()["fixed_convolution"], {}
    x, W, window = values(1, 8, 5), values(8, 8, 3), Window((3,), (1,), (0,), (0,), (1,))
    first = convolve(x, W, None, window, 1, memo)
    assert (convolve(x, W * 0, None, window, 1, memo) == first).all()
    assert not convolve(x, W * 0, None, window, 1, {}).any()


def test_dropout_follows_the_seed_alone():
    def mask(threads):
        kusari.set_num_threads(threads)
        numpy.random.seed(1)
        return [own_kernels()["dropout"](numpy.ones(10**5, "f"), 0.5)[1] for _ in range(2)]

    before = kusari.get_num_threads()
    try:
        (first, second), (again, _) = mask(1), mask(3)
    finally:
        kusari.set_num_threads(before)
    assert (first == again).all()
    for a, b in [(first, second), *((first[lag:], first[:-lag]) for lag in (1, 2, 256, 4096))]:
        assert abs((a == b).mean() - 0.5) < 0.01
