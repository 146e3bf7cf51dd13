"""The observations of other times, on the points of a forecast: climatology and persistence."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.frame import Frame, broadcast, is_window
from fastuq._labels.matcher import OBSERVED, Matcher, added_error
from fastuq._labels.roles import TIME_ROLES, is_station_dim, role
from fastuq._labels.times import (
    DAY_KEY,
    YEAR_DAYS,
    date_keys,
    decoded,
    lead_of,
    lead_seconds,
    seconds_later,
    time_names,
    time_step,
    valid_dates,
)
from fastuq._labels.units import DAY
from fastuq._labels.windows import (
    Window,
    extents,
    stated_windows,
    time_method,
    window_advice,
    window_ends,
    window_of,
    window_of_month,
)
from fastuq._run.job import Input

if TYPE_CHECKING:
    from fastuq._run.bind import Bound

PAST_DAY = "(past day)"
"""The dimension of climatology's members."""

_MOST_DAYS_APART = 15
_MOST_MEMBERS = 60
_TIMES_AT_ONCE = 256


def past_observations(
    bound: Bound, obs: xr.DataArray, years: slice = slice(None)
) -> tuple[Input, int]:
    """Climatology as an ensemble, with its members on a last axis, and how many each year has.

    The members of a valid time are the observations on the nearest days of other `years`, at the
    same time of day. They lie year after year, and NaN pads each year to the same length.
    """
    observed = Frame.of(obs)
    wanted, offered = valid_dates(bound.frame), valid_dates(observed, observed=True)
    if wanted is None or offered is None:
        raise ValueError("climatology needs dates on both the forecast and the observations")
    ours, theirs = window_of(observed), window_of(bound.frame)
    if ours is None or theirs is None:
        keys, dates = _in_order(offered, None)
    else:  # Each side may stamp its windows elsewhere, so they go by their ends.
        (keys, dates), wanted = _in_order(offered, ours), window_ends(wanted, theirs)
    year, (earliest, latest) = xr.DataArray(dates).dt.year.values, _year_range(years)
    in_years = (earliest <= year) & (year <= latest)
    keys, usable = keys[in_years], dates[in_years]
    targets, target_of = np.unique(date_keys(wanted), return_inverse=True)
    firsts = range(0, targets.size if keys.size else 0, _TIMES_AT_ONCE)
    parts = [_nearest_days(keys, targets[at : at + _TIMES_AT_ONCE], at) for at in firsts]
    if not any(part.size for part in parts):
        among = "" if years == slice(None) else f" among {years.start or ''}:{years.stop or ''}"
        raise ValueError(
            f"climatology needs observations from other years{among}, within {_MOST_DAYS_APART} "
            f"days of the same date, but they run from {str(dates[0])[:10]} to "
            f"{str(dates[-1])[:10]} only; give more years, or a stored climatology with "
            + advice("climatology=", "--climatology FILE")
        )
    target, group, slot, position = np.concatenate(parts, axis=1)
    days_a_year = int(slot.max()) + 1
    shape = (targets.size, int(group.max()) + 1, days_a_year)
    table = np.full(shape, _no_date(dates))
    table[target, group, slot] = usable[position]
    times = table.reshape(targets.size, -1)[target_of.reshape(wanted.shape)]
    members = xr.Variable((*wanted.dims, PAST_DAY), times)
    return _observed_at(members, bound, obs, "climatology", PAST_DAY), days_a_year


def observed_at_init(bound: Bound, obs: xr.DataArray) -> Input:
    """Persistence: the observation at each forecast's init time, with a last axis of length 1.

    A total or a mean is the one whose window ends then, wherever it is stamped.
    """
    frame = bound.frame
    names, valid = time_names(frame), valid_dates(frame)
    lead = None if names.lead is None else lead_of(frame)
    if names.start is not None:
        init = frame.coords[names.start].to_base_variable()
    elif valid is not None and lead is not None and (seconds := lead_seconds(lead)) is not None:
        init = seconds_later(valid, xr.Variable(lead.dims, -seconds))
    else:
        raise ValueError(
            "persistence is the observation at the init time, but the forecast states none; "
            + advice(
                "give it the coordinates init_time and lead_time",
                "state its lead time, as with --assume step=24h or, for a table, --table lead=24h",
            )
        )
    offered = valid_dates(Frame.of(obs), observed=True)
    if offered is not None and (window := _observed_window(obs, offered, frame)) is not None:
        keys, stamps = _in_order(offered, window)
        at = pd.Index(keys).get_indexer(date_keys(decoded(init)).ravel()).reshape(init.shape)
        init = xr.Variable(init.dims, np.where(at < 0, _no_date(stamps), stamps[at]))
    return _observed_at(init, bound, obs, "persistence")


def _observed_window(obs: xr.DataArray, dates: xr.Variable, forecast: Frame) -> xr.Variable | None:
    """Observations that state no window are paired by their dates, and so have the forecast's."""
    if stated_windows(obs):
        return window_of(obs)
    if (first := next(iter(stated_windows(forecast)), None)) is None:
        _refuse_months_without_window(obs)
        return None
    is_month = first.months == 1 and first.end > 0
    return window_of_month(first.method, dates) if is_month else xr.Variable((), str(first))


