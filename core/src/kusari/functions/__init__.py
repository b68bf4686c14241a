"""Differentiable functions. Each takes Variables or arrays, and returns Variables."""

from kusari.functions.activation import *
from kusari.functions.arithmetic import *
from kusari.functions.elementwise import *
from kusari.functions.indexing import *
from kusari.functions.joining import *
from kusari.functions.patches import *
from kusari.functions.products import *
from kusari.functions.reduction import *
from kusari.functions.shape import *
