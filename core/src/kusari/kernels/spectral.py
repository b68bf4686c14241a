"""The eigendecomposition."""

from kusari.kernels.declaration import primitive
from kusari.types import Array


@primitive(differentiable=False)
def eigh(a: Array) -> tuple[Array, Array]:
    """The rising eigenvalues (..., N) and the eigenvectors (..., N, N) of symmetric matrices.

    The vectors are columns of length 1 whose first entries are not negative.
    """
