"""Ready-made layers."""

from kusari.links.batch_norm import *
from kusari.links.convolution import *
from kusari.links.deconvolution import *
from kusari.links.example_norm import *
from kusari.links.embedding import *
from kusari.links.linear import *
