"""The conformance suite: every kernel of a device against float64 references."""

from kusari.testing.conformance.report import main
from kusari.testing.conformance.runner import Verdict, check_kernel, check_transfers

__all__ = ["Verdict", "check_kernel", "check_transfers", "main"]
