"""Devices: what a plugin implements, how specs and arrays find one, and how kernels resolve."""
