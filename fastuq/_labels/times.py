"""Start, lead and valid time, on NumPy's calendar and on cftime's."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._labels.frame import Frame, Labelled
from fastuq._labels.roles import role, with_role
from fastuq._labels.time_units import calendar_name, months_in, seconds_in
from fastuq._labels.units import symbol, units_of

MONTH_KEY = 31 * 86400 * 10**6
"""How far apart `date_keys` puts the starts of successive months."""
_ONE_SECOND = np.timedelta64(1, "s")
_MISSING = np.iinfo(np.int64).min


class TimeNames(NamedTuple):
    """The coordinates that hold each kind of time, or None."""

    valid: Hashable | None
    start: Hashable | None
    lead: Hashable | None


def time_names(data: Labelled, *, observed: bool = False) -> TimeNames:
    """Find the time coordinates.

    A lone `time` beside a lead is the start. If `observed`, it may be the valid time even so.
    """
    frame = data if isinstance(data, Frame) else Frame.of(data)
    starts, leads, times = (with_role(frame, kind) for kind in ("start", "lead", "time"))
    times = times or [
        dim
        for dim in frame.sizes
        if dim in frame.coords and role(dim, frame.coords[dim]) is None
        if holds_dates(frame.coords[dim])
    ]
    start, lead = next(iter(starts), None), next(iter(leads), None)
    if "valid_time" in frame.coords:
        others = [name for name in times if name != "valid_time"]
        return TimeNames("valid_time", next(iter(starts + others), None), lead)
    if times and start is not None:
        return TimeNames(times[0], start, lead)
    clock = times[0] if times else start if start == "time" else None
    if clock is None:
        return TimeNames(None, start, lead)
    if lead is None or (observed and _is_valid_time(frame.coords[clock], frame.coords[lead])):
        return TimeNames(clock, None, lead)
    return TimeNames(None, clock, lead)


def _is_valid_time(time: xr.Variable, lead: xr.Variable) -> bool:
    """For observations: the lead is a scalar, or `.sel(time=start + lead)` has left a table."""
    return lead.ndim == 0 or set(lead.dims) < set(time.dims)


def valid_time(data: Labelled, *, observed: bool = False) -> xr.Variable | None:
    """The time that each value is for, or None if the coordinates do not tell.

    That is `valid_time`; else `time`, beside a separate reference time or with no lead; else start
    plus lead. Raises ValueError if the lead cannot be added, as when it has no units.
    """
    frame = data if isinstance(data, Frame) else Frame.of(data)
    names = time_names(frame, observed=observed)
    if names.valid is not None:
        return frame.coords[names.valid]
    if names.start is None or names.lead is None:
        return None
    return _add_lead(frame.coords[names.start], frame.coords[names.lead], names.lead)


def without_members(data: Labelled, dims: Collection[Hashable]) -> Frame:
    """The frame less `dims`. It keeps its valid time where only the start lay along them."""
    whole = data if isinstance(data, Frame) else Frame.of(data)
    frame = Frame.of(whole, dims)
    if whole.coords.keys() - frame.coords.keys() - set(dims):
        valid = time_names(whole).valid
        if valid in frame.coords and time_names(frame).valid != valid:
            frame.coords["valid_time"] = frame.coords[valid].to_base_variable()
    return frame


def unread_lead(frame: Frame) -> Hashable | None:
    """What looks like a lead but cannot serve as one, where the valid time depends on it."""
    names = time_names(frame)
    if names.valid in (None, "valid_time") or (names.start, names.lead) != (None, None):
        return None
    unlabelled = [d for d in frame.sizes if d not in frame.coords and role(d) == "lead"]
    durations = [
        name
        for name, coord in frame.coords.items()
        if role(name, coord) is None
        if coord.dtype.kind == "m" or (name in frame.sizes and lead_seconds(coord) is not None)
    ]
    along = set(frame.coords[names.valid].dims)
    return next((name for name in unlabelled + durations if name not in along), None)


def valid_time_varies(data: Labelled, dim: Hashable) -> bool:
    """Whether valid time changes along `dim`. With no start, a change of lead counts."""
    frame = Frame.of(data)
    names = time_names(frame)
    if not any(dim in frame.coords[name].dims for name in names if name is not None):
        return False
    times = valid_time(frame)
    if times is None and names.lead is not None:
        times = frame.coords[names.lead]
    if times is None or dim not in times.dims:
        return False
    values = np.moveaxis(times.values, times.get_axis_num(dim), 0)
    known = values == values
    first = np.take_along_axis(values, known.argmax(axis=0)[None], axis=0)
    return bool((known & (values != first)).any())


def holds_dates(coord: xr.Variable) -> bool:
    """Whether the values are NumPy, Python or cftime dates."""
    if coord.dtype.kind != "O":
        return coord.dtype.kind == "M"
    return coord.size > 0 and hasattr(coord.values.flat[0], "timetuple")


def decoded(coord: xr.Variable) -> xr.Variable:
    """Dates for a coordinate still in "hours since ..." form. Anything else is returned as is."""
    units = units_of(coord) or ""
    if coord.dtype.kind not in "iuf" or " since " not in units:
        return coord
    import cftime

    unit, epoch = units.split(" since ", 1)
    calendar = calendar_name(coord.attrs.get("calendar"))
    numbers = coord.values.astype(np.float64)
    if months := months_in(unit):
        origin = np.full(coord.shape, cftime.num2date(0, f"days since {epoch}", calendar))
        return xr.Variable(coord.dims, add_fractional_months(origin, numbers * months))
    if (seconds := seconds_in(unit)) is None:
        raise ValueError(f"cannot decode times in {units!r}: {unit!r} is no unit of time")
    dates = cftime.num2date(numbers * seconds, f"seconds since {epoch}", calendar)
    return xr.Variable(coord.dims, np.asarray(dates, dtype=object))


def date_keys(coord: xr.Variable) -> Array:
    """Integers that order dates, equal where the date and time of day are, on any calendar."""
    values = coord.values
    if values.dtype.kind == "M":
        months = values.astype("M8[M]")
        within = (values - months).astype("m8[us]").astype(np.int64)
        known = ~np.isnat(values)
        count = np.where(known, months.astype(np.int64), 0) + 1970 * 12
        return np.where(known, count * MONTH_KEY + within, _MISSING)
    return np.array([_date_key(date) for date in values.flat], np.int64).reshape(values.shape)


def _date_key(date: Any) -> int:
    if not hasattr(date, "timetuple") or date != date:
        return _MISSING
    if getattr(date, "tzinfo", None) is not None:
        date = date.astimezone(datetime.UTC)
    year, month, day, hour, minute, second = date.timetuple()[:6]
    days = (year * 12 + month - 1) * 31 + day - 1
    seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
    return int(seconds * 10**6 + getattr(date, "microsecond", 0))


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
    sizes = {**start.sizes, **lead.sizes}
    dates = start.to_base_variable().set_dims(sizes).values

    def spread(values: Array) -> Array:
        return xr.Variable(lead.dims, values).set_dims(sizes).values

    if dates.dtype.kind in "iuf" and lead.dtype.kind in "iuf":
        if symbol(units_of(start) or "") == symbol(units_of(lead) or ""):
            return xr.Variable(tuple(sizes), dates + spread(lead.values))
    elif holds_dates(start):
        if (seconds := lead_seconds(lead)) is not None:
            return xr.Variable(tuple(sizes), add_seconds(dates, spread(seconds)))
        if (months := months_in(units_of(lead))) is not None:
            return xr.Variable(tuple(sizes), add_months(dates, spread(lead.values * months), name))
    raise ValueError(
        f"cannot add the lead {name!r} ({lead.dtype}, units {units_of(lead)!r}) to the start "
        f"({start.dtype}); make the start dates and give the lead a 'units' attribute such as "
        "'hours', or add a valid_time coordinate"
    )


def seconds_between(first: xr.Variable, second: xr.Variable) -> Array:
    """Seconds from `first` to `second`: dates on one calendar, or leads, of one shape."""
    if holds_dates(first):
        return np.asarray(np.asarray(second.values - first.values, "m8[us]") / _ONE_SECOND)
    one, other = lead_seconds(first), lead_seconds(second)
    assert one is not None and other is not None
    return np.asarray(other - one)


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


def add_months(dates: Array, months: Array, name: Hashable) -> Array:
    """Dates some calendar months later, for arrays of one shape. `name` is the lead's."""
    if getattr(dates.flat[0], "calendar", None) == "360_day":
        return add_seconds(dates, months.astype(np.float64) * 30 * 86400)
    if (months != np.round(months)).any():
        raise ValueError(
            f"the lead {name!r} holds fractions of a month, which have no fixed length on this "
            "calendar; add a valid_time coordinate"
        )
    if dates.dtype.kind == "M":
        first = dates.astype("M8[M]")
        later = first + months.astype(np.int64).astype("m8[M]")
        last_day = (later + 1).astype("M8[D]") - 1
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
    steps = np.round(lengths * fraction).astype("m8[s]")
    later = first + (steps if first.dtype.kind == "M" else steps.astype(object))
    return np.asarray(later.reshape(dates.shape))


def _months_later(date: Any, months: float) -> Any:
    year, month = divmod(date.year * 12 + date.month - 1 + int(months), 12)
    first = date.replace(year=year, month=month + 1, day=1)
    return first.replace(day=min(date.day, getattr(first, "daysinmonth", 28)))
