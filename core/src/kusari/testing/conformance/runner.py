"""Runs the samples of one kernel on one device."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy

from kusari.errors import BackendUnavailable, IndexOutOfRange, describe
from kusari.kernels import DECLARATIONS, Declaration, Declined
from kusari.kernels.declaration import Kernel
from kusari.kernels.dispatch import Candidate, DeviceKernels, kernels_of
from kusari.runtime.device import Device
from kusari.runtime.dtypes import (
    FLOAT16,
    FLOAT32,
    accumulator_dtype,
    dtype_of,
    is_bfloat16,
    is_float,
    is_half,
    is_inexact,
)
from kusari.runtime.registry import array_kernels, host_device, is_array
from kusari.runtime.types import Array
from kusari.testing.conformance import samples  # noqa: F401 (registers them)
from kusari.testing.conformance.layouts import LAYOUTS, Placed, place, shows
from kusari.testing.conformance.registry import DTYPE, Draw, Sample, Wide, reference, samples_of

DTYPES = tuple(map(dtype_of, ("bfloat16", "float16", "float32", "float64")))
#: The error allowed, relative to the largest expected magnitude or to 1, by the dtype under test.
TOLERANCE = dict(zip(DTYPES, (3.2e-2, 4e-3, 2e-5, 1e-11), strict=True))


@functools.cache
def _dtypes_of(device: Device) -> tuple[Any, ...]:
    """A device may do without the 16-bit floats, by raising in a transfer."""

    def is_refused(dtype: numpy.dtype[Any]) -> bool:
        try:
            device.to_host(device.from_host(numpy.ones(1, dtype)))
        except Exception as error:  # any other is for check_transfers to report
            return isinstance(error, (TypeError, ValueError))
        return False

    return tuple(dtype for dtype in DTYPES if not (is_half(dtype) and is_refused(dtype)))


class Case(NamedTuple):
    """A call: which of a kernel's samples it is, with the arguments in the dtype under test."""

    number: int
    dtype: numpy.dtype[Any]
    layouts: tuple[str, ...]
    args: tuple[Any, ...]

    @property
    def size(self) -> int:
        """The number of elements in its arrays."""
        return sum(each.size for each in _leaves(self.args) if isinstance(each, numpy.ndarray))


@dataclass
class Verdict:
    """What happened to one kernel.

    Attributes:
        own: The plugin's own tables that have it.
        served: How many calls each table, 'composed' or 'host' got right.
        declined: How many calls the plugin's own tables passed on, by reason.
        failures: One line for each wrong call, the smallest first.
        smallest: That smallest call.
        culprits: The wrong kernels that its composition calls, if only the composition failed.
    """

    kernel: str
    own: list[str] = field(default_factory=list)
    served: Counter[str] = field(default_factory=Counter)
    declined: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    smallest: Case | None = None
    culprits: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        """'wrong', 'blocked' (by culprits), 'own', 'declined', 'inherited' or 'not run'."""
        if self.failures:
            return "blocked" if self.culprits else "wrong"
        if any(self.served[table] for table in self.own):
            return "own"
        return "not run" if not self.served.total() else "declined" if self.own else "inherited"


