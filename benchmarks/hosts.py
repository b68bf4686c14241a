"""Two hosts on one Linux machine: network namespaces of their own, joined by a veth pair.

It needs root and iproute2. Nothing outside those namespaces is changed, and they go at the end.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MPIEXEC = Path(sys.executable).with_name("mpiexec")
ADDRESSES, INTERFACE = ("10.0.0.1", "10.0.0.2"), "wire"
#: Stands in for ssh. Each host is named by its address, so that no name has to be looked up.
_ENTER = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec {prefix}$host unshare --uts sh -c "hostname $host; $*"
"""


def _run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Hosts:
    """See :func:`two_hosts`."""

    def __init__(self, folder: Path) -> None:
        prefix = f"kusari-{os.getpid()}-"
        self.spaces, self._enter = [prefix + each for each in ADDRESSES], folder / "enter"
        self._enter.write_text(_ENTER.format(prefix=prefix))
        self._enter.chmod(0o700)

    def launcher(self, ranks_each: int = 1, mpiexec: Path = MPIEXEC) -> list[str]:
        """What to put before a command, to run it on both hosts under MPICH or Open MPI."""
        hosts, enter = ",".join(f"{each}:{ranks_each}" for each in ADDRESSES), str(self._enter)
        if "HYDRA" in _run(str(mpiexec), "--version"):
            variables = ["UCX_TLS=tcp,self", "FI_PROVIDER=tcp"]
            options = ["-launcher", "ssh", "-launcher-exec", enter, "-hosts", hosts]
        else:
            library = f"MPI4PY_LIBMPI={mpiexec.parents[1]}/lib/libmpi.so.40"
            variables = [library, f"PRTE_MCA_plm_ssh_agent={enter}"]
            options = ["--allow-run-as-root", "--bind-to", "none", "--host", hosts]
            options += ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]
            options += ["--mca", "mpi_yield_when_idle", str(int(ranks_each > 1))]
        first = ["ip", "netns", "exec", self.spaces[0], "unshare", "--uts", "sh", "-c"]
        first += [f'hostname {ADDRESSES[0]}; exec "$@"', "sh", "env", *variables]
        return [*first, f"GLOO_SOCKET_IFNAME={INTERFACE}", str(mpiexec), *options]

    def wait_for_link(self) -> None:
        """Linux takes up to a second to call it running, and until then MPI passes it over."""
        for _ in range(100):
            shown = (_run("ip", "-n", space, "link", "show", INTERFACE) for space in self.spaces)
            if all("state UP" in each for each in shown):
                return
            time.sleep(0.05)
        raise TimeoutError("the link between the two hosts did not come up")

    def slow_down(self, megabits: float) -> None:
        """Limit each direction to so many a second."""
        bucket = "tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "50ms"
        for space in self.spaces:
            _run("tc", "-n", space, "qdisc", "replace", "dev", INTERFACE, "root", *bucket)

    def cut(self) -> None:
        """Lose every packet from now on, and tell neither host."""
        for space in self.spaces:
            nowhere = "pfifo", "limit", "0"
            _run("tc", "-n", space, "qdisc", "replace", "dev", INTERFACE, "root", *nowhere)

    def sent(self) -> int:
        """The bytes that the first host has sent."""
        (link,) = json.loads(
            _run("ip", "-n", self.spaces[0], "-j", "-s", "link", "show", INTERFACE)
        )
        return link["stats64"]["tx"]["bytes"]

    def processes(self) -> list[int]:
        """Those on either host."""
        pids = (_run("ip", "netns", "pids", space).split() for space in self.spaces)
        return [int(pid) for each in pids for pid in each]


@contextlib.contextmanager
def two_hosts() -> Iterator[Hosts]:
    """A block in which they exist. What still runs on them at its end is killed."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        hosts = Hosts(Path(folder))
        for space in hosts.spaces:
            _run("ip", "netns", "add", space)
            stack.callback(_run, "ip", "netns", "delete", space)
        peer = "peer", "name", INTERFACE, "netns", hosts.spaces[1]
        _run("ip", "-n", hosts.spaces[0], "link", "add", INTERFACE, "type", "veth", *peer)
        for space, address in zip(hosts.spaces, ADDRESSES, strict=True):
            _run("ip", "-n", space, "address", "add", f"{address}/24", "dev", INTERFACE)
            for name in ("lo", INTERFACE):
                _run("ip", "-n", space, "link", "set", name, "up")
        hosts.wait_for_link()
        try:
            yield hosts
        finally:
            for pid in hosts.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, 9)
