"""Init, lead and valid times: which coordinate holds each, and their dates on any calendar."""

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
from fastuq._labels.frame import Frame, Labelled, broadcast
from fastuq._labels.roles import (
    LOOSE_START_NAMES,
    LOOSE_TIME_NAMES,
    VALID_TIME_NAMES,
    role,
    with_role,
)
from fastuq._labels.units import (
    DAY,
    LONGEST_SECONDS,
    calendar_name,
    months_in,
    seconds_in,
    symbol,
    units_of,
)
from fastuq._labels.wording import assume_advice

MONTH_KEY = 31 * 86400 * 10**6
"""How far apart `date_keys` puts the starts of successive months."""
DAY_KEY, YEAR_DAYS = MONTH_KEY // 31, 12 * 31
"""The same for successive days, and the days that it gives a year."""
_ONE_SECOND = np.timedelta64(1, "s")
_IN_HOURS = re.compile(r".*(hour|hr)s?", re.IGNORECASE)
_MISSING = np.iinfo(np.int64).min

_SINCE = re.compile(r" (?:since |(?:after|from|ref) (?=\d+-))", re.IGNORECASE)
_YEAR_LAST = re.compile(r"\s*\d\d?[-/.]\d\d?[-/.]\d{4}\b")
_ABSOLUTE = "day as %Y%m%d"
_PLAIN_EPOCH = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.0+)?)?)?Z?")
OTHER_ZONE = re.compile(r"(?!GMT$|UT$)[A-Z]{1,3}T|ME[S]?Z|(UTC|GMT) ?[-+].*|(?i:local.*)")
"""Names of time zones other than UTC. Most are ambiguous, so none is read."""
_SHORT_ZONE = re.compile(r"(:\d\d?(?:\.\d*)?) +([-+]?)(\d\d?)(?::?(\d\d))?$")
_NUMPY_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_NAT = np.iinfo(np.int64).min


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


def encodes_dates(coord: xr.Variable) -> bool:
    """Whether a coordinate holds numbers that `decode_dates` turns into dates."""
    units = str(coord.attrs.get("units", "")).strip()
    return coord.dtype.kind in "fiu" and bool(_SINCE.search(units) or units.startswith(_ABSOLUTE))


def decode_dates(coord: xr.Variable) -> Array:
    """The dates of a coordinate, in its shape: datetime64[ns] if they fit, else cftime's.

    NaN, and the integer in which xarray stores NaT, become NaT (among cftime dates, NaN).
    Raises ValueError or OverflowError if the units, the calendar or the numbers make no dates.
    """
    numbers, units = coord.values, str(coord.attrs["units"]).strip()
    known = np.isfinite(numbers) & (numbers != _NAT)
    if not known.any():
        return np.full(numbers.shape, "NaT", "M8[ns]")
    if units.startswith(_ABSOLUTE):
        dates = _absolute(numbers[known])
    else:
        dates = _relative(numbers[known], units, calendar_name(coord.attrs.get("calendar")))
    result = np.full(numbers.shape, "NaT" if dates.dtype.kind == "M" else np.nan, dates.dtype)
    result[known] = dates
    return result


def whole_seconds(seconds: Array) -> Array:
    """Round off the noise of fractions such as 1/24 day, which would defeat matching by label."""
    rounded = np.round(seconds)
    return np.where(np.abs(seconds - rounded) < 1e-3, rounded, seconds)


def check_zone(units: str) -> None:
    """Raise a ValueError if units of time end in the name of a zone other than UTC."""
    rest, _, zone = units.strip().rpartition(" ")
    if _SINCE.search(rest) and OTHER_ZONE.fullmatch(zone):
        offset = "+01:00" if ":" in rest else "00:00 +01:00"
        raise ValueError(
            f"the times in {units!r} name a zone, and such names are ambiguous; give its offset "
            f"from UTC instead, as with {assume_advice({'time.units': f'{rest} {offset}'})}"
        )


def _relative(numbers: Array, units: str, calendar: str) -> Array:
    check_zone(units)
    # ARM writes a zone as "0:00" or "-6:00", which xarray and cftime misread.
    units = _SHORT_ZONE.sub(lambda z: f"{z[1]} {z[2] or '+'}{z[3]:0>2}:{z[4] or '00'}", units)
    unit, epoch = _SINCE.split(units, maxsplit=1)
    if _YEAR_LAST.match(epoch):
        raise ValueError(
            f"the date in {units!r} may begin with its day or its month; put the year first, as "
            f"with {assume_advice({'time.units': f'{unit} since YYYY-MM-DD'})}"
        )
    if months := months_in(unit):
        if float(np.abs(numbers).max()) * months > 1e7:
            raise OverflowError("the months lead beyond the range of dates")
        origin = _by_xarray(np.zeros(1), f"days since {epoch}", calendar)
        return add_fractional_months(origin, numbers.astype(np.float64) * months)
    if (size := seconds_in(unit)) is None:
        raise ValueError(f"{unit!r} is no unit of time")
    if size < 1:  # Counts of nanoseconds do not fit a float.
        return _by_xarray(numbers, f"{unit} since {epoch}", calendar)
    seconds = whole_seconds(numbers.astype(np.float64) * size)
    # xarray takes a millisecond for each coordinate, which adds up over thousands of files.
    if calendar in _NUMPY_CALENDARS and _PLAIN_EPOCH.fullmatch(epoch) and epoch >= "1600":
        since_1970 = seconds + pd.Timestamp(epoch).timestamp()
        if ((np.abs(since_1970) < LONGEST_SECONDS) & (seconds % 1 == 0)).all():
            return since_1970.astype(np.int64).astype("M8[s]").astype("M8[ns]")
    return _by_xarray(seconds, f"seconds since {epoch}", calendar)


