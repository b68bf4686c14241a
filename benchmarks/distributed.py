"""Times ``resnet20`` on one and on two ranks of one thread each, beside PyTorch's DDP over gloo.

    python -m benchmarks.distributed

The total batch is the same throughout. One rank is the plain framework, with nothing distributed
about it. Batch normalization is per rank, so the frameworks' losses are compared at each number of
ranks. Every measurement is a new job under ``mpiexec``, and the four kinds take turns.
"""

from __future__ import annotations

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

from benchmarks import report, sides
from benchmarks.models import data
from benchmarks.workloads import WORKLOADS

TARGET = 1.7
FRAMEWORKS = {"kusari": "Kusari, MPI", "pytorch": "PyTorch, DistributedDataParallel"}
#: Steps whose losses are compared, and which are not timed.
FIRST_STEPS = 3

#: A step, which returns this rank's loss; and a function that sums a list over the ranks.
Contestant = tuple[Callable[[], Any], Callable[[list[float]], Any]]


def shard(rank: int, ranks: int, batch: int, side: int) -> tuple[Any, Any]:
    x, t = data.values("x", batch, 3, side, side), data.labels("t", 10, batch)
    return numpy.split(x, ranks)[rank], numpy.split(t, ranks)[rank]


def kusari_rank(ranks: int, folder: str, width: int, batch: int, side: int) -> Contestant:
    import kusari
    from benchmarks.models import links

    comm = kusari.distributed.create_communicator()
    model = links.prepared(links.ResNet((3, 3, 3), width, 10, False), "@numpy")
    optimizer = kusari.optimizers.MomentumSGD(0.01)
    if ranks > 1:
        optimizer = kusari.distributed.create_multi_node_optimizer(optimizer, comm)
    x, t = shard(comm.rank, ranks, batch, side)
    step = links.training(model, optimizer, lambda: links.F.softmax_cross_entropy(model(x), t))
    return step, comm.allreduce


def pytorch_rank(ranks: int, folder: str, width: int, batch: int, side: int) -> Contestant:
    import torch
    from mpi4py import MPI  # only to learn the rank, and to sum the losses

    from benchmarks.models import pytorch

    rank = MPI.COMM_WORLD.rank
    model = pytorch.prepared(pytorch.ResNet((3, 3, 3), width, 10, False), "cpu")
    model.to(memory_format=torch.channels_last)
    if ranks > 1:
        meeting = Path(folder, "meeting").as_uri()
        torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
        model = torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    x, t = pytorch.send("cpu", *shard(rank, ranks, batch, side))
    x = x.contiguous(memory_format=torch.channels_last)
    optimizer = pytorch.sgd(0.01, 0.9)(model)
    step = pytorch.training(optimizer, lambda: pytorch.F.cross_entropy(model(x), t))
    return step, lambda values: MPI.COMM_WORLD.allreduce(numpy.array(values))


def work(framework: str, ranks: int, steps: int, folder: str, size: dict[str, int]) -> None:
    """One rank of a job. Each step ends on all ranks together, so any rank's times will do."""
    step, total = globals()[f"{framework}_rank"](ranks, folder, **size)
    losses = total([float(step()) / ranks for _ in range(FIRST_STEPS)]).tolist()
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    total([0.0])
    result = {"values": losses, "seconds": statistics.median(times)}
    Path(folder, f"{os.getpid()}.json").write_text(json.dumps(result))


def measure(framework: str, ranks: int, steps: int, size: dict[str, int]) -> dict[str, Any]:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    variables["GLOO_SOCKET_IFNAME"] = loopback
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([framework, ranks, steps, folder, size])
        done = subprocess.run(
            ["mpiexec", "-n", str(ranks), sys.executable, "-m", __spec__.name, "--work", job],
            cwd=sides.ROOT,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        if done.returncode:
            raise SystemExit(f"{framework} failed on {ranks} ranks:\n{done.stdout}{done.stderr}")
        results = [json.loads(each.read_text()) for each in Path(folder).glob("*.json")]
    return max(results, key=lambda each: each["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=10, help="timed in each job")
    parser.add_argument("--quick", action="store_true", help="a tiny size, to see that it runs")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table into this page")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(*args.work)

    workload = next(each for each in WORKLOADS if each.name == "resnet20")
    size, rounds = (
        (workload.size | workload.tiny, 1) if args.quick else (workload.size, args.rounds)
    )
    times: dict[tuple[str, int], list[float]] = {}
    for _ in range(rounds):
        for ranks in (1, 2):
            results = {name: measure(name, ranks, args.steps, size) for name in FRAMEWORKS}
            sides.expect_same(f"resnet20 on {ranks} ranks", results)
            for name, result in results.items():
                times.setdefault((name, ranks), []).append(result["seconds"])

    rows = []
    for name, label in FRAMEWORKS.items():
        one, two = times[name, 1], times[name, 2]
        speedup = statistics.median(a / b for a, b in zip(one, two, strict=True))
        rows.append(
            {
                "Framework": label,
                "One rank, ms": f"{statistics.median(one) * 1e3:,.1f}",
                "Two ranks, ms": f"{statistics.median(two) * 1e3:,.1f}",
                "Speed-up": f"{speedup:.2f}",
                "Target": str(TARGET) if name == "kusari" else "",
            }
        )
    table = report.table(rows)
    print(report.table(report.machine()), table, sep="\n", end="")
    if args.write:
        report.fill(args.write, {"distributed": table})


if __name__ == "__main__":
    main()
