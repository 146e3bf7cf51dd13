"""Turn a table's columns of text into dates, leads and time windows."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fastuq._io.tables.columns import word
from fastuq._io.tables.parsing import MISSING, Table, as_numbers
from fastuq._io.tables.table_options import option
from fastuq._labels.dates import OTHER_ZONE, whole_seconds
from fastuq._labels.time_units import duration_seconds, months_in, seconds_in
from fastuq._labels.windows import Window

_DIGITS = {4: "%Y", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_OFFSET = re.compile(r"[T ]\d\d.*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
_ZONES = re.compile(r"tz(_cd)?|time_?zone")
_REGION = re.compile(r"(?!Etc/)[A-Z][a-z]+/.+")
_CLOCK = re.compile(r"(\d\d?)(?::?(\d\d)(?::(\d\d))?)?\s?(?:Z|UTC)?")
_NAT = np.datetime64("NaT", "ns")


def dates_of(table: Table, names: list[str]) -> np.ndarray:
    """Each row's time in UTC, or NaT, from the columns that give it together."""
    if len(names) > 1 and word(names[0]) == "year":
        return _in_utc(table, names, _from_parts(table, names))
    if len(names) > 2:
        raise table.columns.error(
            f"{', '.join(names)} make no time: name a date and an hour, or a year, a month, ..."
        )
    dates, has_zone = _parsed_dates(table, names[0])
    rows = np.append(dates, _NAT)[table.text[names[0]].codes]
    if len(names) == 2:
        days, clock = rows.astype("M8[D]"), _times_of_day(table, names[1])
        if (rows > days).any():  # Then the hour can only repeat what the dates say.
            if (np.abs(rows - days - clock) >= np.timedelta64(1, "h")).any():
                raise table.columns.error(
                    f"{names[0]!r} and {names[1]!r} give different times of day; "
                    f"choose with {option('time', names[0])}"
                )
        else:
            rows = rows + clock
    return rows if has_zone else _in_utc(table, names, rows)


def _parsed_dates(table: Table, name: str) -> tuple[np.ndarray, bool]:
    """The date of each category of a column, and whether they state their time zone.

    A spelling counts only if it fits every cell, and no other that does gives other dates.
    """
    texts = table.text[name].categories
    is_given = ~texts.isin(MISSING)
    if not is_given.any():
        return np.full(texts.size, _NAT), True
    first = int(is_given.argmax())
    stated = table.options.get("date_format")
    spellings = [stated] if stated else _spellings(texts[first])
    readings = [_read_as(table, texts, spelling) for spelling in spellings]
    misses = [np.isnat(dates) & is_given for dates in readings]
    whole = [dates for dates, miss in zip(readings, misses, strict=True) if not miss.any()]
    cure = f"give the spelling, as with {option('date_format', '%d/%m/%Y')}"
    if not whole:
        wrong = int(min(misses, key=np.sum).argmax()) if misses else first
        if wrong != first:
            raise table.cell_error(name, wrong, f"which is no date like {texts[first]!r}")
        raise table.cell_error(name, wrong, f"which is not plainly a date; {cure}")
    if (differs := (whole[0] != whole[-1]) & is_given).any():
        problem = f"in which the day or the month could come first; {cure}"
        raise table.cell_error(name, int(differs.argmax()), problem)
    has_zone = np.array([bool(_OFFSET.search(text)) for text in texts])
    if (odd := (has_zone != has_zone[first]) & is_given).any():
        problem = f"but {texts[first]!r} elsewhere; give every time a zone, or none"
        raise table.cell_error(name, int(odd.argmax()), problem)
    return whole[0], bool(has_zone[first])


def _spellings(text: str) -> list[str]:
    """The formats that a date like this one may have."""
    if text.isdecimal():
        return [_DIGITS[len(text)]] if len(text) in _DIGITS else []
    if re.match(r"\d{4}[-/.]\d|\d{8}T", text):
        return ["ISO8601"]
    with warnings.catch_warnings():  # It warns where the day can only be in the other place.
        warnings.filterwarnings("ignore", "Parsing dates in")
        guesses = [guess_datetime_format(text, dayfirst=first) for first in (True, False)]
    return [guess for guess in dict.fromkeys(guesses) if guess and "%Y" in guess]


def _read_as(table: Table, texts: pd.Index, spelling: str) -> np.ndarray:
    if spelling == "ISO8601":
        texts = texts.str.removesuffix("UTC").str.removesuffix("GMT").str.strip()
    elif spelling in _DIGITS.values():  # strptime would take 2024111 for some day or other.
        texts = texts.where(texts.str.len() == len(spelling) + 2)
    try:
        dates = pd.to_datetime(texts, format=spelling, errors="coerce", utc=True).tz_localize(None)
    except (ValueError, re.error) as error:
        raise table.columns.error(f"the date_format {spelling!r} is wrong: {error}") from error
    return np.asarray(dates.where((dates.year > 1677) & (dates.year < 2262)), "M8[ns]")


