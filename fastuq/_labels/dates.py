"""Decode dates that are stored as numbers, and step them by seconds or months on any calendar."""

from __future__ import annotations

import datetime
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.time_units import DAY, LONGEST_SECONDS, calendar_name, months_in, seconds_in
from fastuq._labels.wording import assume_advice

_SINCE = re.compile(r" (?:since |(?:after|from|ref) (?=\d+-))", re.IGNORECASE)
_YEAR_LAST = re.compile(r"\s*\d\d?[-/.]\d\d?[-/.]\d{4}\b")
_ABSOLUTE = "day as %Y%m%d"
_PLAIN_EPOCH = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.0+)?)?)?Z?")
OTHER_ZONE = re.compile(r"(?!GMT$|UT$)[A-Z]{1,3}T|ME[S]?Z|(UTC|GMT) ?[-+].*|(?i:local.*)")
"""Names of time zones other than UTC. Most are ambiguous, so none is read."""
_SHORT_ZONE = re.compile(r"(:\d\d?(?:\.\d*)?) +([-+]?)(\d\d?)(?::?(\d\d))?$")
_NUMPY_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_NAT = np.iinfo(np.int64).min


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
