"""The built-in optimizers."""

from kusari.optimizers.sgd import SGD, MomentumSGD

__all__ = ["SGD", "MomentumSGD"]
