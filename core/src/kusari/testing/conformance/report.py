"""``kusari check``: the conformance suite as a command."""

from __future__ import annotations

import argparse
import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kusari.errors import BackendUnavailable
from kusari.kernels import DECLARATIONS
from kusari.runtime.configuration import declared_flags, using_config
from kusari.runtime.plugins import plugins
from kusari.runtime.registry import get_device
from kusari.testing.conformance.paste import line_for
from kusari.testing.conformance.runner import Verdict, check_kernels, check_transfers

_FAILURES_SHOWN = 3


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    flag = declared_flags().get(name)
    if flag is None:
        raise argparse.ArgumentTypeError(f"no installed plugin declares the flag {name!r}")
    try:
        return name, flag.from_text(value)
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _print(verdict: Verdict) -> None:
    if verdict.culprits:
        print(f"{verdict.kernel:<26}{verdict.status:<11}by {', '.join(verdict.culprits)}")
        return
    calls = [f"{source} {count}" for source, count in verdict.served.items()]
    calls += [f"{table} never ran" for table in verdict.own if table not in verdict.served]
    calls += [f"declined {count} ({reason})" for reason, count in verdict.declined.items()]
    print(f"{verdict.kernel:<26}{verdict.status:<11}{', '.join(calls)}", flush=True)
    for failure in verdict.failures[:_FAILURES_SHOWN]:
        print(f"    {failure}")
    if len(verdict.failures) > _FAILURES_SHOWN:
        print(f"    and {len(verdict.failures) - _FAILURES_SHOWN} more")


def main(argv: Sequence[str]) -> int:
    """Check a device and print a line for each kernel. Return 1 if any is wrong or did not run."""
    plugins()  # which may declare kernels
    parser = argparse.ArgumentParser(
        "kusari check", description="Run a device's kernels against float64 references."
    )
    parser.add_argument("device", help="a device spec")
    parser.add_argument(
        "flags", nargs="*", type=_setting, metavar="FLAG=VALUE", help="config flags"
    )
    parser.add_argument(
        "-k",
        "--kernel",
        action="append",
        choices=DECLARATIONS,
        metavar="NAME",
        help="only this one",
    )
    options = parser.parse_intermixed_args(argv)
    try:
        device = get_device(options.device)
    except (BackendUnavailable, ValueError) as error:
        parser.error(str(error))
    statuses: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        for name, value in [("use_overlays", False), *options.flags]:
            stack.enter_context(using_config(name, value))
        try:
            transfers = check_transfers(device)
        except BackendUnavailable as error:  # a device may load its library at its first use
            parser.error(str(error))
        print(f"{'kernel':<26}{'status':<11}calls that passed, by who ran them")
        _print(transfers)
        if transfers.failures:
            print(f"{device.name}: from_host or to_host is wrong, so no kernel can be judged")
            return 1
        for verdict in check_kernels(device, options.kernel or sorted(DECLARATIONS)):
            _print(verdict)
            if verdict.smallest is not None and not verdict.culprits:
                print(f"    {line_for(device, verdict.kernel, verdict.smallest, options.flags)}")
            statuses[verdict.status] += 1
    print(
        f"{device.name}: "
        + ", ".join(f"{count} {name}" for name, count in sorted(statuses.items()))
    )
    return int(bool(statuses["wrong"] or statuses["not run"]))
