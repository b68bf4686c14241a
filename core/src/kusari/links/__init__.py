"""Ready-made layers."""

from kusari.links.linear import *
