"""Start, lead and valid time, on NumPy's calendar and on cftime's."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.dates import add_months, add_seconds, decode_dates, encodes_dates, month_start
from fastuq._labels.frame import Frame, Labelled, broadcast
from fastuq._labels.roles import (
    LOOSE_START_NAMES,
    LOOSE_TIME_NAMES,
    VALID_TIME_NAMES,
    role,
    with_role,
)
from fastuq._labels.time_units import months_in, seconds_in
from fastuq._labels.units import symbol, units_of
from fastuq._labels.wording import assume_advice

MONTH_KEY = 31 * 86400 * 10**6
"""How far apart `date_keys` puts the starts of successive months."""
_ONE_SECOND = np.timedelta64(1, "s")
_IN_HOURS = re.compile(r".*(hour|hr)s?", re.IGNORECASE)
_MISSING = np.iinfo(np.int64).min


class TimeNames(NamedTuple):
    """The coordinates that hold each kind of time, or None."""

    valid: Hashable | None
    start: Hashable | None
    lead: Hashable | None


def time_names(data: Labelled, *, observed: bool = False) -> TimeNames:
    """Find the coordinates of the valid time, the init time (`start`) and the lead time.

    Their roles settle most cases. A plain `time` is the init time beside a named valid time, and
    the valid time beside a named init time. Alone with a lead time it is the init time, but for the
    cases of `_is_valid_time`. Failing any such name, a dimension of dates counts as a plain `time`.
    """
    frame = data if isinstance(data, Frame) else Frame.of(data)
    starts, leads, times = (with_role(frame, kind) for kind in ("start", "lead", "time"))
    if len(leads) > 1 and "time" in leads:  # Durations beside another lead are the starts.
        times.insert(0, leads.pop(leads.index("time")))
    notes = [name for name in times if _may_be_a_note(frame, name, LOOSE_TIME_NAMES)]
    times = [name for name in times if name not in notes] or [
        dim
        for dim in frame.sizes
        if dim in frame.coords and role(dim, frame.coords[dim]) is None
        if holds_dates(frame.coords[dim])
    ]
    times = times or ([] if starts and leads else notes)
    start, lead = next(iter(starts), None), next(iter(leads), None)
    if times and lead is not None and _may_be_a_note(frame, start, LOOSE_START_NAMES):
        # If neither moves with the lead, `time` is the start, and this tells when it was sent out.
        dated = {*frame.coords[times[0]].dims, *frame.coords[start].dims}
        starts, start = (starts, start) if dated >= set(frame.coords[lead].dims) else ([], None)
    named = (name for name in times if str(name).lower() in VALID_TIME_NAMES)
    valid = "valid_time" if "valid_time" in frame.coords else next(named, None)
    if valid is not None:
        others = [name for name in times if name != valid]
        return TimeNames(valid, next(iter(starts + others), None), lead)
    if times and start is not None:
        return TimeNames(times[0], start, lead)
    clock = times[0] if times else start if start == "time" else None
    if clock is None:
        return TimeNames(None, start, lead)
    if lead is None or _is_valid_time(frame, clock, lead, observed):
        return TimeNames(clock, None, lead)
    return TimeNames(None, clock, lead)


def _may_be_a_note(frame: Frame, name: Hashable, loose: tuple[str, ...]) -> bool:
    """Whether nothing but a `loose` name, such as `timestamp`, makes this the values' time."""
    if str(name).lower() not in loose or name in frame.sizes:
        return False
    return "standard_name" not in frame.coords[name].attrs


def _is_valid_time(frame: Frame, name: Hashable, lead_name: Hashable, observed: bool) -> bool:
    """Whether a lone time is the valid time although it has a lead beside it.

    It is if the lead lies along it and its standard name says so, or if it lies along a lead that
    is called `time`. That of observations also is if the lead is a scalar, or if
    `.sel(time=start + lead)` has left a table.
    """
    time, lead = frame.coords[name], frame.coords[lead_name]
    if time.attrs.get("standard_name") == "time" and set(time.dims) & set(lead.dims):
        return True
    if role(lead_name) == "time" and set(lead.dims) <= set(time.dims):
        return True
    return observed and (lead.ndim == 0 or set(lead.dims) < set(time.dims))


