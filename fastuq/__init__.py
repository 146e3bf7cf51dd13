"""Uncertainty fields and calibrated intervals from ensemble forecasts."""

from fastuq._version import __version__

__all__ = ["__version__"]
