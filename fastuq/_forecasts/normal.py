"""Normal distributions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastuq._arguments import Data
from fastuq._core.arrays import Array
from fastuq._core.parameters import Context, Parameter
from fastuq._core.view import FLOOR, Pair, View
from fastuq._forecasts.base import Forecast


class NormalView(View):
    FLOORED = True

    def __init__(self, context: Context, mu: Array, sigma: Array) -> None:
        self.mu, self.scale = np.where(np.isnan(sigma), np.nan, mu), sigma

    @property
    def moments(self) -> Pair:
        return self.mu, self.scale

    def _standard(self, y: Array, at_mass: float) -> Array:
        z = (y - self.mu) / self.scale
        return np.where((self.scale == 0) & (y == self.mu), at_mass, z)

    def cdf(self, y: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(self._standard(y, np.inf))

    def below(self, y: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(self._standard(y, -np.inf))

    def above(self, y: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(-self._standard(y, np.inf))

    def quantile(self, level: Array | float) -> Array:
        from scipy.special import ndtri

        return self.mu + ndtri(level) * self.scale

    def band(self, alpha: float) -> Pair:
        from scipy.special import ndtri

        half = -ndtri(alpha / 2) * self.scale
        return self.mu - half, self.mu + half

    def surprise(self, y: Array) -> Array:
        sigma = np.maximum(self.moments[1], FLOOR)
        return 0.5 * ((y - self.moments[0]) / sigma) ** 2 + np.log(np.sqrt(2 * np.pi) * sigma)

    def level_set(self, cutoff: Array) -> Pair:
        mu, sigma = self.moments[0], np.maximum(self.moments[1], FLOOR)
        half = sigma * np.sqrt(2 * np.maximum(cutoff - self.surprise(mu), 0))
        return mu - half, mu + half


class Normal(Forecast):
    """Normal distributions with mean `mu` and standard deviation `sigma`, which broadcast.

    A `sigma` of 0 is a point mass. A negative one gives NaN and a warning when it is used.
    """

    KIND = "Normal"
    PARAMETERS = (Parameter("mu", "quantity"), Parameter("sigma", "difference", least=0))
    VIEW = NormalView
    mu: Data
    sigma: Data

    def __init__(self, mu: Any, sigma: Any) -> None:
        self._hold(mu, sigma)
        self._split()
