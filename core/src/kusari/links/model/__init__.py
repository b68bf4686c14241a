"""Whole networks."""

from kusari.links.model import vision

__all__ = ["vision"]