def valid_time(data: Labelled, *, observed: bool = False) -> xr.Variable | None:
    """The time that each value is for, or None if the coordinates do not tell.

    That is `valid_time`; else `time`, beside a separate reference time or with no lead; else start
    plus lead. Raises ValueError if the lead cannot be added, as when it has no units.
    """
    frame = data if isinstance(data, Frame) else Frame.of(data)
    names = time_names(frame, observed=observed)
    if names.valid is not None:
        return in_utc(frame.coords[names.valid])
    if names.start is None or names.lead is None:
        return None
    start, lead = frame.coords[names.start], lead_of(frame)
    if str(names.lead).lower() == "forecastmonth" and holds_dates(start := decoded(start)):
        # GRIB counts from 1 for the first whole month.
        first = month_start(start.values)
        begun = xr.Variable(start.dims, (start.values != first).astype(int))
        months = lead.to_base_variable() - 1 + begun
        start, lead = (
            xr.Variable(start.dims, first),
            xr.Variable(months.dims, months.values, {"units": "months"}),
        )
    return _add_lead(start, lead, names.lead)


def valid_dates(frame: Frame, *, observed: bool = False) -> xr.Variable | None:
    """The valid time, decoded, if the coordinates give it as dates."""
    try:
        valid = valid_time(frame, observed=observed)
    except ValueError:
        return None
    return valid if valid is not None and holds_dates(valid := decoded(valid)) else None


def lead_of(frame: Frame) -> xr.Variable:
    """The lead of a frame that has one. Beside a stated start, `fhr` and its like are in hours.

    `lead_day` gets no unit in this way, since day 1 may as well be the day of the start.
    """
    names = time_names(frame)
    lead = frame.coords[names.lead]
    bare = lead.dtype.kind in "iuf" and not units_of(lead)
    if bare and _IN_HOURS.fullmatch(str(names.lead)) and with_role(frame, "start"):
        return xr.Variable(lead.dims, lead.values, {"units": "hours"})
    return lead


def leads_in_seconds(frame: Frame) -> xr.Variable | None:
    """The frame's lead times, or None if it has none, or their unit is unstated or not fixed."""
    lead = None if time_names(frame).lead is None else lead_of(frame)
    if lead is None or (seconds := lead_seconds(lead)) is None:
        return None
    return xr.Variable(lead.dims, seconds)


def time_step(frame: Frame) -> float | None:
    """The least seconds between successive leads, or else valid times. None for a single one."""
    names = time_names(frame)
    if names.lead is not None and np.unique(frame.coords[names.lead].values).size > 1:
        seconds = lead_seconds(lead_of(frame))
    elif (valid := valid_dates(frame)) is not None:
        seconds = seconds_since_first(valid)
    else:
        seconds = None
    steps = np.diff(np.unique(seconds[np.isfinite(seconds)])) if seconds is not None else ()
    return float(np.min(steps)) if len(steps) else None


def holds_dates(coord: xr.Variable) -> bool:
    """Whether the values are NumPy, Python or cftime dates."""
    if coord.dtype.kind != "O":
        return coord.dtype.kind == "M"
    return hasattr(
        next((label for label in coord.values.flat if label == label), None), "timetuple"
    )


def in_utc(coord: xr.Variable) -> xr.Variable:
    """NumPy's dates for a pandas index with a time zone. Anything else is returned as is."""
    if not isinstance(coord.dtype, pd.DatetimeTZDtype) or coord.ndim != 1:
        return coord
    return xr.Variable(coord.dims, coord.to_index().tz_convert(None).to_numpy(), coord.attrs)


