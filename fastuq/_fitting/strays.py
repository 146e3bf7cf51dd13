"""Notice values that lie far from all the others of their fit, as unmasked fill values do.

A fit's values are measured by their distance from their median. The farthest is a *stray* if it is
`_FAR` times the *reach* of the ordinary ones, which is the greatest distance under a quarter of its
own. So a tail that thins out by degrees has no stray, however long it is.

One storm in a dry season also stands alone. The reach is therefore taken to be at least that of a
*witness*, as the forecasts are for the observations, and at least that of the typical fit.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._engine.order_statistics import order_statistics
from fastuq._fitting.domain import FitDomain

_FAR, _ORDINARY_SHARE = 30, 0.25
_SAMPLED_ROWS = 16


def survey(column: Array, *, squared: bool = False, used: Sequence[Array] = ()) -> Array:
    """(fits, 3) from (fits, rows): the farthest value, its distance, and the reach.

    The reach is that distance itself where the value does not stand alone. `squared` says to square
    the values, which are roots. Rows that are NaN in one of `used` hold no stray.
    """

    def sized(values: Array) -> Array:
        return np.square(values, dtype=np.float64) if squared else values.astype(np.float64)

    # Most fits are cleared at little cost: two of their rows differ by a fair part of their range.
    low, high = map(sized, _ends(column))
    sample = sized(column[:, :: max(1, column.shape[1] // _SAMPLED_ROWS)])
    steps, extent = np.abs(np.diff(sample, axis=1)), (high - low)[:, None]
    cleared = ((steps >= 2 / _FAR * extent) & (steps <= _ORDINARY_SHARE * extent)).any(axis=1)
    value, farthest = _farther(low, high, np.add(*_ends(sample)) / 2)
    found = np.stack([value, farthest, farthest], axis=1)
    if (unclear := np.flatnonzero(~cleared & (low < high))).size:
        rows = sized(column[unclear])
        for other in used:
            rows[np.isnan(other[unclear])] = np.nan
        found[unclear] = _survey_in_full(rows)
    return found


def _survey_in_full(rows: Array) -> Array:
    (median,), count = order_statistics(rows, np.arange(rows.shape[1] + 1)[None] // 2 + 1, 1)
    value, farthest = _farther(*_ends(rows), median)
    distances = np.abs(rows - median[:, None])
    ordinary = distances <= _ORDINARY_SHARE * farthest[:, None]
    reach = np.where(ordinary, distances, 0).max(axis=1)
    alone = (farthest > _FAR * reach) & (2 * ordinary.sum(axis=1) >= count)
    return np.stack([value, farthest, np.where(alone, reach, farthest)], axis=1)


def _ends(rows: Array) -> tuple[Array, Array]:
    return np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)


def _farther(low: Array, high: Array, centre: Array) -> tuple[Array, Array]:
    """The end that is farther from the centre, and its distance."""
    value = np.where(high - centre < centre - low, low, high)
    return value, np.abs(value - centre)


def warn(domain: FitDomain, subject: str, found: Array, witness: Array | None = None) -> bool:
    """Warn if the `survey` of all fits shows strays, and tell whether it does."""
    value, farthest, reach = found.T
    reach = reach if witness is None else np.fmax(reach, witness[:, 2])
    varying = reach[(reach > 0) & (reach < np.inf)]
    if not varying.size:
        return False
    stray = np.flatnonzero(farthest > _FAR * np.maximum(reach, np.median(varying)))
    if stray.size:
        whose = f" of {domain.variable!r}" if domain.variable else ""
        report.warn(
            f"in {stray.size} of {len(found)} {domain.noun}(s){whose}, {subject} lies far from all "
            f"the others, such as {value[stray[0]]:g}{domain.place(stray[0])}. One such value "
            f"can ruin a {domain.noun}; mask it if it is a fill value or a fault"
        )
    return bool(stray.size)