def _refuse_months_without_window(obs: xr.DataArray) -> None:
    """Months are mostly dated by their first day, which would make the future the persistence."""
    frame = Frame.of(obs)
    if (time_step(frame) or 0) >= 28 * DAY and time_method(obs.attrs, frame) != "point":
        raise ValueError(
            "the observations lie a month or more apart and state no window, so persistence cannot "
            f"tell which had ended at the init time; give {window_advice(Window('mean', 0, 1))}, "
            "or cell_methods='time: point' for values at an instant"
        )


def _in_order(dates: xr.Variable, window: xr.Variable | None) -> tuple[Array, Array]:
    """The distinct `date_keys` of the windows' ends, or else of the dates, and the date of each."""
    stamps, ends = broadcast(dates, dates if window is None else window_ends(dates, window))
    known = stamps.notnull().values
    keys, first = np.unique(date_keys(ends)[known], return_index=True)
    return keys, stamps.values[known][first]


def _no_date(dates: Array) -> Array:
    return np.array("NaT" if dates.dtype.kind == "M" else None, dates.dtype)


def _observed_at(
    times: xr.Variable, bound: Bound, obs: xr.DataArray, title: str, own: str = "(alone)"
) -> Input:
    """The observations as if `times` were the points' valid times, with NaN where they lack one."""
    frame = Frame.of(bound.frame)
    for name, coord in bound.frame.coords.items():
        if role(name, coord) in TIME_ROLES:
            frame.discard(name)
    frame.sizes.update(times.sizes)
    frame.coords["valid_time"] = times
    source = _each_time_once(obs)
    for each in (source, frame):  # `times` are the observations' stamps, so only lengths compare.
        each.coords |= {name: extents(c) for name, c in each.coords.items() if is_window(c)}
    matcher = Matcher(source, frame, OBSERVED, (title, bound.title))
    matcher.run()  # Its notes would tell of the padding.
    if matcher.added:
        raise added_error(matcher, bound.sizes)
    return Input(matcher.apply(obs.variable), (*bound.dims, own), obs)


def _each_time_once(obs: xr.DataArray) -> Frame:
    """Observations by init and lead time hold a valid time repeatedly. Only its first is kept."""
    frame = Frame.of(obs)
    valid = valid_dates(frame, observed=True)
    if valid is None or valid.ndim < 2 or any(is_station_dim(frame, dim) for dim in valid.dims):
        return frame
    is_repeat = pd.Index(date_keys(valid).ravel()).duplicated().reshape(valid.shape)
    frame.coords["valid_time"] = valid.to_base_variable().where(~is_repeat)
    return frame


def _year_range(years: slice) -> tuple[float, float]:
    """Both ends count."""
    ends = years.start, years.stop
    if years.step is not None or not all(end is None or str(end).isdecimal() for end in ends):
        raise ValueError(f"climatology takes whole years, as slice(1991, 2020), not {years}")
    return float(years.start or -np.inf), float(years.stop or np.inf)


def _nearest_days(keys: Array, targets: Array, first: int) -> Array:
    """The members of the valid times `targets`, which are numbered from `first`. Each is a column:
    the number of its valid time, of its year and of its day, and its position among the `keys`.

    Only the differences between years show how uncertain a climatology is. Where there is a single
    year, its earlier and its later days stand for two.
    """
    year_key, is_dated = DAY_KEY * YEAR_DAYS, targets != np.iinfo(np.int64).min
    targets = np.where(is_dated, targets, keys[0])[:, None, None]
    years = (keys[0] - targets) // year_key + np.arange((keys[-1] - keys[0]) // year_key + 3)
    offsets = np.array(sorted(range(-_MOST_DAYS_APART, _MOST_DAYS_APART + 1), key=abs))
    candidates = targets + DAY_KEY * offsets[:, None] + year_key * years
    positions = np.searchsorted(keys, candidates).clip(max=keys.size - 1)
    chosen = (keys[positions] == candidates) & (years != 0) & is_dated[:, None, None]
    rank = chosen.reshape(targets.size, -1).cumsum(axis=1).reshape(chosen.shape)
    chosen &= (rank <= _MOST_MEMBERS) & (rank[:, -1:, -1:] > 1)
    # From here on the axes are (valid time, year, day), with the days in their order.
    chosen, positions = (
        each[:, np.argsort(offsets)].swapaxes(1, 2) for each in (chosen, positions)
    )
    target, year, _ = np.nonzero(chosen)
    groups, slot = chosen.any(axis=2).cumsum(axis=1), chosen.cumsum(axis=2)[chosen] - 1
    half = np.where(groups[:, -1] == 1, chosen.sum(axis=(1, 2)) // 2, _MOST_MEMBERS)[target]
    group = groups[target, year] - 1 + (slot >= half)
    return np.stack([first + target, group, slot - half * (slot >= half), positions[chosen]])
