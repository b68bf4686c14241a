"""Runs one program eagerly and compiled, and compares all that can be seen of it."""

import numpy
import pytest
from support import assert_close

import kusari
from kusari.compiling.executors import executors

EXECUTORS = [each.name for each in executors()]
#: No test may fall back to eager code unless it says so.
strict = pytest.mark.filterwarnings("error::kusari.compiling.EagerWarning")


def state_of(*things):
    """Copies of all that links and optimizers would save, and of the gradients."""
    saved = kusari.serializers.DictionarySerializer()
    for number, thing in enumerate(things):
        thing.serialize(saved[str(number)])
        for path, param in thing.namedparams(False) if isinstance(thing, kusari.Link) else ():
            saved(f"{number}{path}/grad", param.grad)
    return {key: value.copy() for key, value in saved.target.items() if value.dtype != object}


def assert_same(actual, expected, tolerance=None, what="result"):
    """Compare nested results."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), what
        for key, value in expected.items():
            assert_same(actual[key], value, tolerance, f"{what}[{key!r}]")
    elif isinstance(expected, (list, tuple)):
        assert type(actual) is type(expected) and len(actual) == len(expected), what
        for i, value in enumerate(expected):
            assert_same(actual[i], value, tolerance, f"{what}[{i}]")
    elif hasattr(expected, "shape"):
        assert isinstance(actual, kusari.Variable) == isinstance(expected, kusari.Variable), what
        assert "Tracer" not in type(kusari.as_array(actual)).__name__, what
        assert actual.dtype == expected.dtype, what
        assert_close(actual, kusari.backend.to_host(kusari.as_array(expected)), tolerance, what)
    else:
        assert actual == expected, what


def compare(program, *, replays=1, tolerance=None, **options):
    """``program(wrap)`` must return the same whether ``wrap`` compiles a function or not.

    It may be a generator, whose items are all compared at the end: so none may have been
    overwritten. At least so many calls must be ``replays``. Returns the last compiled function.
    """
    compiled = []

    def compiling(function):
        compiled.append(kusari.compile(function, **options))
        return compiled[-1]

    results = []
    for wrap in (lambda function: function, compiling):
        kusari.seed(0)
        result = program(wrap)
        results.append(list(result) if hasattr(result, "__next__") else result)
    assert_same(results[1], results[0], tolerance)
    assert sum(each.replays for each in compiled) >= replays, compiled[-1].explain()
    return compiled[-1]


def batches(count, *shape, classes=3, device="@numpy"):
    """Inputs and labels, from a generator of their own."""
    rng, send = numpy.random.default_rng(1), kusari.get_device(device).send
    for _ in range(count):
        yield send((rng.standard_normal(shape, "f"), rng.integers(0, classes, shape[0], "i")))


def training_step(model, optimizer):
    def step(*batch):
        model.cleargrads()
        loss = model(*batch)
        loss.backward()
        optimizer.update()
        return loss

    return step


def classifier(optimizer=None, *layers, device="@numpy"):
    """A small model with ``layers`` in its middle, its optimizer and its step."""
    L, F = kusari.links, kusari.functions
    model = L.Classifier(kusari.Sequential(L.Linear(4, 6), *layers, F.tanh, L.Linear(6, 3)))
    optimizer = (optimizer or kusari.optimizers.Adam(0.01)).setup(model.to_device(device))
    return model, optimizer, training_step(model, optimizer)
