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


def climatology_frame(frame: Frame, obs: xr.DataArray) -> tuple[Frame, int]:
    """`frame` with a dimension of members, whose valid times are those of their observations.

    The members of a valid time are the nearest days of other years, at the same time of day.
    Matching the observations to this frame thus gives the ensemble. The members lie year after
    year, and NaT pads each year to the number of days that is returned too.
    """
    wanted, offered = valid_time(frame), valid_time(obs, observed=True)
    if wanted is None or offered is None or not (holds_dates(wanted) and holds_dates(offered)):
        raise ValueError("climatology needs dates on both the forecast and the observations")
    keys, first = np.unique(date_keys(offered), return_index=True)
    dates = offered.values.ravel()[first]
    keys, dates = keys[dates == dates], dates[dates == dates]
    targets, target_of = np.unique(date_keys(wanted), return_inverse=True)
    chosen = [_nearest_days(keys, target) for target in targets.tolist()]
    most_years = max(map(len, chosen))
    if not most_years:
        raise ValueError(
            f"climatology needs observations from other years, within {_MOST_DAYS_APART} days of "
            f"the same date, but they run from {dates[0]} to {dates[-1]} only"
        )
    days_a_year = max(days.size for years in chosen for days in years)
    shape = (targets.size, most_years, days_a_year)
    table = np.full(shape, "NaT" if dates.dtype.kind == "M" else None, dates.dtype)
    for row, years in zip(table, chosen, strict=True):
        for year, days in zip(row, years, strict=False):
            year[: days.size] = dates[days]
    table = table.reshape(targets.size, -1)
    result = Frame.of(frame)
    for name, coord in frame.coords.items():
        if role(name, coord) in TIME_ROLES:
            result.discard(name)
    result.sizes[PAST_DAY] = table.shape[1]
    times = table[target_of.reshape(wanted.shape)]
    result.coords["valid_time"] = xr.Variable((*wanted.dims, PAST_DAY), times)
    return result, days_a_year


def _nearest_days(keys: np.ndarray, target: int) -> list[np.ndarray]:
    """For one valid time, the positions of each year's members among the sorted `keys`.

    Only the differences between years show how uncertain a climatology is. Where there is a single
    year, its earlier and its later days stand for two.
    """
    if not keys.size or target == np.iinfo(np.int64).min:
        return []
    first, last = ((int(key) - target) // (DAY_KEY * _YEAR_DAYS) for key in keys[[0, -1]])
    years = np.array([year for year in range(first, last + 2) if year], np.int64)
    offsets = np.array(sorted(range(-_MOST_DAYS_APART, _MOST_DAYS_APART + 1), key=abs))
    candidates = target + DAY_KEY * (offsets[:, None] + _YEAR_DAYS * years).ravel()
    positions = np.searchsorted(keys, candidates).clip(max=keys.size - 1)
    chosen = np.sort(positions[keys[positions] == candidates][:_MOST_MEMBERS])
    if chosen.size < 2:
        return []
    new_years = np.flatnonzero(np.diff(keys[chosen]) > 2 * _MOST_DAYS_APART * DAY_KEY) + 1
    return np.split(chosen, new_years if new_years.size else [chosen.size // 2])