def _by_xarray(numbers: Array, units: str, calendar: str) -> Array:
    encoded = xr.Variable("case", numbers, {"units": units, "calendar": calendar})
    try:
        return xr.coders.CFDatetimeCoder(use_cftime=False).decode(encoded).values
    except (ValueError, OverflowError):
        dates = xr.coders.CFDatetimeCoder(use_cftime=True).decode(encoded).values
    # An epoch in the year 1 is beyond NumPy, though the dates themselves may not be.
    if calendar in _NUMPY_CALENDARS and dates.min().year >= 1678 and dates.max().year < 2262:
        return np.array([date.isoformat() for date in dates], "M8[ns]")
    return dates


def _absolute(numbers: Array) -> Array:
    """CDO's absolute axis, where 20240131.5 is noon on 31 January 2024."""
    days, fraction = np.divmod(numbers.astype(np.float64), 1)
    if ((days < 1678_0000) | (days >= 2262_0000)).any():
        raise OverflowError("the years must lie between 1678 and 2261")
    midnights = pd.to_datetime(days.astype(int).astype(str), format="%Y%m%d").to_numpy("M8[ns]")
    return add_seconds(midnights, np.round(fraction * DAY))


def month_start(dates: Array) -> Array:
    """Midnight on the first of each date's month."""
    if dates.dtype.kind == "M":
        return np.asarray(dates.astype("M8[M]").astype(dates.dtype))
    first = {"day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
    return np.asarray(np.frompyfunc(lambda date: date.replace(**first), 1, 1)(dates))


def add_seconds(dates: Array, seconds: Array) -> Array:
    """Dates some seconds later, on any calendar."""
    steps = np.round(seconds * 1e6).astype("m8[us]")
    return np.asarray(dates + (steps if dates.dtype.kind == "M" else steps.astype(object)))


def seconds_later(dates: xr.Variable, seconds: xr.Variable) -> xr.Variable:
    """`add_seconds` on the dimensions of both."""
    dates, seconds = broadcast(dates, seconds)
    return xr.Variable(dates.dims, add_seconds(dates.values, seconds.values))


def add_months(dates: Array, months: Array, name: Hashable) -> Array:
    """Dates some calendar months later, for arrays of one shape. `name` is the lead's."""
    if getattr(dates.flat[0], "calendar", None) == "360_day":
        return add_seconds(dates, months.astype(np.float64) * 30 * DAY)
    if (months != np.round(months)).any():
        raise ValueError(
            f"the lead {name!r} holds fractions of a month, which have no fixed length on this "
            "calendar; add a valid_time coordinate"
        )
    if dates.dtype.kind == "M":
        first = dates.astype("M8[M]")
        later = first + months.astype(np.int64).astype("m8[M]")
        last_day = (later + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
        if (later.astype(dates.dtype).astype("M8[M]") != later)[~np.isnat(later)].any():
            raise OverflowError(f"{name!r} holds months that lead beyond the range of dates")
        day = dates.astype("M8[D]")
        return np.asarray(np.minimum(later + (day - first), last_day) + (dates - day))
    return np.asarray(np.frompyfunc(_months_later, 2, 1)(dates, months))


def add_fractional_months(dates: Array, months: Array) -> Array:
    """Dates some calendar months later. A fraction is that share of the month that follows."""
    dates, months = np.broadcast_arrays(dates, months)
    whole, fraction = np.divmod(months.ravel().astype(np.float64), 1)
    if not whole.size:
        return dates
    first, second = (add_months(dates.ravel(), whole + extra, "time") for extra in (0, 1))
    lengths = (second - first).astype("m8[s]").astype(np.float64)
    return add_seconds(first, np.round(lengths * fraction)).reshape(dates.shape)


def _months_later(date: datetime.datetime, months: float) -> datetime.datetime:
    """For one of Python's dates, or of cftime's, which act alike."""
    year, month = divmod(date.year * 12 + date.month - 1 + int(months), 12)
    first = date.replace(year=year, month=month + 1, day=1)
    return first.replace(day=min(date.day, getattr(first, "daysinmonth", 28)))