def _map(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:  # a memo, which holds for one array only
        return {}
    if type(value) in (tuple, list):
        return type(value)(_map(convert, each) for each in value)
    return convert(value)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _map(found.append, value)
    return found


def _typed(args: Any, dtype: numpy.dtype[Any]) -> Any:
    def convert(arg: Any) -> Any:
        if not isinstance(arg, numpy.ndarray):
            return dtype if arg is DTYPE else arg
        if arg.dtype != numpy.float64:
            return arg.copy()
        return numpy.array(arg, accumulator_dtype(dtype) if isinstance(arg, Wide) else dtype)

    return _map(convert, args)


@dataclass
class _Expectation:
    """The reference's results and its arguments afterwards, or its error."""

    results: list[Any]
    arguments: list[Any]
    error: str | None = None


def _expect(declaration: Declaration, sample: Sample, dtype: numpy.dtype[Any]) -> _Expectation:
    if is_bfloat16(dtype):  # only the shapes and dtypes count, and NumPy knows float16 better

        def retyped(leaf: Any) -> Any:
            return leaf.astype(dtype) if getattr(leaf, "dtype", None) == FLOAT16 else leaf

        like = _expect(declaration, sample, FLOAT16)
        return _Expectation(_map(retyped, like.results), _map(retyped, like.arguments), like.error)
    args = _typed(sample.args, dtype)
    if sample.verify is not None:
        return _Expectation([], _leaves(args))
    try:
        results = getattr(reference, declaration.name)(*args, *[None] * declaration.takes_cache)
    except IndexOutOfRange as error:
        return _Expectation([], _leaves(args), str(error))
    return _Expectation(
        _leaves(results[:-1] if declaration.makes_cache else results), _leaves(args)
    )


def _compare(actual: Array, exact: Array, like: Array, tolerance: float, what: str) -> None:
    if (actual.shape, actual.dtype) != (like.shape, like.dtype):
        raise AssertionError(f"{what} is {describe(actual)}, not {describe(like)}")
    if is_inexact(actual.dtype):
        exact = exact.astype(accumulator_dtype(exact.dtype))
        exact = exact.astype(actual.dtype).astype(exact.dtype)  # it may overflow, rightly
        allowed = tolerance * numpy.abs(exact[numpy.isfinite(exact)]).max(initial=1.0)
        close = abs((wide := actual.astype(exact.dtype)) - exact) <= allowed
        if not close.all():  # this is slower, and knows NaN and infinity
            close = numpy.isclose(wide, exact, 0, allowed, equal_nan=True)
    else:
        close = actual == exact
    if not close.all():
        at = tuple(map(int, numpy.argwhere(~close)[0]))
        raise AssertionError(f"{what}{list(at)} is {actual[at]}, not {exact[at]}")


class _Call:
    """One sample, in one dtype and layout, on the device."""

    def __init__(
        self, k: DeviceKernels, sample: Sample, dtype: numpy.dtype[Any], layouts: Iterator[str]
    ) -> None:
        self.k, self.sample, self.dtype, self.layouts = k, sample, dtype, layouts
        self.placed: list[Placed | None] = []
        self.args = _map(self._place, _typed(sample.args, dtype))

    def _place(self, arg: Any) -> Any:
        placed = place(self.k, arg, next(self.layouts)) if isinstance(arg, numpy.ndarray) else None
        self.placed.append(placed)
        return arg if placed is None else placed.view

    def cache_from(self, source: str) -> Any:
        """Run the forward kernel in the same table, if that has it."""
        if self.sample.forward is None:
            return None
        name, args = self.sample.forward
        args = _Call(self.k, Sample(args), self.dtype, self.layouts).args
        for candidate in self.k.candidates(name):
            if candidate.source == source:
                result = self.k.device.wrap_kernel(candidate.kernel)(*args)
                return result[-1] if type(result) is tuple else None
        return None

    def check(
        self, declaration: Declaration, result: Any, exact: _Expectation, typed: _Expectation
    ) -> None:
        """Raise ``AssertionError`` unless the results, and the arguments afterwards, are right."""
        device, tolerance = self.k.device, TOLERANCE[self.dtype]
        results = _leaves(result[:-1] if declaration.makes_cache else result)
        for each in results:
            if each is not None and not device.is_array_supported(each):
                raise AssertionError(f"a result is a {type(each).__name__}")
        values = [None if each is None else device.to_host(each).copy() for each in results]
        if self.sample.verify is not None:
            self.sample.verify(_typed(self.sample.args, self.dtype), values)
        else:
            for n, (value, *want) in enumerate(
                zip(values, exact.results, typed.results, strict=True)
            ):
                if (value is None) != (want[0] is None):
                    raise AssertionError(f"result {n} is {describe(value)}")
                if value is not None:
                    _compare(value, want[0], want[1], tolerance, f"result {n}")
        if not declaration.view:
            self._scribble([each for each in results if each is not None])
        updated = _leaves(
            [
                _map(lambda _, name=name: name in declaration.updates, arg)  # type: ignore[misc]
                for name, arg in zip(declaration.parameters, self.sample.args, strict=False)
            ]
        )
        for n, (placed, is_updated) in enumerate(zip(self.placed, updated, strict=True)):
            if placed is None:
                continue
            before, after = placed.host_base, device.to_host(placed.base).copy()
            if is_updated:
                written = device.to_host(placed.view)  # a copy of the base, if it has no views
                _compare(
                    written, exact.arguments[n], typed.arguments[n], tolerance, f"argument {n}"
                )
                placed.view_of(after)[...] = placed.view_of(before)
            same = before.tobytes() == after.tobytes()  # nearly always, and quick to see
            if not (same or numpy.array_equal(before, after, equal_nan=is_float(before.dtype))):
                raise AssertionError(f"argument {n} was changed, or shares memory with a result")

    def _scribble(self, results: list[Array]) -> None:
        """Write into the results, which shows any that share memory; if ``assign`` works."""
        k = self.k
        if k.candidates("assign")[0].source == "host":
            return
        marks = [
            numpy.full(each.shape, 77 + n).astype(each.dtype) for n, each in enumerate(results)
        ]
        try:
            for each, mark in zip(results, marks, strict=True):
                k.assign(each, k.device.from_host(mark))
            for n, (each, mark) in enumerate(zip(results, marks, strict=True)):
                if not numpy.array_equal(k.device.to_host(each), mark):
                    raise AssertionError(f"result {n} shares memory with another")
        except Exception:
            if all(_can_assign(k, mark) for mark in marks):
                raise


def _can_assign(k: DeviceKernels, values: Array) -> bool:
    with contextlib.suppress(Exception):
        target = k.device.from_host(numpy.zeros_like(values))
        k.assign(target, k.device.from_host(values.copy()))
        return shows(k.device, target, values)
    return False


def _attempt(
    declaration: Declaration,
    candidate: Candidate,
    call: _Call,
    with_cache: bool,
    expected: tuple[_Expectation, _Expectation],
) -> str | None:
    """Make one call and check it. Return the reason if it was declined."""
    device, error = call.k.device, None
    cache = [call.cache_from(candidate.source) if with_cache else None] * declaration.takes_cache
    try:
        result = device.wrap_kernel(candidate.kernel)(*call.args, *cache)
        if result is NotImplemented or isinstance(result, Declined):
            return "left to the parent" if result is NotImplemented else result.reason
        device.synchronize()
    except IndexOutOfRange as raised:
        error = str(raised)
    if error != expected[0].error:
        raise AssertionError(f"raised {error!r}, not {expected[0].error!r}")
    if error is None:
        call.check(declaration, result, *expected)
    if call.sample.varies:
        _check_draws(device, lambda: device.wrap_kernel(candidate.kernel)(*call.args, *cache))
    return None


def _check_draws(device: Device, run: Callable[[], Any]) -> None:
    """Seeds, snapshots and ``forget`` rely on the device's hold on its generator."""

    def drawn() -> list[bytes]:
        return [device.to_host(each).tobytes() for each in _leaves(run())]

    def seeded(seed: int) -> list[bytes]:
        device.seed(seed)
        return drawn()

    state, first = device.random_state(), drawn()
    try:
        if drawn() == first:
            raise AssertionError("a second call drew the same")
        device.set_random_state(state)
        if drawn() != first:
            raise AssertionError("the device's set_random_state did not repeat the draw")
        if not seeded(1) == seeded(1) != seeded(2):
            raise AssertionError("the device's seed does not decide the draw")
    finally:
        device.set_random_state(state)


def _own_tables(k: DeviceKernels) -> list[str]:
    xp = k.device.hardware.xp
    inherited = None if xp is None or k.device is host_device() else array_kernels(xp).name
    return [table.name for table in k.tables if table.name != inherited]


def _show(arg: Any) -> str:
    return f"{arg.dtype}{list(arg.shape)}" if is_array(arg) else repr(arg)


def check_kernel(device: Device, name: str) -> Verdict:
    """Try every implementation that the device's plugin has of a kernel, under the current config.

    Calls that they all decline go on to the inherited implementation, which is checked too.
    """
    return _judge(kernels_of(device), name, {})


def check_kernels(device: Device, names: Iterable[str]) -> Iterator[Verdict]:
    """:func:`check_kernel` for each of these, and for any other that is a culprit."""
    k, known, queue = kernels_of(device), dict[str, Verdict](), list(dict.fromkeys(names))
    for name in queue:
        yield (verdict := _judge(k, name, known))
        queue += [each for each in verdict.culprits if each not in queue]


def _judge(k: DeviceKernels, name: str, known: dict[str, Verdict]) -> Verdict:
    if name in known:
        return known[name]
    declaration, line, own = DECLARATIONS[name], k.candidates(name), _own_tables(k)
    verdict = known[name] = Verdict(name, [each.source for each in line if each.source in own])
    with numpy.errstate(all="ignore"), k.device.create_context():
        failures = [
            failure
            for number, sample in enumerate(samples_of(name))
            if not _is_bad_guess(k, declaration, sample)
            for failure in _check_sample(k, declaration, number, sample, line, verdict)
        ]
        # Empty arrays say little. Among equals, a table's own fault and float32 come first.
        failures.sort(
            key=lambda f: (f.source == "composed", f.case.size or math.inf, f.case.dtype != FLOAT32)
        )
        verdict.failures = [each.text for each in failures]
        if failures:
            verdict.smallest = failures[0].case
        if failures and failures[0].source == "composed":
            called = _called_by(k, declaration, [each.case for each in failures])
            verdict.culprits = [each for each in called if _judge(k, each, known).status == "wrong"]
    return verdict


def _called_by(k: DeviceKernels, declaration: Declaration, cases: list[Case]) -> list[str]:
    """The kernels that a composition reaches in these calls, however deep."""
    called: set[str] = set()

    def observe(device: Device, name: str, source: str, kernel: Kernel) -> Kernel:
        def call(*args: Any) -> Any:
            called.add(name)
            return kernel(*args)

        return call

    composed = DeviceKernels(k.device, k.tables, (observe,)).candidates(declaration.name)[-1]
    for case in cases:
        with contextlib.suppress(Exception):
            args = placed_arguments(k, case.args, case.layouts)
            composed.kernel(*args, *[None] * declaration.takes_cache)
    return sorted(called - {declaration.name})


def placed_arguments(k: DeviceKernels, args: Any, layouts: Iterable[str]) -> Any:
    """Arguments with their arrays on the device, which take the layouts in turn."""
    turns = itertools.cycle(layouts)
    return _map(
        lambda x: place(k, x, next(turns)).view if isinstance(x, numpy.ndarray) else x, args
    )


class _Failure(NamedTuple):
    source: str
    case: Case
    text: str


def sample_arguments(name: str, number: int, dtype: Any) -> tuple[Any, ...]:
    """The arguments of one of a kernel's sample calls, on the host."""
    return _typed(samples_of(name)[number].args, dtype_of(dtype))


def _is_bad_guess(k: DeviceKernels, declaration: Declaration, sample: Sample) -> bool:
    """NumPy takes some calls that break a kernel's contract, which another table may refuse."""
    if declaration.composition and hasattr(declaration.samples, "are_guesses"):
        try:
            declaration.composition(
                k, *_Call(k, sample, FLOAT32, itertools.cycle(LAYOUTS[:1])).args
            )
        except (TypeError, ValueError):
            return True
    return False


def _check_sample(
    k: DeviceKernels,
    declaration: Declaration,
    number: int,
    sample: Sample,
    line: list[Candidate],
    verdict: Verdict,
) -> Iterator[_Failure]:
    floats = any(a is DTYPE or getattr(a, "dtype", None) == "d" for a in _leaves(sample.args))
    exact = _expect(declaration, sample, DTYPES[-1])
    plans = [*((layout,) for layout in LAYOUTS), LAYOUTS[1:] + LAYOUTS[:1]]
    for dtype in _dtypes_of(k.device) if floats else DTYPES[-1:]:
        expected = exact, _expect(declaration, sample, dtype)
        for plan in plans:
            served = False
            for candidate in line:
                if served and candidate.source not in verdict.own:
                    break
                try:
                    call = _Call(k, sample, dtype, itertools.cycle(plan))
                    reason = _attempt(declaration, candidate, call, plan != plans[2], expected)
                except Exception as error:
                    case = Case(number, dtype, plan, _typed(sample.args, dtype))
                    args = ", ".join(map(_show, _leaves(case.args)))
                    where = f"{candidate.source}, {' / '.join(plan)}"
                    text = f"({args}) [{where}]: {type(error).__name__}: {error}"
                    yield _Failure(candidate.source, case, text)
                    served = True
                    verdict.served.setdefault(candidate.source, 0)
                    continue
                served = served or reason is None
                (verdict.served if reason is None else verdict.declined)[
                    reason or candidate.source
                ] += 1


@numpy.errstate(all="ignore")
def check_transfers(device: Device) -> Verdict:
    """Send arrays of many dtypes, shapes and strides to the device and back."""
    verdict, draw = Verdict("(transfers)", [device.name]), Draw()
    verdict.declined.update(f"no {each}" for each in DTYPES if each not in _dtypes_of(device))
    for dtype, shape in itertools.product(
        [*"?bBhil", *_dtypes_of(device)], [(), (5,), (2, 3, 4), (0, 3)]
    ):
        high = 2**60 if dtype == "l" else 100  # so that a detour through 32 bits shows
        values = numpy.asarray(draw.rng.uniform(0 if dtype == "B" else -high, high, shape))
        if dtype == "?":
            values = numpy.asarray(values > 0)
        elif values.ndim == 3 and is_float(dtype_of(dtype)):
            values[0, 0] = 0, math.inf, -math.inf, math.nan
        array = values.astype(dtype)
        for host in (array, array.T, array[..., ::-2] if shape else array):
            try:
                original, sent = host.copy(), device.from_host(host)
                if not device.is_array_supported(sent) or describe(sent) != describe(host):
                    raise AssertionError(f"arrived as a {type(sent).__name__}, {describe(sent)}")
                back = device.to_host(sent)
                if not isinstance(back, numpy.ndarray):
                    raise AssertionError(f"came back as a {type(back).__name__}")
                _compare(back, original, original, 0, "the copy")
                _compare(host, original, original, 0, "the source")
                verdict.served[device.name] += 1
            except BackendUnavailable:
                raise
            except Exception as error:
                where = "" if host.flags.c_contiguous else f" with the strides {host.strides}"
                verdict.failures.append(f"({_show(host)}{where}): {type(error).__name__}: {error}")
    return verdict
