"""The forecast types, one in each file. `base.py` says what a type declares."""

from fastuq._forecasts.band import Band
from fastuq._forecasts.base import (
    Blueprint,
    Forecast,
    forecast_type,
    forecast_types,
    variable_of,
)
from fastuq._forecasts.categorical import Categorical
from fastuq._forecasts.censored import Censored
from fastuq._forecasts.evidential import NormalInverseGamma
from fastuq._forecasts.logistic import Logistic
from fastuq._forecasts.mixture import NormalMixture
from fastuq._forecasts.normal import Normal
from fastuq._forecasts.quantiles import Quantiles
from fastuq._forecasts.samples import Samples
from fastuq._forecasts.squared import Squared
from fastuq._forecasts.truncated import Truncated

__all__ = [
    "Band",
    "Blueprint",
    "Categorical",
    "Censored",
    "Forecast",
    "Logistic",
    "Normal",
    "NormalInverseGamma",
    "NormalMixture",
    "Quantiles",
    "Samples",
    "Squared",
    "Truncated",
    "forecast_type",
    "forecast_types",
    "variable_of",
]
