"""Normal and logistic distributions whose tails become point masses."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine import distributions
from fastuq._labels.arguments import Held
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import Pair
from fastuq._scores.forecasts.location_scale import LocationScaleView, with_point_masses
from fastuq._scores.forecasts.truncated import TruncatedView
from fastuq._scores.forecasts.wrapper import BetweenBounds, BetweenBoundsView

# With mu more scales than this beyond its bound, a normal's closed-form moments lose digits.
_CLOSED_FORM_SCALES = 3


class CensoredView(BetweenBoundsView):
    COMPILED_CHANCES = True
    PIECES = 3

    def __init__(
        self, context: Context, inner: LocationScaleView, lower: float, upper: float
    ) -> None:
        super().__init__(context, inner, lower, upper)
        self.atoms = tuple(filter(math.isfinite, (lower, upper)))

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        moved = [
            limit._replace(threshold=self._uncensored(limit.threshold, limit.splits_above))
            for limit in map(self._on_atoms, limits)
        ]
        return self.inner.chances(moved, dtype)

    def _uncensored(self, y: Array, splits_above: bool) -> Array:
        """The threshold that parts the values in the same way before they are censored."""
        if splits_above:
            return np.where(y < self.lower, -np.inf, np.where(y >= self.upper, np.inf, y))
        return np.where(y <= self.lower, -np.inf, np.where(y > self.upper, np.inf, y))

    def cdf(self, y: Array) -> Array:
        return self.inner.cdf(self._uncensored(self.snapped(y), True))

    def below(self, y: Array) -> Array:
        return self.inner.below(self._uncensored(self.snapped(y), False))

    def above(self, y: Array) -> Array:
        return self.inner.above(self._uncensored(self.snapped(y), True))

    def quantile(self, level: Array | float) -> Array:
        return np.clip(self.inner.quantile(level), self.lower, self.upper)

    def smooth_surprise(self, y: Array) -> Array:
        return -with_point_masses(self.inner.log_density(y), self.inner.scale, y - self.mode)

    def log_density(self, y: Array) -> Array:
        found, y, inner = super().log_density(y), self.snapped(y), self.inner
        for bound, outward in ((self.lower, -1), (self.upper, 1)):
            if math.isfinite(bound) and (y == bound).any():
                z = outward * (bound - inner.mu) / inner.scale
                far = inner.log_tail(np.zeros(()), np.maximum(z, 0)) - math.log(2)
                mass = np.where(z > 0, far, np.log1p(-inner.standard_above(-z)))
                mass = with_point_masses(mass, inner.scale, bound - self.mode)
                found = np.where(y == bound, mass, found)
        return found

    def offset_moments(self) -> Pair:
        if len(self.atoms) == 2:
            return self._integrated_moments()
        bounded = self.inner.bounded(self.lower, self.upper)
        moments = distributions.moments(bounded)
        is_far = np.abs(self.mode - bounded.mu) > _CLOSED_FORM_SCALES * bounded.scale
        if bounded.standard == "normal" and is_far.any():
            moments = np.where(is_far, self._integrated_moments()[1], moments)
        return self.mode, moments

    def _integrated_moments(self) -> Pair:
        between = TruncatedView(self.inner.context, self.inner, self.lower, self.upper)
        mode, moments = between.offset_moments()
        moments = moments * between.kept_mass()
        for bound, beyond in ((self.lower, self.inner.cdf), (self.upper, self.inner.above)):
            if math.isfinite(bound):
                term = beyond(np.asarray(bound))
                for power in range(4):
                    term = term * (bound - mode)
                    moments[power] += term
        return mode, moments

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        return [self.inner.censored_crps(call, obs, self.lower, self.upper)]


class Censored(BetweenBounds[Held]):
    """A `Normal` or `Logistic` forecast whose values are clipped to [`lower`, `upper`].

    The tails beyond the bounds become point masses on them, so `Censored(forecast, 0)` gives a dry
    day a probability. The bounds are numbers, and None is no bound. The log score of an observation
    on a bound is −log of that probability.
    """

    KIND = "Censored"
    _VIEW = CensoredView
