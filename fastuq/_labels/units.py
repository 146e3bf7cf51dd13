"""The spellings of units, of durations and of calendars, and positions in degrees."""

from __future__ import annotations

import datetime
import functools
import re
from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.wording import assume_advice

_SPELLINGS = {
    "K": "k kelvin degk degreek degreekelvin °k",
    "degC": "c degc degreec celsius degreecelsius degcelsius °c ºc ℃ centigrade",
    "degF": "f degf degreef fahrenheit degreefahrenheit °f",
    "m": "meter metre gpm",
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "km": "kilometer kilometre",
    "inch": "in inch inches",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "d": "day",
    "month": "month mon",
    "year": "year yr",
    "kg": "kg kilogram",
    "g": "gram",
    "ug": "µg μg microgram",
    "Pa": "pa pascal",
    "hPa": "hpa hectopascal mb mbar millibar",
    "W": "watt",
    "J": "joule",
    "knot": "kt kn knot",
    "%": "percent pct",
    "degree": "deg degree degreetrue °",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
# Symbols in the wrong case. The case of most others matters: Mm is not mm.
_MISCASED = {"w": "W", "j": "J", "M": "m", "MM": "mm", "S": "s", "KM": "km", "Km": "km", "H": "h"}
_NUMBERS = frozenset(
    {"1", "(0 - 1)", "(0-1)", "0-1", "dimensionless", "unitless", "fraction", "proportion", "-"}
)
_UNSTATED = frozenset({"", "unknown", "none", "n/a", "~"})
_TEMPERATURES = frozenset({"K", "degC", "degF"})
_FACTOR = re.compile(
    r"\s*(/|per\s)?[\s.*·]*([A-Za-z_%°º℃µμ]+)(?:\^|\*\*)?([-+]?\d{1,3}(?:\.\d{1,9})?)?"
)
_GROUP = re.compile(r"\s*(/|per\s)?[\s.*·]*\(([^()]+)\)(?:\^|\*\*)?([-+]?\d{1,3})?")
_DEGREE_WORD = re.compile(r"(\bdeg(?:ree)?|°)s?[ _.]+(?=[A-Za-z])(?!per\b)", re.IGNORECASE)
# Files run two symbols together, as in Wm-2. That is read where it is no unit itself, as ms is.
_RUN_TOGETHER = re.compile(r"\b(kg|mm|W|J)(m|s|h|kg)(?=(\^|\*\*)?-\d)")
_POWER_WORD = re.compile(r"\b(square|cubic) +([a-z]+)", re.IGNORECASE)
_WEST_OR_SOUTH = re.compile(r"deg(ree)?s?[_ ]?(w|west|[_ ]s|south)")
_SUPERSCRIPTS = str.maketrans("⁻¹²³", "-123")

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


def units_of(data: object) -> str | None:
    """The stated units of a labelled array, or None."""
    units = str(getattr(data, "attrs", {}).get("units", "")).strip()
    return None if units.lower() in _UNSTATED else units


def same_units(first: str, second: str, *, difference: bool = False) -> bool:
    """Whether two strings spell one unit. As a `difference`, K and degC are the same."""
    if first == second:
        return True
    alike = _canonical(first, difference) == _canonical(second, difference)
    return alike and not _different_ratios(first, second)


def _different_ratios(first: str, second: str) -> bool:
    """Whether both units are ratios, and of different things, as mol/mol and kg/kg are."""
    one, other = ({symbol(word) for word, _ in factors(units) or ()} for units in (first, second))
    return _canonical(first, False) == {} and bool(one and other) and one != other


def check_units(
    first: object,
    second: object,
    names: tuple[str, str] = ("forecast", "obs"),
    difference: bool = False,
) -> None:
    """Raise a ValueError naming both units if two labelled arrays state different ones."""
    one, other = units_of(first), units_of(second)
    if one and other and not same_units(one, other, difference=difference):
        raise ValueError(
            f"{names[0]} is in {one!r} but {names[1]} is in {other!r}; convert one of them"
            f"{advice('', ' (for observations, give --convert-units)')} or, if the values already "
            f"agree, give {assume_advice(units=one)}"
        )


def in_degrees(position: xr.Variable) -> xr.Variable:
    """A latitude or longitude in degrees north or east. Any other coordinate is returned as it is.

    ICON's and MPAS's grids state theirs in radians. In `degrees_west` files write 105° W as 105 or
    as -105, so there a mixture of signs is a ValueError.
    """
    units = (units_of(position) or "").lower()
    if units in ("rad", "radian", "radians"):
        values = np.degrees(position.values)
    elif _WEST_OR_SOUTH.fullmatch(units):
        if (position.values > 0).any() and (position.values < 0).any():
            raise ValueError(
                f"positions in {units} are both positive and negative, and files use those units "
                "for either sign; give them in degrees_east and degrees_north"
            )
        values = -np.abs(position.values.astype(np.float64))
    else:
        return position
    return xr.Variable(position.dims, values, position.attrs | {"units": "degree"})


def is_rate(units: str | None) -> bool:
    """Whether the units are watts, or per some time."""
    parts = [(symbol(word), power) for word, power in factors(units or "") or ()]
    return sum(-n if word == "W" else n for word, n in parts if word == "W" or seconds_in(word)) < 0


def symbol(units: str) -> str:
    """The usual symbol of a simple unit: `h` for `hours`."""
    word = units.lower().replace("_", "").replace("degrees", "degree")
    return _SYMBOLS.get(word) or _SYMBOLS.get(word.removesuffix("s")) or _MISCASED.get(units, units)


def is_temperature(units: str) -> bool:
    """Whether the unit involves a temperature."""
    return any(symbol(word) in _TEMPERATURES for word, _ in factors(units) or ())


def raised(units: str | None, power: float | None) -> str | None:
    """`units` to a power, or None where either is unknown and the power is not 0."""
    if power == 0:
        return "1"
    if units is None or power is None:
        return None
    if power == 1:
        return units
    parts = factors(units)
    if parts is None:
        return f"({units})^{power:g}" if power == int(power) else f"({units})^({power:g})"
    return " ".join(_format(word, exponent * power) for word, exponent in parts) or "1"


def _format(word: str, exponent: float) -> str:
    if exponent == 1:
        return word
    # UDUNITS has no fractional powers. It refuses K^(0.5), but would read K^0.5 as the number 5.
    return f"{word}{exponent:g}" if exponent == int(exponent) else f"{word}^({exponent:g})"


@functools.lru_cache(maxsize=256)
def factors(units: str) -> tuple[tuple[str, float], ...] | None:
    """Words and exponents, or None for anything but a plain product."""
    if units.lower() in _NUMBERS:
        return ()
    text = _DEGREE_WORD.sub(r"\1_", units.translate(_SUPERSCRIPTS))
    text = _RUN_TOGETHER.sub(r"\1 \2", text)
    text = _POWER_WORD.sub(lambda word: word[2] + ("2" if word[1][0] in "sS" else "3"), text)
    text = re.sub(r"\^\(([-+\d.]+)\)", r"^\1", text)
    text = re.sub(r"^1\s*(?=/)", "", text).replace(" of water equivalent", "")
    found: list[tuple[str, float]] = []
    position = 0
    while position < len(text):
        part = _FACTOR.match(text, position) or _GROUP.match(text, position)
        inner = part and (factors(part[2]) if part.re is _GROUP else ((part[2], 1.0),))
        if part is None or inner is None:
            return None
        power = float(part[3] or 1) * (-1 if part[1] else 1)
        found += [(word, exponent * power) for word, exponent in inner]
        position = part.end()
    return tuple(found)


def _canonical(units: str, difference: bool) -> object:
    parts = factors(units)
    if parts is None:
        return "".join(units.split())
    powers: dict[str, float] = defaultdict(float)
    for word, exponent in parts:
        name = symbol(word)
        powers["K" if difference and name == "degC" else name] += exponent
    return {name: exponent for name, exponent in powers.items() if exponent}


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
