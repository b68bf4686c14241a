"""A plan's first launch as a graph, compared with a plain run from the same state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from kusari.extend import Array, Runner
from kusari_cuda.fused.launcher import Launcher

#: A plan that writes more bytes in place gets no graph. Launches are not what it waits for.
MOST_WRITTEN = 4 << 30
_SAMPLED = 509  # elements of each array


class Trial:
    """Keeps on the host what the plan will overwrite, so that it can run several times."""

    def __init__(self, gpu: Launcher, inputs: Sequence[Any], written: list[Array]) -> None:
        self._gpu, self._inputs, self._written = gpu, inputs, written
        self._saved, self._key = list(map(gpu.to_host, written)), gpu.random_key
        self._start = list(map(self._sample, written))

    def _sample(self, x: Array) -> Array:
        return self._gpu.to_host(x.reshape(-1)[:: x.size // _SAMPLED | 1]).astype("d")

    def _rewind(self) -> None:
        for x, saved in zip(self._written, self._saved, strict=True):
            x[...] = self._gpu.from_host(saved)
        self._gpu.random_key = self._key

    def _effects(self, outputs: Sequence[Any]) -> list[Array]:
        """The results, and the changes: a wrong update would be lost beside its parameter."""
        now = map(self._sample, self._written)
        changes = [x - start for x, start in zip(now, self._start, strict=True)]
        return [*changes, *(self._sample(y) for y in outputs if hasattr(y, "strides"))]

    def run(self, launch: Runner, plain: Runner) -> tuple[Sequence[Any], bool]:
        """The outputs of one run, and whether the graph can be trusted.

        It can if it is about as close to a plain run as a second plain run is.
        """
        try:
            with numpy.errstate(all="ignore"):
                expected = self._effects(plain(self._inputs))
                self._rewind()
                actual = self._effects(outputs := launch(self._inputs))
                if all(map(_close, actual, expected, expected)):
                    return outputs, True
                self._rewind()
                again = self._effects(outputs := plain(self._inputs))
                return outputs, all(map(_close, actual, expected, again))
        except KeyboardInterrupt:
            self._rewind()
            raise


def _close(actual: Array, expected: Array, again: Array) -> bool:
    finite = numpy.isfinite(expected) & numpy.isfinite(again)
    size, noise = (numpy.linalg.norm(x[finite]) for x in (expected, again - expected))
    return bool(numpy.linalg.norm((actual - expected)[finite]) <= 0.02 * size + 10 * noise)
