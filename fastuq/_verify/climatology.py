"""Climatology as a forecast: the observations of other years, near the same day of the year."""

from __future__ import annotations

import numpy as np
import xarray as xr

from fastuq._labels.frame import Frame
from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.times import date_keys, holds_dates, valid_time

CLIMATOLOGY = "climatology"
PAST_DAY = "(past day)"
"""The dimension of climatology's members."""

_MOST_DAYS_APART = 15
_MOST_MEMBERS = 60
# `date_keys` counts microseconds on a calendar whose months all have 31 days.
DAY_KEY, _YEAR_DAYS = 86400 * 10**6, 12 * 31


def climatology_frame(frame: Frame, obs: xr.DataArray) -> Frame:
    """`frame` with a dimension of members, whose valid times are those of their observations.

    The members of a valid time are the nearest days of other years, at the same time of day.
    Matching the observations to this frame thus gives the ensemble. NaT pads short ones.
    """
    wanted, offered = valid_time(frame), valid_time(obs, observed=True)
    if wanted is None or offered is None or not (holds_dates(wanted) and holds_dates(offered)):
        raise ValueError("climatology needs dates on both the forecast and the observations")
    keys, first = np.unique(date_keys(offered), return_index=True)
    dates = offered.values.ravel()[first]
    keys, dates = keys[dates == dates], dates[dates == dates]
    targets, target_of = np.unique(date_keys(wanted), return_inverse=True)
    chosen = [_nearest_days(keys, target) for target in targets.tolist()]
    members = max(map(len, chosen))
    if members < 2:
        raise ValueError(
            f"climatology needs observations from other years, within {_MOST_DAYS_APART} days of "
            f"the same date, but they run from {dates[0]} to {dates[-1]} only"
        )
    table = np.full(
        (targets.size, members), "NaT" if dates.dtype.kind == "M" else None, dates.dtype
    )
    for row, positions in zip(table, chosen, strict=True):
        row[: positions.size] = dates[positions]
    result = Frame.of(frame)
    for name, coord in frame.coords.items():
        if role(name, coord) in TIME_ROLES:
            result.discard(name)
    result.sizes[PAST_DAY] = members
    times = table[target_of.reshape(wanted.shape)]
    result.coords["valid_time"] = xr.Variable((*wanted.dims, PAST_DAY), times)
    return result


def _nearest_days(keys: np.ndarray, target: int) -> np.ndarray:
    """Positions among the sorted `keys` of the members for one valid time."""
    if not keys.size or target == np.iinfo(np.int64).min:
        return np.empty(0, np.intp)
    first, last = ((int(key) - target) // (DAY_KEY * _YEAR_DAYS) for key in keys[[0, -1]])
    years = np.array([year for year in range(first, last + 2) if year], np.int64)
    offsets = np.array(sorted(range(-_MOST_DAYS_APART, _MOST_DAYS_APART + 1), key=abs))
    candidates = target + DAY_KEY * (offsets[:, None] + _YEAR_DAYS * years).ravel()
    positions = np.searchsorted(keys, candidates).clip(max=keys.size - 1)
    return np.sort(positions[keys[positions] == candidates][:_MOST_MEMBERS])
