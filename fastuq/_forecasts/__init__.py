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
from fastuq._forecasts.evidential import NormalInverseGamma
from fastuq._forecasts.mixture import NormalMixture
from fastuq._forecasts.normal import Normal
from fastuq._forecasts.samples import Samples

__all__ = [
    "Band",
    "Blueprint",
    "Categorical",
    "Forecast",
    "Normal",
    "NormalInverseGamma",
    "NormalMixture",
    "Samples",
    "forecast_type",
    "forecast_types",
    "variable_of",
]
