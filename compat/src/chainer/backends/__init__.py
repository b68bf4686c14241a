"""Chainer's per-backend modules. Each imports whether or not its plugin is installed."""
