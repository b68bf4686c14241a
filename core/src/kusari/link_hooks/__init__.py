"""Ready-made callbacks around the calls of links."""

from kusari.link_hooks.spectral_normalization import SpectralNormalization
from kusari.link_hooks.timer import TimerHook
from kusari.link_hooks.weight_standardization import WeightStandardization

__all__ = ["SpectralNormalization", "TimerHook", "WeightStandardization"]
