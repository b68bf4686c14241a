"""Training steps on one GPU, beside PyTorch at equal precision: ``python -m benchmarks.gpu``."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.sides import expect_same
from benchmarks.workloads import WORKLOADS, Size

_GPT = next(workload.size for workload in WORKLOADS if workload.name == "gpt")
_GPT2 = {"symbols": 50304, "length": 1024, "width": 768, "heads": 12, "depth": 12, "batch": 4}
JOBS: dict[str, tuple[str, Size]] = {
    "ResNet-50, batch 128": ("resnet50_train", {"width": 64, "batch": 128, "side": 224}),
    "ResNet-50, batch 32": ("resnet50_train", {"width": 64, "batch": 32, "side": 224}),
    "GPT, 4 blocks of 256, 16x128 tokens": ("gpt", _GPT),
    "GPT, 12 blocks of 768, 4x1,024 tokens": ("gpt", _GPT2),
}
_current: dict[str, Any] = {}  # a worker's step


def _set_precision(models: str, tf32: bool) -> str:
    """Also hands back the last job's memory. Returns the side's name for the GPU."""
    if models == "pytorch":
        import torch

        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        torch.cuda.empty_cache()
        return "cuda"
    import cupy

    import kusari

    kusari.global_config.use_cudnn_tensor_core = "always" if tf32 else "auto"
    cupy.get_default_memory_pool().free_all_blocks()
    return "@cupy:0"


def prepare(models: str, function: str, size: Size, tf32: bool) -> dict[str, Any]:
    """Make the step in this process, and return its first losses."""
    _current.clear()
    module = importlib.import_module(f"benchmarks.models.{models}")
    step = _current["step"] = getattr(module, function)(_set_precision(models, tf32), **size)
    losses = [float(step()) for _ in range(2)]
    # One update in TF32 moves either side's next loss by over 0.1%, and in its own direction.
    return {"values": losses[:1] if tf32 else losses}


def seconds_per_step(seconds: float) -> float:
    """Run ten steps at a time, as a training loop that reads the loss only now and then."""
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        losses = [_current["step"]() for _ in range(10)]
        float(losses[-1])
        count += len(losses)
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each side, in each round")
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    print("| Step | Precision | PyTorch, ms | Kusari, ms | Ratio |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, context) as theirs, ProcessPoolExecutor(1, context) as ours:
        sides = {"pytorch": theirs, "links": ours}
        for name, job in JOBS.items():
            for precision in ("float32", "TF32"):
                tf32 = precision == "TF32"
                ready = {key: side.submit(prepare, key, *job, tf32) for key, side in sides.items()}
                expect_same(name, {key: future.result() for key, future in ready.items()})
                rounds = [
                    [
                        side.submit(seconds_per_step, args.seconds).result()
                        for side in sides.values()
                    ]
                    for _ in range(args.rounds)
                ]
                peer, own = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
                figures = f"{peer:.1f} | {own:.1f} | {own / peer:.2f}"
                print(f"| {name} | {precision} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
