"""Signs in a calibration's own cases that its regions will mislead, and the warnings for them.

A calibrator adds the columns that `FitChecks` names to its scores, and what `counts` gives to its
state. `warn` takes those counts out again, so none is stored.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastuq._core import report
from fastuq._core.advice import advice
from fastuq._core.arrays import Array
from fastuq._core.view import FLOOR, View
from fastuq._fitting import strays
from fastuq._fitting.blocks import Block, State
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.points import Points
from fastuq.conformal._bounds import Limits
from fastuq.conformal._scores import Score

# A calibration's cases of high spread are this share of its cases. They are badly covered if the
# odds of a miss are that many times those asked for, and coverage is that far short.
_HIGH_SHARE, _BAD_ODDS, _BAD_SHORTFALL = 0.1, 4.0, 0.1
# A high spread is also this many times the median, and so differs by more than rounding.
_LEAST_RATIO = 1.1
# The least number of standard errors. Neighbouring points err together, so at most that many
# points count as independent.
_STANDARD_ERRORS, _INDEPENDENT_POINTS = 4.0, 4
# Only every so many calibrations of a block are looked at, since sorting all spreads is slow.
_SAMPLE_STEP = 16


@dataclass(frozen=True)
class FitChecks:
    """The checks that apply to one fit."""

    score: Score
    floor: bool = False
    """Whether the score divides by a spread that is at least `FLOOR`."""
    better_score: str | None = None
    """If the thresholds ignore the forecast's spread, a score that follows it."""
    limits: Limits | None = None
    swayed: bool = False
    """Whether the thresholds use the sizes of scores in the data's units, and not only ranks."""

    @classmethod
    def of(cls, score: Score, points: Points, limits: Limits | None, constant: bool) -> FitChecks:
        """`constant` says that the thresholds are the same for all cases, and each point's own."""
        floor = score.floored and (score.name != "density" or points.view_type.FLOORED)
        ignored = constant and score.name in ("absolute", "signed") and points.blueprint is not None
        better = "normalized" if points.offers("cdf") else "cqr"
        return cls(
            score, floor, better if ignored else None, limits, score.in_units and not constant
        )

    @property
    def names(self) -> list[str]:
        applies = {"floor_votes": self.floor, "spread": self.better_score, "beyond": self.limits}
        return [name for name, used in applies.items() if used]

    def columns(self, view: View, obs: Array) -> list[Array]:
        """The arrays that `names` names."""
        found = [self.score.floor_votes(view)] if self.floor else []
        found += [view.moments[1]] if self.better_score else []
        return found + ([self.limits.beyond(obs).astype(np.float64)] if self.limits else [])

    def counts(self, block: Block, sides: list[Array], threshold: Array) -> State:
        """From the columns, each tail's scores, and (calibrations, groups, tails) thresholds."""
        counts = {"strays": strays.survey(sides[0])} if self.swayed else {}
        if self.floor:
            counts["floored"] = block["floor_votes"].sum(axis=1) > 0
        if self.limits:
            counts["beyond"] = block["beyond"].sum(axis=1)
        if self.better_score:
            counts["high_spread"] = np.zeros((len(threshold), 2))
            at = slice(None, None, _SAMPLE_STEP if len(threshold) > 4 * _SAMPLE_STEP else 1)
            groups = block["group"][at] if "group" in block else np.zeros((1, 1), int)
            counts["high_spread"][at] = _high_spread_misses(
                block["spread"][at], [side[at] for side in sides], threshold[at], groups
            )
        return counts

    def warn(self, state: State, domain: FitDomain, alpha: float) -> None:
        """Take the entries of `counts` out of the whole state, and warn of what they show."""
        if self.swayed:
            strays.warn(domain, "a forecast's error", np.abs(state.pop("strays")))
        if self.floor and (floored := state.pop("floored")).any():
            report.warn(
                f"in {floored.sum()} of {floored.size} calibration(s) most spreads are under "
                f"{FLOOR:g}, the floor of the score {self.score.name!r}. Coverage holds, but the "
                "regions will hardly follow the spread: rescale the forecast and the observations, "
                "as from kg m-2 s-1 to mm a day"
            )
        if self.limits and (beyond := int(state.pop("beyond").sum())):
            report.warn(
                f"{beyond:,} observation(s) lie beyond the bounds {self.limits.bounds}, so no "
                "interval can hold them and coverage will fall short; clip the observations to "
                "the bounds, mask fill values, or widen the bounds"
            )
        if self.better_score and (coverage := _bad_coverage(state.pop("high_spread"), alpha)) >= 0:
            cure = advice(f"score={self.better_score!r}", f"--score {self.better_score}")
            report.warn(
                f"the tenth of the cases with the highest spread is covered {coverage:.0%} of the "
                f"time, not {1 - alpha:.0%}, because the score {self.score.name!r} ignores the "
                f"forecast's spread; use {cure}"
            )


def _high_spread_misses(
    spread: Array, sides: list[Array], threshold: Array, groups: Array
) -> Array:
    """For each calibration, the number of its cases of high spread and of the misses among them."""
    known = ~np.isnan(sides[0]) & (groups >= 0)
    spread = np.where(known, spread, np.nan)
    ranks = np.ceil(known.sum(axis=1)[:, None] * [0.5, 1 - _HIGH_SHARE]).astype(int)
    median, top = np.take_along_axis(np.sort(spread, axis=1), np.maximum(ranks - 1, 0), axis=1).T
    high = spread > np.maximum(top, _LEAST_RATIO * median)[:, None]
    own = threshold[np.arange(len(threshold))[:, None], np.maximum(groups, 0)]
    missed = np.any([side > own[..., tail] for tail, side in enumerate(sides)], axis=0)
    return np.stack([high.sum(axis=1), (high & missed).sum(axis=1)], axis=1)


def _bad_coverage(counts: Array, alpha: float) -> float:
    """The coverage of the cases of high spread if it is bad beyond chance, and otherwise −1."""
    cases, misses = counts.sum(axis=0)
    rate = misses / max(cases, 1)
    independent = max(1, min(cases, _INDEPENDENT_POINTS * counts[:, 0].max()))
    chance = _STANDARD_ERRORS * np.sqrt(alpha * (1 - alpha) / independent)
    bad_odds = rate * (1 - alpha) > _BAD_ODDS * alpha * (1 - rate)
    return float(1 - rate) if bad_odds and rate - alpha > max(_BAD_SHORTFALL, chance) else -1.0
