"""The built-in optimizers."""

from kusari.optimizers.adam import AdaBound, Adam, AdamW, AMSBound, AMSGrad
from kusari.optimizers.sgd import SGD, MomentumSGD

__all__ = ["SGD", "AMSBound", "AMSGrad", "AdaBound", "Adam", "AdamW", "MomentumSGD"]
