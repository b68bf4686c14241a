"""The config flags as one value, from which a kernel table is built."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy

from kusari.extend import config, is_half

FLAG_LEVELS = ("always", "auto", "never")


class Options(NamedTuple):
    """Each field is the config flag of that name."""

    use_cudnn: str
    use_cudnn_tensor_core: str
    autotune: bool
    cudnn_deterministic: bool
    cudnn_fast_batch_normalization: bool
    cudnn_workspace_limit: int

    @classmethod
    def current(cls) -> Options:
        """This thread's values."""
        return cls(*(getattr(config, name) for name in cls._fields))

    def allows_tensor_cores(self, dtype: numpy.dtype[Any]) -> bool:
        """For float32 they round the factors to TF32, so only 'always' allows that."""
        level = self.use_cudnn_tensor_core
        return level == "always" or (level == "auto" and is_half(dtype))
