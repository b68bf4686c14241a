"""The ``kusari`` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import kusari


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default ``doctor``, and return the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["check"]:  # it has a parser of its own
        from kusari.testing import conformance

        return conformance.main(arguments[1:])
    parser = argparse.ArgumentParser(prog="kusari", description="Inspect and test the backends.")
    parser.add_argument("--version", action="version", version=f"kusari {kusari.__version__}")
    commands = parser.add_subparsers(title="commands")
    commands.add_parser("doctor", help="list each plugin's state, devices and libraries (default)")
    commands.add_parser("check", help="run the conformance suite on a device: kusari check DEVICE")
    parser.parse_args(arguments)
    kusari.print_runtime_info()
    return 0
