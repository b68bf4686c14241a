"""Ends a rank that waits, in starting MPICH, for another on its machine that is gone.

It is a program of its own, as mpi4py holds the GIL during that wait. It gets the launcher's process
and the number of ranks that this has started, and runs until its input is closed.
"""

import os
import select
import signal
import sys

#: For so many seconds a rank must be missing, since the launcher may still be starting it.
PATIENCE = 3


def main(launcher: int, ranks: int) -> None:
    """Watch the launcher's children."""
    rank, counts = os.getppid(), []
    while not select.select([sys.stdin], [], [], 1)[0]:
        with open(f"/proc/{launcher}/task/{launcher}/children") as file:
            children = file.read().split()
        counts.append(sum(os.path.exists(f"/proc/{child}/cwd") for child in children))  # no zombies
        if counts[-1] < ranks and counts[-PATIENCE:] == [counts[-1]] * PATIENCE:
            print("A rank has exited before it started MPI, which ends the job.", file=sys.stderr)
            os.kill(rank, signal.SIGKILL)
            return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
