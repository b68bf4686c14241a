"""Small tools around a test: requirements, warnings, spies and running a file."""

from __future__ import annotations

import contextlib
import pkgutil
import unittest
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from kusari.testing.availability import block


def _is_met(text: str) -> bool:
    from importlib import metadata

    from packaging.requirements import Requirement  # comes with pytest

    requirement = Requirement(text)
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def _skip_unless(condition: bool, reason: str) -> Callable[[Any], Any]:
    return lambda test: test if condition else block(test, unittest.SkipTest(reason))


def with_requires(*requirements: str) -> Callable[[Any], Any]:
    """A decorator: skip a test unless all requirements, such as ``'scipy>=1.11'``, are met."""
    return _skip_unless(all(map(_is_met, requirements)), f"needs {', '.join(requirements)}")


def without_requires(*requirements: str) -> Callable[[Any], Any]:
    """A decorator: skip a test if all requirements are met."""
    reason = f"runs only without {', '.join(requirements)}"
    return _skip_unless(not all(map(_is_met, requirements)), reason)


@contextlib.contextmanager
def assert_warns(expected: type[Warning] | tuple[type[Warning], ...]) -> Iterator[None]:
    """Fail unless the block issues such a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not any(issubclass(each.category, expected) for each in caught):
        got = [each.category.__name__ for each in caught]
        raise AssertionError(f"expected a warning of {expected}, got {got or 'none'}")


def patch(target: str, *args: Any, **kwargs: Any) -> Any:
    """``unittest.mock.patch`` with a mock that records calls and passes them to the original."""
    from unittest import mock

    if "wraps" not in kwargs:
        kwargs["wraps"] = pkgutil.resolve_name(target)
    return mock.patch(target, *args, **kwargs)


def run_module(name: str, file: str) -> None:
    """``run_module(__name__, __file__)`` has pytest run a test file that is run as a script."""
    if name == "__main__":
        import pytest

        raise SystemExit(pytest.main([file, "-v"]))
