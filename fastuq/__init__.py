"""Uncertainty fields and calibrated intervals from ensemble forecasts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from fastuq._core.rules import (
    Energy,
    GaussianKernel,
    Kernel,
    Marginal,
    ThresholdWeighted,
    Variogram,
)
from fastuq._forecasts import Band, Categorical, Normal, NormalInverseGamma, NormalMixture, Samples
from fastuq._labels.lagged import lagged
from fastuq._verbs.bandwidth import median_heuristic
from fastuq._verbs.public import Decomposition, decompose, divergence, entropy, score
from fastuq._version import __version__

if TYPE_CHECKING:
    from fastuq import conformal, diagnostics, plot
    from fastuq._reading import open_forecast

__all__ = [
    "Band",
    "Categorical",
    "Decomposition",
    "Energy",
    "GaussianKernel",
    "Kernel",
    "Marginal",
    "Normal",
    "NormalInverseGamma",
    "NormalMixture",
    "Samples",
    "ThresholdWeighted",
    "Variogram",
    "__version__",
    "conformal",
    "decompose",
    "diagnostics",
    "divergence",
    "entropy",
    "lagged",
    "median_heuristic",
    "open_forecast",
    "plot",
    "score",
]


def __getattr__(name: str) -> Any:
    """Import the parts with heavy dependencies when they are first used."""
    if name in ("conformal", "diagnostics", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "open_forecast":
        return importlib.import_module(f"{__name__}._reading").open_forecast
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
