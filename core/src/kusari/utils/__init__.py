"""Helpers for people who write their own functions."""

from kusari.utils import type_check

__all__ = ["type_check"]
