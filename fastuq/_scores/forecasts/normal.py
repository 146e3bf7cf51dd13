"""Normal distributions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Parameter
from fastuq._engine.kernel_call import Part
from fastuq._labels.arguments import Held
from fastuq._scores.compute.view import FLOOR, KNOT_LEVELS, Setting, VerbCall
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.location_scale import LocationScaleView


def normal_rows(call: VerbCall, arrays: Sequence[Array], weights: Array | None) -> Part | None:
    """The C engine takes normal terms under every rule that does not clip them."""
    return None if call.clips else Part(arrays[0], arrays[1], weights)


class NormalView(LocationScaleView):
    STANDARD = "normal"
    DEVIATION = 1.0

    @classmethod
    def rows(
        cls,
        call: VerbCall,
        arrays: Sequence[Array],
        weights: Array | None,
        settings: Mapping[str, Setting],
    ) -> Part | None:
        return normal_rows(call, arrays, weights)

    @staticmethod
    def standard_above(z: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(-z)

    @staticmethod
    def standard_quantile(level: Array | float) -> Array:
        from scipy.special import ndtri

        return ndtri(level)

    @staticmethod
    def standard_surprise(z: Array) -> Array:
        return 0.5 * z**2 + 0.5 * math.log(2 * math.pi)

    @staticmethod
    def standard_slope(z: Array) -> Array:
        return z

    @staticmethod
    def standard_reach(rise: Array) -> Array:
        return np.sqrt(2 * rise)

    @staticmethod
    def log_hazard(z: Array) -> Array:
        return -np.log(_mills_ratio(z))

    @staticmethod
    def log_tail(start: Array, t: Array) -> Array:
        return np.log(_mills_ratio(start + t) / _mills_ratio(start)) - t * (start + t / 2)

    @staticmethod
    def tail_offset(start: Array, log_tail: Array) -> Array:
        """Far out, the inverse CDF less `start` cancels, and Newton steps restore the digits."""
        from scipy.special import log_ndtr, ndtri_exp

        t = np.maximum(-ndtri_exp(log_ndtr(-start) + log_tail) - start, 0)
        if (far := start > 10).any():
            t = np.where(far, -2 * log_tail / (np.sqrt(start**2 - 2 * log_tail) + start), t)
            for _ in range(3):
                step = (NormalView.log_tail(start, t) - log_tail) * _mills_ratio(start + t)
                t = np.where(far, t + step, t)
        return t

    @staticmethod
    def knot_offsets(start: Array) -> Array:
        z = NormalView.standard_quantile(KNOT_LEVELS)
        return np.where(z == 0, 0, z * np.abs(z) / (np.hypot(start, z) + start))

    def surprise(self, y: Array) -> Array:
        """In this very order of operations, so that scores tie with those in saved calibrations."""
        sigma = np.maximum(self.scale, FLOOR)
        return 0.5 * ((y - self.mu) / sigma) ** 2 + np.log(np.sqrt(2 * np.pi) * sigma)

    def stand_ins(self) -> tuple[Array, Array, Array]:
        return self.mu[..., None], self.scale[..., None], np.full((), np.inf)


def _mills_ratio(z: Array) -> Array:
    """P(Z > z) over the density."""
    from scipy.special import erfcx

    return math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))


class Normal(Forecast[Held]):
    """Normal distributions with mean `mu` and standard deviation `sigma`, which broadcast.

    A `sigma` of 0 is a point mass. A negative one gives NaN and a warning when it is used.
    """

    KIND = "Normal"
    PARAMETERS = (Parameter("mu", "quantity"), Parameter("sigma", "difference", least=0))
    _VIEW = NormalView
    mu: Held
    sigma: Held

    def __init__(self, mu: Held | float, sigma: Held | float) -> None:
        self._hold(mu, sigma)
        self._split()
