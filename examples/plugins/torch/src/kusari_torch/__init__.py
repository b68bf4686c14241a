"""A backend on PyTorch's tensors, without its autograd. It has run on a CPU only."""

from importlib.metadata import version
from typing import Any

import numpy

from kusari.extend import Backend, Shape, hookimpl
from kusari_native.array_api import ArrayApiDevice

KUSARI_API = 1
SPECIAL = "erf erfc erfcx erfinv ndtri log_ndtr gammaln digamma zeta"


class TorchDevice(ArrayApiDevice):
    name = "@torch"

    def load(self) -> Any:
        import array_api_compat.torch
        import torch

        def random_uniform(shape: Shape) -> Any:
            seed = numpy.random.randint(2**62)  # so seeds and snapshots hold
            generator = torch.Generator().manual_seed(seed)
            return torch.rand(shape, generator=generator, dtype=torch.float32)

        self.table["random_uniform"] = self.lift(random_uniform)
        # PyTorch's own ndtr rounds the left tail to 0.
        self.table["ndtr"] = self.lift(lambda x: torch.special.erfc(-x * 0.5**0.5) / 2)
        for name in SPECIAL.split():
            self.table[name] = self.lift(getattr(torch.special, name))
        return array_api_compat.torch

    def to_numpy(self, value: Any) -> Any:
        return value.numpy(force=True)


@hookimpl
def kusari_backends() -> list[Backend]:
    return [Backend("@torch", [TorchDevice()])]


@hookimpl
def kusari_diagnostics() -> dict[str, str]:
    return {"PyTorch": version("torch")}
