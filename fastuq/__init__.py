"""Uncertainty fields and calibrated intervals from ensemble forecasts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from fastuq._forecasts import Band, Categorical, Normal, NormalInverseGamma, NormalMixture, Samples
from fastuq._version import __version__

if TYPE_CHECKING:
    from fastuq import conformal, diagnostics, plot
    from fastuq._archive import open_forecast

__all__ = [
    "Band",
    "Categorical",
    "Normal",
    "NormalInverseGamma",
    "NormalMixture",
    "Samples",
    "__version__",
    "conformal",
    "diagnostics",
    "open_forecast",
    "plot",
]


def __getattr__(name: str) -> Any:
    """Import the parts with heavy dependencies when they are first used."""
    if name in ("conformal", "diagnostics", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "open_forecast":
        return importlib.import_module(f"{__name__}._archive").open_forecast
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
