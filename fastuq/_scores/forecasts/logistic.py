"""Logistic distributions."""

from __future__ import annotations

import math

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Parameter
from fastuq._labels.arguments import Held
from fastuq._scores.compute.view import KNOT_LEVELS
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.location_scale import LocationScaleView


class LogisticView(LocationScaleView):
    STANDARD = "logistic"
    DEVIATION = math.pi / math.sqrt(3)

    @staticmethod
    def standard_above(z: Array) -> Array:
        return 1 / (1 + np.exp(z))

    @staticmethod
    def standard_quantile(level: Array | float) -> Array:
        return np.log(level) - np.log1p(-level)

    @staticmethod
    def standard_surprise(z: Array) -> Array:
        return np.abs(z) + 2 * np.log1p(np.exp(-np.abs(z)))

    @staticmethod
    def standard_slope(z: Array) -> Array:
        return np.tanh(z / 2)

    @staticmethod
    def standard_reach(rise: Array) -> Array:
        return rise + 2 * np.log1p(np.sqrt(-np.expm1(-rise)))

    @staticmethod
    def log_tail(start: Array, t: Array) -> Array:
        return -t - np.log1p(np.expm1(-t) / (1 + np.exp(start)))

    @staticmethod
    def tail_offset(start: Array, log_tail: Array) -> Array:
        return np.log1p(-np.expm1(log_tail) * np.exp(-start)) - log_tail

    @staticmethod
    def log_hazard(z: Array) -> Array:
        return -np.log1p(np.exp(-z))

    @staticmethod
    def knot_offsets(start: Array) -> Array:
        return LogisticView.standard_quantile(KNOT_LEVELS)


class Logistic(Forecast[Held]):
    """Logistic distributions with mean `mu`, whose CDF is 1 / (1 + exp((mu − x) / scale)).

    The two arrays broadcast. The standard deviation is π/√3 times `scale`. A `scale` of 0 is a
    point mass. A negative one gives NaN and a warning when it is used.
    """

    KIND = "Logistic"
    PARAMETERS = (Parameter("mu", "quantity"), Parameter("scale", "difference", least=0))
    _VIEW = LogisticView
    mu: Held
    scale: Held

    def __init__(self, mu: Held | float, scale: Held | float) -> None:
        self._hold(mu, scale)
        self._split()
