"""Ways to give parameters their first values."""

from kusari.initializer import Constant, NaN, as_initializer, generate_array
from kusari.initializers.normal import HeNormal, LeCunNormal, Normal

__all__ = [
    "Constant",
    "HeNormal",
    "LeCunNormal",
    "NaN",
    "Normal",
    "as_initializer",
    "generate_array",
]
