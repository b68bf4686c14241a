"""The older path of :mod:`chainer.backends.cuda`: the same module object."""

import sys

from chainer.backends import cuda

sys.modules[__name__] = cuda
