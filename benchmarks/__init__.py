"""Kusari beside PyTorch and Chainer. docs/performance.md has the method and the figures."""
