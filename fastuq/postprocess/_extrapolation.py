"""What a fit predicts for forecasts unlike any that it has seen.

A regression is trusted in and near the range of its past predictors. Beyond that, the correction
stays what it is at the edge, so the location follows the members, and the scale grows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.scan import scan

WIDEST_MARGIN = 1.0
"""The trusted range is the past one and, on each side, up to this share of its width."""
_CASES_FOR_WIDEST = 1000
_DOUBT = 0.25
"""The standard deviation that is added, as a share of the mean's distance from the range."""


def earned_margin(cases: Array) -> Array:
    """The margin of an automatic fit. The slopes of a short history do not carry far."""
    return WIDEST_MARGIN * np.minimum(cases / _CASES_FOR_WIDEST, 1)


def trusted(predictors: Sequence[Array], seen: Array, margin: Array | float) -> list[Array]:
    """The predictors, each held to its range. `seen` has the axes (predictor, end, *points)."""
    held = []
    for values, (least, greatest) in zip(predictors, seen, strict=True):
        more = margin * (greatest - least)
        low, high = least - more, greatest + more
        lowest, highest = scan(values)[:2]
        is_inside = not ((low > lowest).any() or (high < highest).any())
        held.append(values if is_inside else np.minimum(np.maximum(values, low), high))
    return held


class Excess(NamedTuple):
    """How far the members' mean and spread lie beyond their trusted ranges."""

    mean: Array
    spread: Array
    width: Array
    """That of the range of the past means."""

    def location(self, at_edge: Array, lower: float, upper: float) -> Array:
        """The location at the edge, moved by the mean's excess.

        The part of a location that lies beyond a bound says only that the bound is likely. That
        belief, which a dry history makes very strong, fades as the members leave the bound.
        """
        beyond = at_edge - np.clip(at_edge, lower, upper)
        faded = 1 - (self.width / (self.width + np.abs(self.mean))) ** 2
        return at_edge + self.mean - np.where(beyond * self.mean < 0, faded * beyond, 0)

    def deviation(self) -> Array:
        """The standard deviation of the errors that the fit knows nothing of."""
        return np.hypot(_DOUBT * self.mean, np.maximum(self.spread, 0))
