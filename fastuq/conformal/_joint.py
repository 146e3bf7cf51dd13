"""Thresholds that hold at all the points along some dimensions at once.

The arrays are (calibrations, rows), and each run of `width` calibrations is one joint set, such as
the leads at one station.
"""

from __future__ import annotations

import functools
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

    The largest of a few scores is too small for a complete case. So in a set with many gaps, a
    threshold is at least that of the complete cases. The state also gets "incomplete", which marks
    the points of such sets where those cases were too few.
    """
    largest = [_largest(sides[i : i + tails], width) for i in range(0, len(sides), tails)]
    groups = None if groups is None else _groups_of_sets(groups, width)
    ranked = functools.partial(
        conformal_quantiles, groups=groups, n_groups=n_groups, levels=levels[::tails], threads=1
    )
    state, known = ranked(largest), ~np.isnan(sides[0]).reshape(len(largest[0]), width, -1)
    is_scored, scores = known.any(axis=2), known.sum(axis=1)
    points = is_scored.sum(axis=1, keepdims=True)
    incomplete = scores.sum(axis=1) < (1 - _MOST_GAPS) * (points * (scores > 0)).sum(axis=1)
    if incomplete.any():
        is_used = incomplete[:, None] & (scores == points)
        least = ranked([np.where(is_used, each, np.nan) for each in largest])["threshold"]
        np.maximum(state["threshold"], least, out=state["threshold"], where=np.isfinite(least))
        incomplete &= ~np.isfinite(least).all(axis=(1, 2))
    state = {name: values.repeat(width, axis=0) for name, values in state.items()}
    state["threshold"][~is_scored.ravel()], state["count"][~is_scored.ravel()] = np.nan, 0
    threshold = state["threshold"].repeat(tails, axis=2)
    return state | {"threshold": threshold, "incomplete": incomplete.repeat(width)}


def warn_of_gaps(state: State) -> None:
    """Take "incomplete" out of the state, and say what its intervals do not cover."""
    if (incomplete := state.pop("incomplete")).any():
        messages.warn(
            f"{incomplete.sum()} of {incomplete.size} point(s) are in joint sets with hardly any "
            "complete case. Their intervals hold as many observations at once as a past case had, "
            "and not all the points; add complete cases, or drop the points with short records"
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
