"""Uncertainty fields and calibrated intervals from ensemble forecasts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from fastuq._labels.preparing.lagged import lagged
from fastuq._scores.forecasts import (
    Band,
    Categorical,
    Censored,
    Logistic,
    Normal,
    NormalInverseGamma,
    NormalMixture,
    Probabilities,
    Quantiles,
    Samples,
    Squared,
    Truncated,
)
from fastuq._scores.rules import (
    Energy,
    GaussianKernel,
    Kernel,
    Marginal,
    ThresholdWeighted,
    Variogram,
)
from fastuq._scores.verbs.bandwidth import median_heuristic
from fastuq._scores.verbs.probabilities import probability, quantile
from fastuq._scores.verbs.public import Decomposition, decompose, divergence, entropy, score
from fastuq._version import __version__

if TYPE_CHECKING:
    from fastuq import conformal, diagnostics, plot, postprocess
    from fastuq._io.reading.dataset import open_forecast
    from fastuq._labels.preparing.accumulation import accumulated
    from fastuq._labels.preparing.assumptions import assumed
    from fastuq._labels.preparing.regridding import regridded
    from fastuq._labels.preparing.sites import at_sites
    from fastuq._verify.api import verify
    from fastuq._verify.merging import merge_reports

__all__ = [
    "Band",
    "Categorical",
    "Censored",
    "Decomposition",
    "Energy",
    "GaussianKernel",
    "Kernel",
    "Logistic",
    "Marginal",
    "Normal",
    "NormalInverseGamma",
    "NormalMixture",
    "Probabilities",
    "Quantiles",
    "Samples",
    "Squared",
    "ThresholdWeighted",
    "Truncated",
    "Variogram",
    "__version__",
    "accumulated",
    "assumed",
    "at_sites",
    "conformal",
    "decompose",
    "diagnostics",
    "divergence",
    "entropy",
    "lagged",
    "median_heuristic",
    "merge_reports",
    "open_forecast",
    "plot",
    "postprocess",
    "probability",
    "quantile",
    "regridded",
    "score",
    "verify",
]

# What is imported at its first use, because it is large or has heavy dependencies.
_SUBPACKAGES = ("conformal", "diagnostics", "plot", "postprocess")
_FUNCTIONS = {
    "accumulated": "_labels.preparing.accumulation",
    "assumed": "_labels.preparing.assumptions",
    "at_sites": "_labels.preparing.sites",
    "merge_reports": "_verify.merging",
    "open_forecast": "_io.reading.dataset",
    "regridded": "_labels.preparing.regridding",
    "verify": "_verify.api",
}


if not TYPE_CHECKING:  # A type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _FUNCTIONS:
            return getattr(importlib.import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
