"""Moved to call.py."""

from fastuq._scores.compute.call import Distribution

__all__ = ["Distribution"]
