"""A Variable that an optimizer updates, and whose shape may be decided at the first call."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from kusari.autograd.variable import Variable
from kusari.configuration import get_dtype
from kusari.devices.registry import is_array
from kusari.initializer import NaN, as_initializer, generate_array
from kusari.shapes import as_ints
from kusari.types import Array, Shape


class Parameter(Variable):
    """A trainable Variable.

    Its gradient starts as NaN, so that a training loop without ``cleargrads`` is noticed.

    Args:
        initializer: A callable that fills an array, a number or an array; ``None`` fills with NaN.
            An array given without ``shape`` becomes the parameter's array itself.
        shape: If ``None``, there is no array until :meth:`initialize` is called.
        name: Shown in graph dumps; a link sets it to the attribute's name.
    """

    initializer: Callable[[Array], None]
    update_rule: Any = None
    _initial_grad: float | None = math.nan

    def __init__(self, initializer: Any = None, shape: Any = None, name: str | None = None) -> None:
        given = shape is None and is_array(initializer)
        super().__init__(initializer if given else None, name=name)
        self.initializer = NaN() if initializer is None else as_initializer(initializer)
        if shape is not None:
            if is_array(initializer):
                self._device = Variable(initializer).device
            self.initialize(shape)

    @property
    def is_initialized(self) -> bool:
        """Whether it has an array."""
        return self._array is not None

    @property
    def dtype(self) -> Any:
        if self._array is not None:
            return self._array.dtype
        dtype = getattr(self.initializer, "dtype", None)
        if dtype is None:
            raise RuntimeError("the parameter has no array yet, and its initializer no dtype")
        return get_dtype(dtype)

    def initialize(self, shape: Any) -> None:
        """Make a new array of ``shape`` with the initializer, on the parameter's device."""
        shape = as_ints("Parameter", "shape", shape)
        self.array = generate_array(self.initializer, shape, self.xp, device=self._device)
        self._grad = None
        if self._initial_grad is not None:
            self._fill_grad(self._initial_grad)

    def _adopt_shape(self, shape: Shape) -> None:
        self.initialize(shape)

    def cleargrad(self) -> None:
        self._grad = self._loss_scale = None
        if self._array is None:
            self._initial_grad = None

    def _fill_grad(self, value: float) -> None:
        if self._array is None:
            self._initial_grad = value
        super()._fill_grad(value)

    def update(self) -> None:
        """Take one step with ``update_rule``, if there is one."""
        if self.update_rule is not None:
            self.update_rule.update(self)
