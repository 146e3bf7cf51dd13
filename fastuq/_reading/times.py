"""Decode times and leads, including the calendars and units that xarray refuses."""

import re
import warnings
from typing import Any

import numpy as np
import xarray as xr

from fastuq._labels.times import add_months
from fastuq._reading.formats.stores import unindexed
from fastuq._reading.lazy_array import UnreadableError
from fastuq._reading.roles import names_with_role, role

_CALENDARS = {
    "360": "360_day",
    "360_days": "360_day",
    "365": "noleap",
    "365_days": "noleap",
    "no_leap": "noleap",
    "366": "all_leap",
    "none": "standard",
    "": "standard",
}
_SECONDS: dict[str, float] = {
    "nanoseconds?|ns": 1e-9,
    "microseconds?|us": 1e-6,
    "milliseconds?|ms": 1e-3,
    "seconds?|secs?|s": 1,
    "minutes?|mins?": 60,
    "hours?|hrs?|h": 3600,
    "days?|d": 86400,
    "weeks?": 604800,
}
_MONTHS = {"(calendar_)?months?": 1, "(calendar_|common_)?years?|yrs?": 12}


def decode_times(data: xr.Dataset, path: str) -> xr.Dataset:
    """Decode the time coordinates. Fields keep their numbers, even with units such as days.

    `data` has no indexes, and its attributes may be changed.
    """
    _mark_start_and_lead(data)
    decoded = {}
    for name, variable in data.coords.variables.items():
        if variable.dtype.kind not in "fiu":
            continue
        units = str(variable.attrs.get("units", "")).strip()
        try:
            if " since " in units.lower():
                decoded[name] = _dates(variable, units)
            elif units.startswith("day as %Y%m%d"):
                decoded[name] = _absolute_dates(variable)
            elif role(name, variable) == "lead" or "timedelta" in variable.attrs.get("dtype", ""):
                decoded[name] = _durations(variable, units)
        except (ValueError, OverflowError) as error:
            calendar = variable.attrs.get("calendar", "standard")
            raise UnreadableError(
                f"{path}: cannot decode {name!r}, in {units!r} on the calendar {calendar!r}"
            ) from error
    return _add_monthly_valid_time(
        unindexed({**data.variables, **decoded}, data.coords, data.attrs)
    )


def _mark_start_and_lead(data: xr.Dataset) -> None:
    """Give start and lead their standard names. Beside a start, a lone duration is the lead."""
    coords = data.coords.variables
    durations = [
        name
        for name, coord in coords.items()
        if _factor(_SECONDS | _MONTHS, coord.attrs.get("units"))
    ]
    starts, leads = names_with_role(data, "start"), names_with_role(data, "lead")
    if starts and not leads:
        leads = [name for name in durations if name in data.dims and not role(name, coords[name])]
    if len(leads) == 1 and leads[0] in durations:
        coords[leads[0]].attrs.setdefault("standard_name", "forecast_period")
    if len(starts) == 1 and starts[0] in coords:
        coords[starts[0]].attrs.setdefault("standard_name", "forecast_reference_time")


def _factor(table: dict[str, Any], unit: Any) -> Any:
    unit = str(unit).strip().lower()
    return next((factor for names, factor in table.items() if re.fullmatch(names, unit)), None)


def _decoded(variable: xr.Variable, values: Any) -> xr.Variable:
    spent = ("units", "calendar", "dtype")
    attrs = {key: value for key, value in variable.attrs.items() if key not in spent}
    return xr.Variable(variable.dims, values, attrs, variable.encoding)


def _dates(variable: xr.Variable, units: str) -> xr.Variable:
    unit, epoch = re.split(" since ", units, maxsplit=1, flags=re.IGNORECASE)
    calendar = str(variable.attrs.get("calendar", "")).strip().lower()
    calendar = _CALENDARS.get(calendar, calendar)
    numbers = variable.values
    if numbers.dtype.kind == "f":
        numbers = numbers.astype(np.float64)
    if months := _factor(_MONTHS, unit):
        origin = _from_numbers(np.zeros(1), f"days since {epoch}", calendar)
        dates = _add_months(origin, numbers.ravel() * months)
    elif (seconds := _factor(_SECONDS, unit)) is None:
        raise ValueError(f"unknown unit {unit!r}")
    elif seconds >= 1:
        dates = _from_numbers(
            _whole(numbers.ravel() * float(seconds)), f"seconds since {epoch}", calendar
        )
    else:
        dates = _from_numbers(numbers.ravel(), units, calendar)
    return _decoded(variable, dates.reshape(variable.shape))


def _whole(seconds: np.ndarray) -> np.ndarray:
    """Round off the noise of fractions such as 1/24 day, which would defeat matching by label."""
    rounded = np.round(seconds)
    return np.where(np.abs(seconds - rounded) < 1e-3, rounded, seconds)


def _from_numbers(numbers: np.ndarray, units: str, calendar: str) -> np.ndarray:
    encoded = xr.Variable("case", numbers, {"units": units, "calendar": calendar})
    with warnings.catch_warnings():
        # Dates beyond the range of datetime64[ns] become cftime objects, which is what we want.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        return xr.coders.CFDatetimeCoder().decode(encoded).values


def _absolute_dates(variable: xr.Variable) -> xr.Variable:
    """CDO's absolute axis, where 20240131.5 is noon on 31 January 2024."""
    days, fraction = np.divmod(variable.values.astype(np.float64), 1)
    years, rest = np.divmod(days.astype(np.int64), 10000)
    months = ((years - 1970) * 12 + rest // 100 - 1).astype("datetime64[M]")
    seconds = np.round((rest % 100 - 1 + fraction) * 86400).astype("timedelta64[s]")
    return _decoded(variable, (months + seconds).astype("datetime64[ns]"))


def _durations(variable: xr.Variable, units: str) -> xr.Variable:
    seconds = _factor(_SECONDS, units)
    if seconds is None:
        return variable
    nanoseconds = np.round(_whole(variable.values.astype(np.float64) * seconds) * 1e9)
    return _decoded(variable, np.asarray(nanoseconds).astype("timedelta64[ns]"))


def _add_months(dates: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Step by calendar months; a fraction is that share of the month that follows."""
    dates, months = np.broadcast_arrays(dates, months)
    whole, fraction = np.divmod(months.ravel().astype(np.float64), 1)
    if not whole.size:
        return dates
    first, second = (add_months(dates.ravel(), whole + extra, "time") for extra in (0, 1))
    lengths = (second - first).astype("m8[s]").astype(np.float64)
    steps = np.round(lengths * fraction).astype("m8[s]")
    later = first + (steps if first.dtype.kind == "M" else steps.astype(object))
    return later.reshape(dates.shape)


def _add_monthly_valid_time(data: xr.Dataset) -> xr.Dataset:
    """A lead in months is no fixed duration, so its valid time is worked out here."""
    leads = names_with_role(data, "lead")
    starts, times = names_with_role(data, "start"), names_with_role(data, "time")
    if len(leads) != 1 or len(starts) + len(times) != 1:
        return data
    start, lead = data[(starts or times)[0]], data[leads[0]]
    months = _factor(_MONTHS, lead.attrs.get("units"))
    if not months or start.dtype.kind not in "MO" or start.name == "valid_time":
        return data
    valid = xr.apply_ufunc(_add_months, start.variable, lead.variable * months, keep_attrs=False)
    valid.attrs = {"standard_name": "time", "long_name": "valid time"}
    return data.assign_coords(valid_time=valid)
