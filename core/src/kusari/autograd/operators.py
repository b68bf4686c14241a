"""Python's operators on Variables, and the methods that are functions in disguise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Self

from kusari.autograd.late import late

if TYPE_CHECKING:
    from kusari.autograd.variable import Variable


def _as_one_tuple(arguments: tuple[Any, ...]) -> Any:
    """``f(2, 3)`` means ``f((2, 3))``."""
    packed = len(arguments) == 1 and (
        arguments[0] is None or isinstance(arguments[0], (tuple, list))
    )
    return arguments[0] if packed else arguments


class Operators:
    """The arithmetic half of ``Variable``."""

    # Have NumPy and its relatives leave ``array + variable`` to the reflected methods.
    __array_priority__ = 200

    def __add__(self, other: Any) -> Variable:
        return late.add(self, other)

    def __radd__(self, other: Any) -> Variable:
        return late.add(self, other)

    def __sub__(self, other: Any) -> Variable:
        return late.sub(self, other)

    def __rsub__(self, other: Any) -> Variable:
        return late.sub(other, self)

    def __mul__(self, other: Any) -> Variable:
        return late.mul(self, other)

    def __rmul__(self, other: Any) -> Variable:
        return late.mul(self, other)

    def __truediv__(self, other: Any) -> Variable:
        return late.div(self, other)

    def __rtruediv__(self, other: Any) -> Variable:
        return late.div(other, self)

    def __floordiv__(self, other: Any) -> Variable:
        return late.floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Variable:
        return late.floor_divide(other, self)

    def __pow__(self, other: Any) -> Variable:
        return late.pow(self, other)

    def __rpow__(self, other: Any) -> Variable:
        return late.pow(other, self)

    def __matmul__(self, other: Any) -> Variable:
        return late.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Variable:
        return late.matmul(other, self)

    def __neg__(self) -> Variable:
        return late.neg(self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Variable:
        return late.absolute(self)

    def __getitem__(self, slices: Any) -> Variable:
        return late.get_item(self, slices)

    def _refuse_comparison(self, *_: Any) -> NoReturn:
        raise TypeError("Variables have no order and no truth value; use their .array")

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = _refuse_comparison
    __hash__ = None  # type: ignore[assignment]

    @property
    def T(self) -> Variable:
        """The transpose."""
        return late.transpose(self)

    def reshape(self, *shape: Any) -> Variable:
        """``functions.reshape``, taking the shape as one argument or several."""
        return late.reshape(self, _as_one_tuple(shape))

    def transpose(self, *axes: Any) -> Variable:
        """``functions.transpose``, taking the axes as one argument or several."""
        return late.transpose(self, _as_one_tuple(axes) if axes else None)

    def mean(self, axis: Any = None, *, weights: Any = None, keepdims: bool = False) -> Variable:
        """``functions.mean``"""
        return late.mean(self, axis, weights, keepdims)
