"""The bases of optimizers: what to update, and the rule by which one parameter is updated."""

from kusari.optimizer.base import Optimizer
from kusari.optimizer.deprecated import (
    GradientClipping,
    GradientHardClipping,
    GradientNoise,
    Lasso,
    WeightDecay,
)
from kusari.optimizer.gradient_method import GradientMethod
from kusari.optimizer.hyperparameter import Hyperparameter, HyperparameterProxy
from kusari.optimizer.kernel_rule import KernelRule
from kusari.optimizer.update_rule import UpdateRule

__all__ = [
    "GradientClipping",
    "GradientHardClipping",
    "GradientMethod",
    "GradientNoise",
    "Hyperparameter",
    "HyperparameterProxy",
    "KernelRule",
    "Lasso",
    "Optimizer",
    "UpdateRule",
    "WeightDecay",
]
