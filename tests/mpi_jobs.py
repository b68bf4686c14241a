"""Runs the programs in tests/distributed/programs under the real ``mpiexec``, on this machine."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")


def run(ranks, program, *args, timeout=150, options=(), **variables):
    """The exit status and all output. ``program`` is a path, or the name of one of ours."""
    if MPIEXEC is None:
        pytest.skip("needs mpiexec, which the extra kusari[mpi] installs")
    if isinstance(program, str):
        program = TESTS / "distributed" / "programs" / f"{program}.py"
    paths = [str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    # Other tests are using the cores too, so a rank that waits must give way.
    own = {"PYTHONPATH": os.pathsep.join(paths), "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
    with subprocess.Popen(
        [MPIEXEC, *options, "-n", str(ranks), sys.executable, program, *map(str, args)],
        env={name: value for name, value in (os.environ | own | variables).items() if value},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = job.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGKILL)  # its proxy then kills the ranks
            pytest.fail(f"the job still ran after {timeout} s:\n{job.communicate()[0]}")
    return job.returncode, output


def succeed(ranks, program, *args, **options):
    """The output of a job that must end well."""
    status, output = run(ranks, program, *args, **options)
    assert status == 0, output
    return output
