"""The one kernel whose result depends on how an array lies in memory."""

from kusari.kernels.declaration import primitive
from kusari.types import Array, Shape


@primitive(differentiable=False)
def strided_positions(x: Array, shape: Shape, strides: Shape, offset: int | None) -> Array:
    """Which elements of ``x``, not empty, a view with this ``shape`` and ``strides`` would show.

    ``strides`` and ``offset`` count elements; ``offset`` starts at the lowest address of ``x``, and
    ``None`` means its first element. The result is int64: for each place of the view a position in
    the flattened ``x``, or -1 where the memory holds no element of ``x``.
    """
