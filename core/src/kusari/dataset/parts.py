"""Finding an example among datasets that lie end to end."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

_FEW = 32


class EndToEnd:
    """Knows where each of ``_datasets`` starts.

    A few parts are measured at every look. Many are measured by ``len``, as iterators call it for
    every batch, and when the part that is found has another length than it had.
    """

    _datasets: Sequence[Any]
    _starts: Sequence[int] = (0,)

    def __len__(self) -> int:
        starts = [0, *itertools.accumulate(map(len, self._datasets))]
        if starts != self._starts:
            self._starts = starts
        return starts[-1]

    def _locate(self, i: int) -> tuple[int, int]:
        """The number of the part that has example ``i``, and its index there."""
        starts, parts = self._starts, self._datasets
        part = bisect.bisect_right(starts, i) - 1
        known = _FEW < len(parts) == len(starts) - 1 and 0 <= part < len(parts)
        if not (known and len(parts[part]) == starts[part + 1] - starts[part]):
            if not 0 <= i < (size := EndToEnd.__len__(self)):
                raise IndexError(f"{type(self).__name__}: index {i} is not in range({size})")
            starts = self._starts
            part = bisect.bisect_right(starts, i) - 1
        return part, i - starts[part]
