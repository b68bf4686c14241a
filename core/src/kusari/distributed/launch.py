"""The process as a part of a job: starting MPI, sharing a machine, and ending on an error."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Sequence, Set
from fractions import Fraction
from typing import Any

from kusari.utils.optional import require

#: What the launchers of MPICH and Intel MPI, Open MPI, MVAPICH, and Slurm's PMI plugins set.
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")


def launched() -> bool:
    """Whether ``mpiexec`` or another MPI launcher started this process. MPI is not imported."""
    return any(name in os.environ for name in _RANK_VARIABLES)


def own_cores() -> set[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def share_of_cores(own: Set[int], everyones: Sequence[Set[int]]) -> int:
    """A rank's threads, if each core is divided among the ranks that may run on it."""
    users = collections.Counter(core for cores in everyones for core in cores)
    return max(1, int(sum(Fraction(1, users[core]) for core in own)))


@functools.cache
def load_mpi() -> Any:
    """``mpi4py.MPI``, initialized."""
    if int(os.environ.get("MPI_LOCALNRANKS", 1)) > len(own_cores()):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # or MPICH spins as it waits
    mpi = require("mpi4py.MPI", "mpi", "kusari.distributed")
    if mpi.COMM_WORLD.size > 1:
        end_job_on_error()
    return mpi


def end_job_on_error() -> None:
    """Have an uncaught error in this process end every rank, once it has been reported."""
    if getattr(sys.excepthook, "func", None) is not _end_job:
        sys.excepthook = functools.partial(_end_job, os.getpid(), sys.excepthook)


def _end_job(owner: int, report: Any, kind: type[BaseException], *error: Any) -> None:
    # A forked child is no rank. Ctrl-C reaches all ranks, and others may still be saving.
    if os.getpid() != owner or issubclass(kind, KeyboardInterrupt):
        return report(kind, *error)
    mpi, world = sys.modules.get("mpi4py.MPI"), None
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        world = mpi.COMM_WORLD
    try:
        who = "A rank" if world is None else f"Rank {world.rank} of {world.size}"
        print(f"{who} failed, which ends the job:", file=sys.stderr)
        report(kind, *error)
        for stream in (sys.stderr, sys.stdout):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.2)  # the launcher drops the output that it has not yet passed on
    finally:
        if world is not None:
            world.Abort(1)
        # After a mere exit, MPICH's launcher would let the others wait for this rank to start MPI.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