def decoded(coord: xr.Variable) -> xr.Variable:
    """Plain dates for a coordinate in "hours since ..." form or in a time zone. Else the same."""
    return xr.Variable(coord.dims, decode_dates(coord)) if encodes_dates(coord) else in_utc(coord)


def date_keys(coord: xr.Variable) -> Array:
    """Integers that order dates, equal where the date and time of day are, on any calendar."""
    values = in_utc(coord).values
    if values.dtype.kind == "M":
        months = values.astype("M8[M]")
        within = (values - months).astype("m8[us]").astype(np.int64)
        known = ~np.isnat(values)
        count = np.where(known, months.astype(np.int64), 0) + 1970 * 12
        return np.where(known, count * MONTH_KEY + within, _MISSING)
    return np.array([_date_key(date) for date in values.flat], np.int64).reshape(values.shape)


def _date_key(date: datetime.datetime) -> int:
    if not hasattr(date, "timetuple") or date != date:
        return _MISSING
    if getattr(date, "tzinfo", None) is not None:
        date = date.astimezone(datetime.UTC)
    return date_key(*date.timetuple()[:6]) + getattr(date, "microsecond", 0)


def date_key(year: int, month: int, day: int, hour: int, minute: int, second: int) -> int:
    """What `date_keys` gives for one date."""
    seconds = (((day - 1) * 24 + hour) * 60 + minute) * 60 + second
    return int((year * 12 + month - 1) * MONTH_KEY + seconds * 10**6)


def lead_seconds(lead: xr.Variable) -> Array | None:
    """A lead in seconds, or None if its unit is unstated or has no fixed length."""
    values = lead.values
    if values.dtype.kind == "O" and all(isinstance(v, datetime.timedelta) for v in values.flat):
        values = values.astype("m8[us]")
    if values.dtype.kind == "m":
        return np.asarray(values / _ONE_SECOND)
    scale = seconds_in(units_of(lead))
    if scale is None or values.dtype.kind not in "iuf":
        return None
    return np.asarray(values.astype(np.float64) * scale)


def _add_lead(start: xr.Variable, lead: xr.Variable, name: Hashable) -> xr.Variable:
    start = decoded(start)

    def added(add: Callable[[Array, Array], Array], steps: Array) -> xr.Variable:
        dates, later = broadcast(start, xr.Variable(lead.dims, steps))
        return xr.Variable(dates.dims, add(dates.values, later.values))

    if start.dtype.kind in "iuf" and lead.dtype.kind in "iuf":
        if symbol(units_of(start) or "") == symbol(units_of(lead) or ""):
            return added(np.add, lead.values)
    elif holds_dates(start):
        if (seconds := lead_seconds(lead)) is not None:
            return added(add_seconds, seconds)
        if (months := months_in(units_of(lead))) is not None:
            return added(partial(add_months, name=name), lead.values * months)
    raise ValueError(
        f"cannot add the lead {name!r} ({lead.dtype}, units {units_of(lead)!r}) to the start "
        f"({start.dtype}); the start has to be dates, and the lead needs 'units', as with "
        + assume_advice({f"{name}.units": "hours"})
    )


def seconds_between(first: xr.Variable, second: xr.Variable) -> Array:
    """Seconds from `first` to `second`: dates on one calendar, or leads, of one shape."""
    if holds_dates(first):
        return np.asarray(np.asarray(second.values - first.values, "m8[us]") / _ONE_SECOND)
    one, other = lead_seconds(first), lead_seconds(second)
    assert one is not None and other is not None
    return np.asarray(other - one)


def seconds_since_first(dates: xr.Variable) -> Array:
    """Seconds from the first date that is not missing to each, in their shape. NaN if missing."""
    known = dates.notnull().values
    values, seconds = dates.values[known], np.full(dates.shape, np.nan)
    seconds[known] = np.asarray(values - values[:1], "m8[us]") / _ONE_SECOND
    return seconds
