"""Move conformal thresholds by their misses, with steps that follow the size of the errors.

An observation moves a threshold by step × σ × (missed − level). σ is the standard deviation of the
fit's scores, held within `_SIGMA_RANGE` times the usual distance of observations from the
interval's end. So steady data keep their first σ, and any other change of size is followed.
Where the fit's scores never varied, the threshold waits for σ, which comes from the first misses.

Coverage does not rest on σ being right. While the misses exceed their share by more than
`_MOST_DEBT`, the threshold never falls, σ is at the top of its range, and each miss raises that
by `_DEBT_GROWTH`. With bounded scores, that excess is thus bounded too.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit

SIGMA_PER_DISTANCE = 0.6
"""About what normal errors give, at the usual levels."""
_SIGMA_RANGE = (0.4, 1.5)
# The usual distance is a running mean over about this many cases, each cut at that multiple of it.
_MEAN_CASES, _MOST_IN_MEAN = 32, 4.0
# A miss is far at this multiple of the usual distance. That many more far misses than the level
# allows mean that the errors have changed their size, as when a dry season ends.
_FAR, _FAR_MISSES = 8.0, 7.0
_MOST_DEBT, _DEBT_GROWTH = 8.0, 0.02
# Once this many expected misses in a row have not come, the threshold also falls by that share of
# each observation's distance.
_CALM, _CALM_FALL = 6.0, 0.05


class Tracks(NamedTuple):
    """What is kept beside each threshold, in its shape. The names are a stored format."""

    usual_distance: Array
    """0 until it is known."""
    debt: Array
    """The misses beyond their share. Below 0, those that were expected since the last one."""
    far_misses: Array
    """The far misses beyond their share."""
    far_largest: Array
    far_second: Array
    """The two largest distances among those. The threshold jumps by the second. While there is no
    σ, the second is the distance of the first miss."""
    far_obs: Array
    """The observation of the largest. One that repeats it, as a fill value does, is not counted."""


@jit
def track(
    threshold: Array,
    tracks: Tracks,
    cells: Array,
    sigma: Array,
    missed: Array,
    distance: Array,
    obs: Array,
    weights: Array,
    step: float,
    level: float,
) -> None:
    """Update `threshold` and `tracks` in place, with the observations of one case in turn.

    Observation i belongs to the threshold `cells[i]`, whose fit had `sigma[i]`. `distance[i]` is
    on the score's scale, and NaN or 0 if unknown. It counts as `weights[i]` cases.
    """
    for i in range(len(cells)):
        cell, miss, weight = cells[i], missed[i], weights[i]
        if not (sigma[i] >= 0 and abs(threshold[cell]) < np.inf):
            continue
        usual, debt = tracks.usual_distance[cell], tracks.debt[cell]
        in_debt, known = debt > _MOST_DEBT, 0 < distance[i] < np.inf
        if usual == 0:
            usual = sigma[i] / SIGMA_PER_DISTANCE
        if usual == 0 and miss and known:
            usual = _first_sigma(tracks, cell, distance[i], obs[i], in_debt) / SIGMA_PER_DISTANCE
        if usual == 0:
            tracks.debt[cell] = max(debt + weight * (miss - level), 0.0)
            continue
        least, most = _SIGMA_RANGE[0] * usual, _SIGMA_RANGE[1] * usual
        own = sigma[i] if sigma[i] > 0 else SIGMA_PER_DISTANCE * usual
        stride = step * (most if in_debt else min(max(own, least), most))
        if miss or not in_debt:
            threshold[cell] += weight * stride * (miss - level)
        if known and not miss and debt < -_CALM:
            threshold[cell] -= weight * _CALM_FALL * distance[i]
        tracks.debt[cell] = (max(debt, 0.0) if miss else debt) + weight * (miss - level)

        far = known and miss and distance[i] > _FAR * usual
        repeated = far and tracks.far_misses[cell] > 0 and obs[i] == tracks.far_obs[cell]
        change = 0.0
        if known and not repeated:
            change = (min(distance[i] / usual, _MOST_IN_MEAN) - 1) / _MEAN_CASES
        if in_debt:
            change = max(change, _DEBT_GROWTH * miss)
        usual *= 1 + weight * change
        if not repeated and _count_far(tracks, cell, far, distance[i], obs[i], level, weight):
            usual = max(usual, tracks.far_second[cell])
            threshold[cell] += tracks.far_second[cell]
        tracks.usual_distance[cell] = usual


@jit
def _first_sigma(tracks: Tracks, cell: int, distance: float, obs: float, in_debt: bool) -> float:
    """Count a miss of a threshold that has no σ yet, and give its σ, or 0 to wait.

    One value may be a fill value, however often it comes. So σ is the smaller distance of two
    different observations, unless the one value comes too often for the coverage to hold.
    """
    first = tracks.far_second[cell]
    if first > 0 and (obs != tracks.far_obs[cell] or in_debt):
        return min(first, distance)
    tracks.far_second[cell], tracks.far_obs[cell] = distance, obs
    return 0.0


@jit
def _count_far(
    tracks: Tracks, cell: int, far: bool, distance: float, obs: float, level: float, weight: float
) -> bool:
    """Count one observation, and tell whether the far misses have become too many."""
    before = tracks.far_misses[cell]
    count = max(before + weight * (far - level), 0.0)
    if far:
        largest, second = (
            (tracks.far_largest[cell], tracks.far_second[cell]) if before else (0.0, 0.0)
        )
        tracks.far_second[cell] = max(second, min(largest, distance))
        if distance > largest:
            tracks.far_largest[cell], tracks.far_obs[cell] = distance, obs
    tracks.far_misses[cell] = 0.0 if count > _FAR_MISSES else count
    return count > _FAR_MISSES
