"""Normal and logistic distributions with their tails cut off."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine import distributions
from fastuq._labels.arguments import Held
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.compute.view import Pair
from fastuq._scores.forecasts.location_scale import with_point_masses
from fastuq._scores.forecasts.wrapper import BetweenBounds, BetweenBoundsView


class TruncatedView(BetweenBoundsView):
    """Everything is measured outwards from the mode, which is mu clipped to the bounds, and
    relative to the tail beyond the mode. So nothing underflows, however far off mu lies."""

    PIECES = None

    def _log_tail(self, y: Array | float) -> Array:
        return self.inner.log_tail(self._start, self._standardised(y - self.mode))

    @cached_property
    def _log_cuts(self) -> Pair:
        """The tails that are cut off below and above."""
        return self._log_tail(self.lower), self._log_tail(self.upper)

    @cached_property
    def _sides(self) -> Pair:
        """The masses that are kept below and above the mode."""
        return -np.expm1(self._log_cuts[0]), -np.expm1(self._log_cuts[1])

    def kept_mass(self) -> Array:
        """The probability that the forecast had between the bounds before it was truncated."""
        return self.inner.standard_above(self._start) * (self._sides[0] + self._sides[1])

    def _around(self, y: Array, low: Array) -> Pair:
        """The probabilities to the left and the right of y. `low` marks y left of the mode."""
        (left, right), (cut_left, cut_right) = self._sides, self._log_cuts
        log_tail = self._log_tail(np.clip(y, self.lower, self.upper))
        outer = np.exp(log_tail) * -np.expm1(np.where(low, cut_left, cut_right) - log_tail)
        outer = np.maximum(outer, 0) / (left + right)
        rest = np.minimum((np.where(low, right, left) - np.expm1(log_tail)) / (left + right), 1)
        return np.where(low, outer, rest), np.where(low, rest, outer)

    def cdf(self, y: Array) -> Array:
        return self._around(y, y < self.mode)[0]

    def below(self, y: Array) -> Array:
        return self._around(y, y <= self.mode)[0]

    def above(self, y: Array) -> Array:
        return self._around(y, y < self.mode)[1]

    def quantile(self, level: Array | float) -> Array:
        (left, right), (cut_left, cut_right) = self._sides, self._log_cuts
        low = level * (left + right) <= left
        outer = np.where(low, level, 1 - level) * (left + right)
        log_tail = np.logaddexp(np.log(outer), np.where(low, cut_left, cut_right))
        offset = self.inner.tail_offset(self._start, np.minimum(log_tail, 0)) * self.inner.scale
        x = np.clip(self.mode + np.where(low, -offset, offset), self.lower, self.upper)
        x = np.where(level == 0, self.lower, np.where(level == 1, self.upper, x))
        return np.where(self.inner.scale > 0, x, self.mode + 0 * level) + 0 * self.mode

    def smooth_surprise(self, y: Array) -> Array:
        inner, t = self.inner, self._standardised(y - self.mode)
        log_density = inner.log_hazard(self._start + t) + inner.log_tail(self._start, t)
        log_density = log_density - np.log((self._sides[0] + self._sides[1]) * inner.scale)
        return -with_point_masses(log_density, inner.scale, y - self.mode)

    def offset_moments(self) -> Pair:
        bounded = self.inner.bounded(self.lower, self.upper, truncated=True)
        return self.mode, distributions.moments(bounded)

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        if call.clips:
            return [np.full((), np.nan)]
        bounded = self.inner.bounded(self.lower, self.upper, truncated=True)
        return [self.inner.compiled_crps(bounded, obs)]


class Truncated(BetweenBounds[Held]):
    """A `Normal` or `Logistic` forecast, given that it lies from `lower` to `upper`.

    The tails beyond the bounds are cut off, and the rest is scaled up to a probability of 1. This
    suits wind speed. The bounds are numbers, and None is no bound. Where the scale is 0, all the
    probability is at mu, or at the bound that is nearest to it.
    """

    KIND = "Truncated"
    _VIEW = TruncatedView
