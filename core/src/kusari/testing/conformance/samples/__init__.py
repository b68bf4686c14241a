"""Sample calls for each kernel, and references for the primitives. One module for each family."""

from kusari.testing.conformance.samples import (
    images,
    layers,
    mathematics,
    primitives,
    sequences,
    spectral,
)

__all__ = ["images", "layers", "mathematics", "primitives", "sequences", "spectral"]
