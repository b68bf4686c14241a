"""The workloads' steps, once for Kusari and Chainer and once for PyTorch.

``links.py`` and ``pytorch.py`` have the same functions. Each takes a device and a workload's size
as keywords, and returns a step: a function whose result is the loss, or values that stand for it.
Both take their inputs and weights from ``data.py``, so their steps give the same numbers.

This package and ``benchmarks.worker`` also run on Python 3.7, for the real Chainer.
"""
