"""The forecast types. `forecast.py` says what a type declares."""

from fastuq._scores.forecasts.bounded import Censored, Squared, Truncated
from fastuq._scores.forecasts.event_probabilities import Probabilities, is_probability
from fastuq._scores.forecasts.evidential import NormalInverseGamma
from fastuq._scores.forecasts.for_conformal import Band, Categorical
from fastuq._scores.forecasts.forecast import Blueprint, Forecast, forecast_type, forecast_types
from fastuq._scores.forecasts.location_scale import Logistic, Normal
from fastuq._scores.forecasts.normal_mixture import NormalMixture
from fastuq._scores.forecasts.quantiles import Quantiles
from fastuq._scores.forecasts.samples import Samples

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
]
