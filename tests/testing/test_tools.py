"""Parameters, repetition, seeding and the small helpers."""

import math
import unittest
import warnings

import numpy
import pytest

from kusari import links as L
from kusari import testing
from kusari.testing import condition


def run(*classes):
    result = unittest.TestResult()
    for cls in classes:
        unittest.defaultTestLoader.loadTestsFromTestCase(cls).run(result)
    return result


def test_products():
    expected = [{"a": 1, "b": 2, "c": c} for c in (3, 4)]
    assert testing.product({"c": [3, 4], "a,b": [(1, 2)]}) == expected
    assert testing.product_dict([{"a": 1, "b": 2}], [{"c": 3}, {"c": 4}]) == expected
    assert testing.from_pytest_parameterize("a, b, c", [(1, 2, 3), (1, 2, 4)]) == expected
    assert testing.from_pytest_parameterize("shape", [(1, 2)]) == [{"shape": (1, 2)}]


def test_generated_classes_have_stable_names_and_unbound_functions():
    @testing.parameterize({"f": lambda x: x + 1, "dtype": numpy.float32, "thing": object()})
    class Case:
        pass

    (cls,) = Case.classes
    assert cls.__name__ == "Case_0_f=_lambda_,dtype=float32,thing=object" and cls().f(1) == 2
    with pytest.raises(TypeError, match="expected dicts, got list"):
        testing.parameterize([{"a": 1}])


def test_a_multiplied_class_cannot_be_a_base_that_silently_has_no_tests():
    @testing.parameterize({"n": 1})
    class Case:
        pass

    with pytest.raises(TypeError, match="Case was multiplied"):

        class Derived(Case):
            pass


@pytest.mark.parametrize(
    ("decorator", "outcomes", "passes"),
    [
        (condition.retry(3), [False, True], True),
        (condition.retry(2), [False, False], False),
        (condition.repeat(3), [True, True, True], True),
        (condition.repeat(3), [True, False], False),
        (condition.repeat_with_success_at_least(4, 2), [False, True, False, True], True),
    ],
)
def test_trials_stop_when_the_verdict_is_known_and_each_is_set_up(decorator, outcomes, passes):
    left, torn_down = list(outcomes), []

    class Case(unittest.TestCase):
        def setUp(self):
            self.outcome = left.pop(0)

        def tearDown(self):
            torn_down.append(self)

        @decorator
        def test_it(self):
            assert self.outcome

    assert run(Case).wasSuccessful() == passes
    assert not left and len(set(map(id, torn_down))) == len(outcomes)


def test_fix_random_repeats_across_tests_but_not_across_retries_and_leaves_no_trace():
    draws = []

    @testing.fix_random()
    @testing.parameterize({"n": 1}, {"n": 2})
    class Case(unittest.TestCase):
        def setUp(self):
            self.x = numpy.random.rand()

        @condition.repeat(2)
        def test_it(self):
            draws.append(self.x)

    numpy.random.seed(5)
    assert run(*Case.classes).wasSuccessful()
    assert draws[:2] == draws[2:] and draws[0] != draws[1]
    assert numpy.random.rand() == numpy.random.RandomState(5).rand()


def test_fix_random_on_a_function_and_the_way_out(monkeypatch):
    draw = testing.fix_random()(lambda: testing.generate_seed())
    assert draw() == draw()
    monkeypatch.setenv("CHAINER_TEST_RANDOM_NONDETERMINISTIC", "1")
    assert len({draw() for _ in range(3)}) > 1


@pytest.mark.parametrize(
    ("decorator", "skips"),
    [
        (testing.with_requires("numpy>=2", "pytest"), False),
        (testing.with_requires("numpy>=2", "not-installed"), True),
        (testing.without_requires("numpy<2"), False),
        (testing.without_requires("numpy"), True),
    ],
)
def test_requirements(decorator, skips):
    @decorator
    class Case(unittest.TestCase):
        def test_it(self):
            pass

    assert len(run(Case).skipped) == skips


def test_assert_allclose_takes_any_device(backend):
    x = backend.get_array(numpy.array([1.0, 2.0]))
    testing.assert_allclose(x, [1, 2.0001])
    with pytest.raises(AssertionError):
        testing.assert_allclose([1, 2.001], x)


def test_assert_warns():
    with testing.assert_warns(Warning):
        warnings.warn("any subclass", UserWarning, stacklevel=1)
    with pytest.raises(AssertionError, match="got none"), testing.assert_warns(UserWarning):
        pass


def test_patch_records_and_passes_on():
    with testing.patch("math.cbrt") as spy:
        assert math.cbrt(8) == 2
    spy.assert_called_once_with(8)


@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.parametrize("shape", [(2, 2), (2, 5), (3, 4, 2)])
def test_generate_matrix_has_the_singular_values(shape, dtype):
    matrices = testing.generate_matrix(shape, dtype, singular_values=[3, 0.5])
    assert (matrices.shape, matrices.dtype) == (shape, dtype)
    testing.assert_allclose(numpy.linalg.svdvals(matrices) - [3, 0.5], 0, atol=1e-12)


@pytest.mark.parametrize("transfer", [testing.save_and_load_npz, testing.save_and_load_hdf5])
def test_save_and_load(transfer):
    source, target = L.Linear(2, 3), L.Linear(None, 3)
    transfer(source, target)
    testing.assert_allclose(target.W, source.W, 0, 0)
