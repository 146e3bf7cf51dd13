"""The spellings of units of time and of calendars, and durations as text."""

from __future__ import annotations

import datetime
import re

import numpy as np
import pandas as pd

_SECONDS = {
    "nanoseconds?|ns": 1e-9,
    "microseconds?|us": 1e-6,
    "milliseconds?|ms": 1e-3,
    "seconds?|secs?|s": 1.0,
    "minutes?|mins?": 60.0,
    "hours?|hrs?|h": 3600.0,
    "days?|d": 86400.0,
    "pentads?": 432000.0,
    "weeks?": 604800.0,
}
_MONTHS = {"(calendar_)?months?|mons?": 1, "(calendar_|common_)?years?|yrs?": 12}
_CALENDARS = {
    "360": "360_day",
    "360_days": "360_day",
    "365": "noleap",
    "365_days": "noleap",
    "no_leap": "noleap",
    "366": "all_leap",
    "366_days": "all_leap",
    "none": "standard",
    "": "standard",
}
_AMOUNT = re.compile(r"([-+]?\d+(?:\.\d*)?)\s*([A-Za-z_]+)")

DAY = 86400.0
LONGEST_SECONDS = 9.2e9
"""NumPy's times in nanoseconds reach a little over this far either side of 1970."""

Duration = str | datetime.timedelta | np.timedelta64


def seconds_in(unit: object) -> float | None:
    """The seconds in a unit such as `hours`. None for months, years and all that is not time."""
    word = str(unit).strip().lower()
    return next((n for spellings, n in _SECONDS.items() if re.fullmatch(spellings, word)), None)


def months_in(unit: object) -> int | None:
    """The calendar months in `months` or `years`, however spelt. None for any other unit."""
    word = str(unit).strip().lower()
    return next((n for spellings, n in _MONTHS.items() if re.fullmatch(spellings, word)), None)


def calendar_name(stated: object) -> str:
    """The name under which cftime knows the calendar that an attribute states."""
    name = str(stated or "").strip().lower()
    return _CALENDARS.get(name, name)


def duration_text(seconds: float) -> str:
    """A duration in the largest of hours, minutes and seconds that is exact: `6h`, `90min`."""
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds % size == 0:
            return f"{int(seconds // size)}{unit}"
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


def duration_seconds(duration: Duration) -> float:
    """The seconds in a timedelta, or in text such as `6h` or `1 day`. A bare number is refused."""
    if isinstance(duration, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(duration).total_seconds()
    found = _AMOUNT.fullmatch(duration.strip()) if isinstance(duration, str) else None
    if found is None or (size := seconds_in(found[2])) is None:
        raise ValueError(f"{duration!r} is not a fixed duration such as 6h, 30min or 1d")
    if abs(seconds := float(found[1]) * size) > LONGEST_SECONDS:
        raise ValueError(f"the duration {duration!r} is longer than 290 years")
    return seconds