def _times_of_day(table: Table, name: str) -> np.ndarray:
    """For each row, from 6, 06:30 or 0630."""
    column, seconds = table.text[name], []
    for number, text in enumerate(column.categories):
        found = _CLOCK.fullmatch(text)
        hour, minute, second = (int(part or 0) for part in found.groups()) if found else (99, 0, 0)
        if hour > 24 or minute > 59:
            problem = (
                f"which is no time of day; choose the time's columns with {option('time', 'A,B')}"
            )
            raise table.cell_error(name, number, problem)
        seconds.append(hour * 3600 + minute * 60 + second)
    return np.array([*seconds, "NaT"], "m8[s]")[column.codes]


def _from_parts(table: Table, names: list[str]) -> np.ndarray:
    parts = {"day": np.ones(table.length)}
    for part, name in zip(("year", "month", "day", "hour", "minute"), names, strict=False):
        if word(name) in ("hour", "minute") and word(name) != part:
            raise table.columns.error(f"its times have a column {name!r}, but none for the {part}")
        numbers, _ = as_numbers(table.text[name].categories, table.options)
        parts[part] = np.append(numbers, np.nan)[table.text[name].codes]
    dates = pd.to_datetime(pd.DataFrame(parts), errors="coerce")
    return np.asarray(dates.where(dates.dt.year.between(1678, 2261)), "M8[ns]")


def _in_utc(table: Table, names: list[str], dates: np.ndarray) -> np.ndarray:
    zone = table.options.get("time_zone")
    if zone is None:
        zones = [table.columns.units.get(name, "") for name in names]
        if "utc" not in " ".join(names + zones).lower():
            columns = (text for name, text in table.text.items() if _ZONES.fullmatch(word(name)))
            zones += [str(each) for text in columns for each in text.categories]
        for stated in zones:
            if OTHER_ZONE.fullmatch(stated) or _REGION.fullmatch(stated):
                raise table.columns.error(
                    f"the times in {names[0]!r} are in {stated}; name their zone, as with "
                    f"{option('time_zone', 'Europe/Berlin')}"
                )
        return dates
    try:
        return np.asarray(pd.DatetimeIndex(dates).tz_localize(zone).tz_convert(None), "M8[ns]")
    except Exception as error:  # Its type depends on the version of pandas.
        raise table.columns.error(
            f"cannot place its times in the zone {zone!r}: {error}"
        ) from error


def leads_of(table: Table, name: str) -> tuple[np.ndarray, dict[str, str]] | None:
    """The lead of each category of a column, with its attributes. None if they have no units.

    Leads in months stay numbers, since a month is no fixed duration.
    """
    texts = table.text[name].categories
    numbers, is_text = as_numbers(texts, table.options)
    if is_text.any():
        seconds = np.array([_seconds(text) for text in texts])
    else:
        unit = table.options.get("lead_units") or table.columns.units.get(name) or _unit_in(name)
        if months_in(unit):
            return numbers, {"units": str(unit)}
        if (size := seconds_in(unit)) is None:
            return None
        seconds = numbers * size
    if (wrong := ~(np.abs(seconds) < 9e9)).any():
        raise table.cell_error(name, int(wrong.argmax()), "which is no lead such as 6h or 2d")
    return np.round(whole_seconds(seconds) * 1e9).astype("m8[ns]"), {}


def _unit_in(name: str) -> str | None:
    """The unit that ends a lead's name, as in `lead_hours`, `lead_time_h` and `fhr`.

    `lead_day` and `forecast_month` give none, since the first may as well be that of the start.
    """
    found = re.search(r"(hours?|hrs?|minutes?|days|weeks|months|(?<=_)h)$", word(name))
    return found[1] if found else None


def _seconds(text: str) -> float:
    """Of 6h, and of pandas' "0 days 06:00:00" and ISO's PT6H. NaN for anything else."""
    with contextlib.suppress(ValueError):
        return duration_seconds(text)
    if re.fullmatch(r"(\d+ days?,? )?\d+:\d\d:\d\d|P(\d+D)?(T[\dHMS]+)?", text):
        with contextlib.suppress(ValueError, OverflowError):
            return float(pd.Timedelta(text).total_seconds())
    return np.nan


def window_label(text: str) -> str | None:
    """A window as labels spell it, or None if `text` is none. A bare duration is a total's."""
    with contextlib.suppress(ValueError):
        window = Window.parse(text) or Window("sum", duration_seconds(text))
        return str(window) if window.seconds >= 0 else None
    return None
