"""Normal and logistic distributions with their tails cut off."""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine import distributions
from fastuq._labels.arguments import Held
from fastuq._scores.compute.view import Pair, VerbCall
from fastuq._scores.forecasts.location_scale import LocationScaleView, with_point_masses
from fastuq._scores.forecasts.wrapper import BetweenBounds, BoundedView

_FARTHEST = 1e40


class TruncatedView(BoundedView):
    """Everything is measured outwards from the mode, which is mu clipped to the bounds, and
    relative to the tail beyond the mode. So nothing underflows, however far off mu lies."""

    COMPILED = True
    PIECES = None

    def __init__(
        self, context: Context, inner: LocationScaleView, lower: float, upper: float
    ) -> None:
        self.inner, self.lower, self.upper = inner, lower, upper

    @cached_property
    def mode(self) -> Array:
        return np.clip(self.inner.mu, self.lower, self.upper)

    def _standardised(self, distance: Array) -> Array:
        """It is finite. For a point mass it is as large as can be, also at a distance of 0."""
        z = np.minimum(np.abs(distance) / self.inner.scale, _FARTHEST)
        return np.where((self.inner.scale == 0) & (distance == 0), _FARTHEST, z)

    @cached_property
    def _start(self) -> Array:
        """How many scales the mode lies from mu."""
        return self._standardised(self.mode - self.inner.mu)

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

    def knots(self) -> Array:
        offsets = self.inner.knot_offsets(self._start[..., None]) * self.inner.scale[..., None]
        return np.clip(self.mode[..., None] + offsets, self.lower, self.upper)[..., None, :]

    def kinks(self) -> Array:
        """The bounds, or the place of a point mass."""
        ends = np.array([self.lower, self.upper])
        return np.where(self.inner.scale[..., None] > 0, ends, self.mode[..., None])

    def smooth_surprise(self, y: Array) -> Array:
        inner, t = self.inner, self._standardised(y - self.mode)
        log_density = inner.log_hazard(self._start + t) + inner.log_tail(self._start, t)
        log_density = log_density - np.log((self._sides[0] + self._sides[1]) * inner.scale)
        return -with_point_masses(log_density, inner.scale, y - self.mode)

    def log_density(self, y: Array) -> Array:
        y = self.snapped(y)
        outside = ((y < self.lower) | (y > self.upper)) & ~np.isnan(self.mode)
        return np.where(outside, -np.inf, -self.smooth_surprise(y))

    def landmarks(self, cutoff: Array) -> tuple[Array, Array, Array, Array]:
        return landmarks_of(self, self.mode, self.inner.scale, cutoff)

    def offset_moments(self) -> Pair:
        bounded = self.inner.bounded(self.lower, self.upper, truncated=True)
        return self.mode, distributions.moments(bounded)

    def _crps(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        if call.clips:
            return [np.full((), np.nan)]
        bounded = self.inner.bounded(self.lower, self.upper, truncated=True)
        return [self.inner.compiled_crps(bounded, obs)]

    CLOSED_FORMS: ClassVar = {("score", "crps"): _crps, ("entropy", "crps"): _crps}


def landmarks_of(
    view: BoundedView, mode: Array, scale: Array, cutoff: Array
) -> tuple[Array, Array, Array, Array]:
    """`landmarks` for one peak. Over t scales, both standard surprises rise by over t − 2."""
    reach = scale * (np.fmax(cutoff - view.smooth_surprise(mode), 0) + 2)
    start = np.maximum(mode - reach, view.lower)
    return start, start, mode, np.minimum(mode + reach, view.upper)


class Truncated(BetweenBounds[Held]):
    """A `Normal` or `Logistic` forecast, given that it lies from `lower` to `upper`.

    The tails beyond the bounds are cut off, and the rest is scaled up to a probability of 1. This
    suits wind speed. The bounds are numbers, and None is no bound. Where the scale is 0, all the
    probability is at mu, or at the bound that is nearest to it.
    """

    KIND = "Truncated"
    _VIEW = TruncatedView
