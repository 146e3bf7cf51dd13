"""The forecast types. `forecast.py` says what a type declares."""

from fastuq._scores.forecasts.band import Band
from fastuq._scores.forecasts.categorical import Categorical
from fastuq._scores.forecasts.censored import Censored
from fastuq._scores.forecasts.evidential import NormalInverseGamma
from fastuq._scores.forecasts.forecast import (
    Blueprint,
    Forecast,
    forecast_type,
    forecast_types,
    variable_of,
)
from fastuq._scores.forecasts.location_scale import Logistic, Normal
from fastuq._scores.forecasts.normal_mixture import NormalMixture
from fastuq._scores.forecasts.probabilities import Probabilities, is_probability
from fastuq._scores.forecasts.quantiles import Quantiles
from fastuq._scores.forecasts.samples import Samples
from fastuq._scores.forecasts.squared import Squared
from fastuq._scores.forecasts.truncated import Truncated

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
    "Probabilities",
    "Quantiles",
    "Samples",
    "Squared",
    "Truncated",
    "forecast_type",
    "forecast_types",
    "is_probability",
    "variable_of",
]
