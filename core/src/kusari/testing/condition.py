"""Decorators that run a test method several times."""

from __future__ import annotations

import contextlib
import functools
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

__all__ = ["repeat", "repeat_with_success_at_least", "retry"]

Test = Callable[..., None]


@contextlib.contextmanager
def _fresh(case: Any) -> Iterator[Any]:
    """Another instance of a test's class, between its ``setUp`` and its ``tearDown``."""
    if not isinstance(case, unittest.TestCase):
        yield case
        return
    twin = type(case)(case._testMethodName)
    with contextlib.ExitStack() as stack:
        stack.callback(twin.doCleanups)
        twin.setUp()
        stack.callback(twin.tearDown)
        yield twin


def repeat_with_success_at_least(times: int, min_success: int) -> Callable[[Test], Test]:
    """Pass as soon as ``min_success`` trials have, out of at most ``times``.

    Each trial of a ``unittest.TestCase`` has an instance and a ``setUp`` of its own.
    """
    if min_success > times:
        raise ValueError(f"{times} trials cannot have {min_success} successes")

    def decorate(method: Test) -> Test:
        @functools.wraps(method)
        def test(self: Any, *args: Any, **kwargs: Any) -> None:
            pytest = sys.modules.get("pytest")  # its outcomes do not derive from Exception
            skips: Any = (unittest.SkipTest, pytest.skip.Exception if pytest else unittest.SkipTest)
            failures: Any = (Exception, pytest.fail.Exception if pytest else Exception)
            errors: list[BaseException] = []
            passed = 0
            while passed < min_success and len(errors) <= times - min_success:
                try:
                    with _fresh(self) if passed or errors else contextlib.nullcontext(self) as case:
                        method(case, *args, **kwargs)
                    passed += 1
                except skips as skip:
                    raise unittest.SkipTest(str(skip)) from None
                except failures as error:
                    errors.append(error)
            if passed < min_success:
                raise AssertionError(
                    f"{passed} trials passed and {len(errors)} failed, but {min_success} of {times}"
                    f" must pass; first error message: {type(errors[0]).__name__}: {errors[0]}"
                ) from errors[0]

        return test

    return decorate


def repeat(times: int) -> Callable[[Test], Test]:
    """Pass only if so many trials in a row do."""
    return repeat_with_success_at_least(times, times)


def retry(times: int) -> Callable[[Test], Test]:
    """Pass if any of so many trials does."""
    return repeat_with_success_at_least(times, 1)
