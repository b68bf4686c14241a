"""Differentiable functions. Each takes Variables or arrays, and returns Variables."""

from kusari.functions.activation import *
from kusari.functions.arithmetic import *
from kusari.functions.attention import *
from kusari.functions.batch_norm import *
from kusari.functions.convolution import *
from kusari.functions.elementwise import *
from kusari.functions.example_norm import *
from kusari.functions.cells import *
from kusari.functions.cross_entropy import *
from kusari.functions.elementwise import *
from kusari.functions.embedding import *
from kusari.functions.indexing import *
from kusari.functions.joining import *
from kusari.functions.metrics import *
from kusari.functions.patches import *
from kusari.functions.pooling import *
from kusari.functions.products import *
from kusari.functions.randomized import *
from kusari.functions.reduction import *
from kusari.functions.regression import *
from kusari.functions.shape import *
from kusari.functions.softmaxes import *
