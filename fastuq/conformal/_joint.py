"""Thresholds that hold at all the points along some dimensions at once.

The arrays are (calibrations, rows), and each run of `width` calibrations is one joint set, such as
the leads at one station.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._run.fit_points import State
from fastuq.conformal._ranks import conformal_quantiles

# Cutoffs are widened by this share, so that no rounding drops a score that ties with the maximum.
_ROUNDING = 1e-14
_MOST_GAPS = 0.1


def quantiles(
    sides: Sequence[Array],
    groups: Array | None,
    n_groups: int,
    levels: Sequence[Fraction],
    tails: int,
    width: int,
) -> State:
    """`conformal_quantiles` of the largest score in each set, for each of its points and tails.

    The state also gets "gaps", for `warn_of_gaps`.
    """
    largest = [_largest(sides[i : i + tails], width) for i in range(0, len(sides), tails)]
    groups = None if groups is None else _groups_of_sets(groups, width)
    state = conformal_quantiles(largest, groups, n_groups, levels[::tails], 1)
    threshold = state["threshold"].repeat(width, axis=0).repeat(tails, axis=2)
    count, scored = state["count"].repeat(width, axis=0), (~np.isnan(sides[0])).sum(axis=1)
    threshold[scored == 0], count[scored == 0] = np.nan, 0
    cases = (~np.isnan(largest[0])).sum(axis=1).repeat(width)
    return {
        "threshold": threshold,
        "count": count,
        "gaps": np.where(scored, 1 - scored / cases, np.nan),
    }


def warn_of_gaps(state: State) -> None:
    """Take each point's share of missing scores out of the state, and warn if they are many."""
    gaps = state.pop("gaps")
    if (share := np.nansum(gaps) / max(np.isfinite(gaps).sum(), 1)) > _MOST_GAPS:
        messages.warn(
            f"{share:.0%} of the scores along the joint dimensions are missing. The regions cover "
            "cases with such gaps, and will cover complete ones less often; calibrate on complete "
            "cases if those matter"
        )


def _largest(scores: Sequence[Array], width: int) -> Array:
    """Each row's largest score over a set and the tails, as (sets, rows). NaN is skipped."""
    each = [np.fmax.reduce(tail.reshape(-1, width, tail.shape[1]), axis=1) for tail in scores]
    return np.fmax.reduce(each, axis=0)


def _groups_of_sets(groups: Array, width: int) -> Array:
    """Group numbers as (sets, rows)."""
    groups = groups.reshape(-1, width, groups.shape[1])
    if (groups != groups[:, :1]).any():
        raise ValueError(
            "groups varies along the joint dimensions, but points that are covered together must "
            "be in one group; label each case, as by the season of its start"
        )
    return groups[:, 0]


def scaling(scores: Array, least: float, width: int) -> tuple[Array, Array]:
    """Each point's centre and scale of one tail's scores, as columns. They make points comparable.

    A point whose scores do not tell them takes the mean scale and centre of its set.
    """
    known, centre = np.isfinite(scores), np.full(len(scores), float(least))
    if not math.isfinite(least):
        centre = _filled(_mean(scores, known), width, 0.0)
    scale = _mean(np.abs(scores - centre[:, None]), known)
    scale = _filled(np.where(scale > _ROUNDING * np.abs(centre), scale, np.nan), width, 1.0)
    return centre[:, None], scale[:, None]


def unscaled(thresholds: Array, centre: Array, scale: Array) -> Array:
    """Scaled (calibrations, groups) thresholds, on the scale of the score."""
    margin = thresholds * scale
    return centre + margin + _ROUNDING * (np.abs(centre) + np.abs(margin))


def _mean(values: Array, known: Array) -> Array:
    return np.ascontiguousarray(np.where(known, values, 0)).sum(axis=1) / known.sum(axis=1)


def _filled(values: Array, width: int, default: float) -> Array:
    sets = values.reshape(-1, width)
    mean = np.nan_to_num(_mean(sets, ~np.isnan(sets)), nan=default)
    return np.where(np.isnan(sets), mean[:, None], sets).ravel()
