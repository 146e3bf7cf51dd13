"""Turn a table's columns of text into dates, leads and time windows."""

import contextlib
import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fastuq._io.tables.columns import TIME_PARTS, ZONE_IN_NAME, time_word, word
from fastuq._io.tables.table import MISSING, ROLE_ATTRIBUTES, Table
from fastuq._io.tables.table_options import option
from fastuq._labels.roles import VALID_TIME_NAMES
from fastuq._labels.times import OTHER_ZONE, whole_seconds
from fastuq._labels.units import duration_seconds, months_in, seconds_in

_DIGITS = {4: "%Y", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_OFFSET = re.compile(r"[T ]\d\d.*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
_ZONE_COLUMN = re.compile(r"tz(_cd)?|time_?zone")
_OFFSET_COLUMN = re.compile(r"(utc|gmt|tz|time_?zone)_?offset.*")
_OFFSET_IN_TITLE = re.compile(r"(?:UTC|GMT) ?[-+] ?0?[1-9][\d:]*", re.I)
_REGION = re.compile(r"(?!Etc/)[A-Z][a-z]+/.+")
_CLOCK = re.compile(r"(\d\d?)(?:\.0+|:?(\d\d)(?::?(\d\d))?)?\s?(?:Z|UTC|GMT|([AP]M))?", re.I)
# For each, NumPy's unit of what it divides, and its own.
_CLOCK_PARTS = {"hour": ("D", "h"), "minute": ("h", "m"), "second": ("m", "s")}
_DATE_PARTS = {"year": (1678, 2261), "month": (1, 12), "day": (1, 31), "day of the year": (1, 366)}
_TWELVE_HOURS = re.compile(r"(.*\S)\s+\d\d?(:\d\d)?(:\d\d)?(\s?)[AP]M", re.I)
_END_OF_DAY = r"(?<=[T ])24(?=:00(:00)?($|[ Z+-]))"
# From 1979 to 2030. Other numbers of seconds look too much like 2024011306.
_PLAINLY_SECONDS = (3e8, 1.9e9)
_LIKE_A_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b")
_LIKE_A_CLOCK = re.compile(r"\d\d?:\d\d")
_HOUR_NAMES = re.compile(
    r"((obs|observation|valid|init|start|end|run)_?)?(hour|hr)(_ending)?|cycle"
)
_NAT = np.datetime64("NaT", "ns")


def row_times(table: Table) -> Iterator[tuple[str, np.ndarray, dict[str, str]]]:
    """The rows' init, lead and valid times, as far as the table gives them, in that order.

    Each comes as its coordinate's name, a value for each row, and the coordinate's attributes.
    """
    valid = _dates_of(table, table.time) if table.time else None
    start = _dates_of(table, table.start) if table.start else None
    valid_name = table.time[0] if len(table.time) == 1 else "time"
    lead_name = table.labels.get("lead", "lead")
    lead, lead_units = _leads(table, is_needed=valid is None or start is None)
    if valid is not None and lead is not None and start is None:
        if "time" not in table.options and time_word(valid_name) not in VALID_TIME_NAMES:
            raise table.error(
                f"beside a lead time, {table.time[0]!r} could be the init time or the valid time; "
                f"say which with {option('start', ','.join(table.time))}, or with the option time"
            )
        if lead_units:
            raise table.error("lead times in months need a column of init times beside them")
        start = valid - lead
    elif valid is not None and start is not None and lead is None:
        lead = valid - start
    elif valid is not None and start is not None and lead is not None and not lead_units:
        valid = _agreed_valid_times(table, valid, start + lead)
    if start is not None:
        _refuse_gaps(table, start, table.start or table.time)
        yield table.start[0] if len(table.start) == 1 else "start", start, ROLE_ATTRIBUTES["start"]
    if lead is not None:
        yield lead_name, lead, ROLE_ATTRIBUTES["lead"] | lead_units
    if valid is not None:
        if start is None or "lead" not in table.labels:  # Otherwise it may be left blank.
            _refuse_gaps(table, valid, table.time)
        yield valid_name, valid, ROLE_ATTRIBUTES["time"]


def _refuse_gaps(table: Table, dates: np.ndarray, names: list[str]) -> None:
    table.refuse_rows(np.isnat(dates), f"has no time in {' and '.join(map(repr, names))}")


def _agreed_valid_times(table: Table, valid: np.ndarray, implied: np.ndarray) -> np.ndarray:
    """The valid times, which must be those that init and lead times imply, or the days of those."""
    is_known = ~np.isnat(valid) & ~np.isnat(implied)
    table.refuse_rows(
        is_known & (valid != implied) & (valid != implied.astype("M8[D]")),
        f"has a {table.time[0]!r} that is not {table.start[0]!r} plus the lead time; remove the "
        "column that is wrong",
    )
    return np.where(is_known, implied, valid)


def _dates_of(table: Table, names: list[str]) -> np.ndarray:
    """Each row's time in UTC, or NaT, from a date or its parts, and then those of the clock."""
    if parts := _date_parts(table, names):
        rows, has_zone, clocks = _from_parts(table, parts), False, names[len(parts) :]
    else:
        dates, has_zone = _parsed_dates(table, names[0])
        rows, clocks = np.append(dates, _NAT)[table.text[names[0]].codes], names[1:]
    for number, name in enumerate(clocks):
        finer = re.search("minute|second", word(name))
        whole, unit = _CLOCK_PARTS[finer[0] if finer else [*_CLOCK_PARTS][min(number, 2)]]
        if unit == "h":
            part = _times_of_day(table, name)
        else:
            part = _whole_numbers(table, name, 0, 59).astype(f"m8[{unit}]")
        known = rows - rows.astype(f"M8[{whole}]")
        if not (known > np.timedelta64(0, "s")).any():
            rows = rows + part
        elif (np.abs(known - part) >= np.array(1, f"m8[{unit}]")).any():
            raise table.error(
                f"{names[0]!r} and {name!r} give different times of day; "
                f"choose with {option('time', ','.join(names[: names.index(name)]))}"
            )
    return rows if has_zone else _in_utc(table, names, rows)


def _parsed_dates(table: Table, name: str) -> tuple[np.ndarray, bool]:
    """The date of each category of a column, and whether they state their time zone.

    A spelling counts only if it fits every cell, and no other that does gives other dates.
    """
    texts = table.text[name].categories.str.replace(r"^(\d{8,})\.0$", r"\1", regex=True)
    if "date_format" not in table.options:  # As WRF and MET write them.
        texts = texts.str.replace(r"(?<=\d)_(?=\d)", "T", regex=True)
    is_given = ~texts.isin(MISSING)
    if not is_given.any():
        return np.full(texts.size, _NAT), True
    first = int(is_given.argmax())
    stated = table.options.get("date_format")
    spellings = [stated] if stated else _spellings(texts[first])
    readings = [_read_as(table, texts, spelling) for spelling in spellings]
    misses = [np.isnat(dates) & is_given for dates in readings]
    whole = [dates for dates, miss in zip(readings, misses, strict=True) if not miss.any()]
    example = "%s" if "%s" in spellings else "%d/%m/%Y"
    cure = f"give the spelling, as with {option('date_format', example)}"
    if not whole:
        miss = min(misses, key=np.sum, default=is_given)
        if not miss[first]:
            table.refuse_cells(name, miss, f"which is no date like {texts[first]!r}")
        if re.fullmatch(r"\d{5}(\.\d*)?|\d{13}", texts[first]):
            cure = "if it counts days or milliseconds, save the column as dates such as 2024-01-13"
        elif _CLOCK.fullmatch(texts[first]):
            cure += f", or the columns of the date, as with {option('time', f'DATE,{name}')}"
        table.refuse_cells(name, miss, f"which is not plainly a date; {cure}")
    problem = "in which the day or the month could come first"
    problem = "which could be a date or seconds since 1970" if example == "%s" else problem
    table.refuse_cells(name, (whole[0] != whole[-1]) & is_given, f"{problem}; {cure}")
    has_zone = np.array([bool(_OFFSET.search(text)) for text in texts])
    problem = f"but {texts[first]!r} elsewhere; give every time a zone, or none"
    table.refuse_cells(name, (has_zone != has_zone[first]) & is_given, problem)
    return whole[0], bool(has_zone[first]) or "%z" in (stated or "").lower()


def _spellings(text: str) -> list[str]:
    """The formats that a date like this one may have."""
    if text.isdecimal():
        if _PLAINLY_SECONDS[0] <= float(text) < _PLAINLY_SECONDS[1]:
            return ["%s", "%y%m%d%H%M", _DIGITS[10]]
        return [_DIGITS[len(text)]] if len(text) in _DIGITS else []
    if found := _TWELVE_HOURS.fullmatch(text):
        clock = f" %I{':%M' * bool(found[2])}{':%S' * bool(found[3])}{found[4]}%p"
        year_first = f"%Y{text[4]}%m{text[4]}%d"
        return [date.replace("ISO8601", year_first) + clock for date in _spellings(found[1])]
    if re.match(r"\d{4}[-/.]\d|\d{8}T", text):
        return ["ISO8601"]
    with warnings.catch_warnings():  # It warns where the day can only be in the other place.
        warnings.filterwarnings("ignore", "Parsing dates in")
        text = re.sub(_END_OF_DAY, "00", text)
        guesses = [guess_datetime_format(text, dayfirst=first) for first in (True, False)]
    return [guess for guess in dict.fromkeys(guesses) if guess and "%Y" in guess]


def _read_as(table: Table, texts: pd.Index, spelling: str) -> np.ndarray:
    if spelling == "%s":
        seconds = table.as_numbers(texts)[0]
        least, most = (-9e9, 9e9) if "date_format" in table.options else _PLAINLY_SECONDS
        seconds = np.where((seconds >= least) & (seconds < most), seconds, np.nan)
        return np.round(seconds * 1e3).astype("M8[ms]").astype("M8[ns]")
    if spelling == "ISO8601":
        texts = texts.str.removesuffix("UTC").str.removesuffix("GMT").str.strip()
    elif spelling in _DIGITS.values():  # strptime would take 2024111 for some day or other.
        texts = texts.where(texts.str.len() == len(spelling) + 2, "")
    plain = texts.str.replace(_END_OF_DAY, "00", regex=True)
    try:
        dates = pd.to_datetime(plain, format=spelling, errors="coerce", utc=True).tz_localize(None)
    except (ValueError, re.error) as error:
        raise table.error(f"the date_format {spelling!r} is wrong: {error}") from error
    dates = dates.where((dates.year > 1677) & (dates.year < 2262))
    return np.asarray(dates, "M8[ns]") + np.asarray(plain != texts).astype("m8[D]")


def _times_of_day(table: Table, name: str) -> np.ndarray:
    """For each row, from 6, 06:30, 6:30 AM or 0630. Beside 0630 or 630, 15 is 00:15."""
    column = table.text[name]
    digits = max((len(text) for text in column.categories if text.isdecimal()), default=0)
    texts = [t.zfill(digits + digits % 2) if t.isdecimal() else t for t in column.categories]
    seconds = np.array([_clock_seconds(text) for text in texts])
    cure = f"mend it, or choose the time's columns with {option('time', 'A,B')}"
    table.refuse_cells(name, ~(seconds <= 86400), f"which is no time of day; {cure}")
    return np.append(seconds, np.nan).astype("m8[s]")[column.codes]


def _clock_seconds(text: str) -> float:
    """The seconds since midnight, or NaN."""
    if not (found := _CLOCK.fullmatch(text)):
        return np.nan
    hour, minute, second = (int(n or 0) for n in found.groups()[:3])
    if max(minute, second) > 59 or (found[4] and not 1 <= hour <= 12):
        return np.nan
    if found[4]:
        hour = hour % 12 + 12 * (found[4].upper() == "PM")
    return hour * 3600 + minute * 60 + second


def _whole_numbers(table: Table, name: str, least: int, most: int) -> np.ndarray:
    """For each row, a part of its time such as the month, or NaN where the cell is empty."""
    numbers = table.as_numbers(table.text[name].categories)[0]
    problem = f"which is no whole number from {least} to {most}"
    table.refuse_cells(name, ~np.isin(numbers, np.arange(least, most + 1)), problem)
    return np.append(numbers, np.nan)[table.text[name].codes]


def _date_parts(table: Table, names: list[str]) -> dict[str, str]:
    """The columns that give a date in parts, by part. Empty if the first holds whole dates.

    Their names say which is which. Those of other names follow a year as the month and the day.
    """
    known = {key: part for part, keys in TIME_PARTS.items() for key in keys}
    is_year = table.text[names[0]].categories.str.fullmatch(r"\d{4}(\.0)?").all()
    if len(names) < 2 or not (is_year or known.get(time_word(names[0])) in _DATE_PARTS):
        return {}
    parts: dict[str, str] = {}
    for name, usual in zip(names, _DATE_PARTS, strict=False):
        if "year" in parts and ("day of the year" in parts or len(parts) == 3):
            break
        part = known.get(time_word(name), usual)
        if part in parts or part not in _DATE_PARTS:
            raise table.error(f"its times have a column {name!r}, but none for the {usual}")
        parts[part] = name
    if "year" not in parts or parts.keys() == {"year", "day"}:
        lacked = "month" if "year" in parts else "year"
        raise table.error(f"its times have no column for the {lacked}")
    return parts


def _from_parts(table: Table, parts: dict[str, str]) -> np.ndarray:
    """Each row's date, from the columns of its parts. NaT for 30 February."""
    numbers = dict.fromkeys(_DATE_PARTS, np.ones(table.cells.length))
    numbers |= {p: _whole_numbers(table, name, *_DATE_PARTS[p]) for p, name in parts.items()}
    later = (numbers.pop("day of the year") - 1).astype("m8[D]")
    firsts = np.asarray(pd.to_datetime(pd.DataFrame(numbers), errors="coerce"), "M8[ns]")
    dates = firsts + later
    return np.where(dates.astype("M8[Y]") == firsts.astype("M8[Y]"), dates, _NAT)


def _in_utc(table: Table, names: list[str], dates: np.ndarray) -> np.ndarray:
    """Dates that state no zone are in that of the options. No other may be named in the table."""
    cure = f"{option('time_zone', 'Europe/Berlin')}, or an offset such as UTC+01:00"
    if (zone := table.options.get("time_zone")) is None:
        if stated := next(_other_zones(table, names), None):
            raise table.error(
                f"the times in {names[0]!r} are in {stated}; name their zone, as with {cure}"
            )
        return dates
    try:
        local = pd.DatetimeIndex(dates).tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    except Exception as error:  # Its type depends on the version of pandas.
        raise table.error(f"there is no time zone {zone!r}; give {cure}") from error
    table.refuse_rows(
        local.isna() & ~np.isnat(dates),
        f"has a time that the clocks of {zone} skip or repeat; write the times with their offsets, "
        "as in 2024-10-27T02:00+01:00, or for clocks without summer time give "
        + option("time_zone", "UTC+01:00"),
    )
    return np.asarray(local.tz_convert(None), "M8[ns]")


def _other_zones(table: Table, names: list[str]) -> Iterator[str]:
    """The zones other than UTC that the titles of these columns name, or a column of zones."""
    zones = [table.units.get(name, "") for name in names]
    titles = " ".join(names + zones)
    yield from _OFFSET_IN_TITLE.findall(titles)
    zones += [each.upper() for name in names for each in ZONE_IN_NAME.findall(word(name))]
    for name in table.values if "utc" not in titles.lower() else ():
        if _ZONE_COLUMN.fullmatch(word(name)) or _OFFSET_COLUMN.fullmatch(word(name)):
            cells = table.text[name].categories if name in table.text else []
            zones += map(str, cells)
            offsets = [*cells, *np.unique(table.cells.numbers(name))]
            if any(re.fullmatch(r"[-+]?[\d:.]*[1-9][\d:.]*", str(each)) for each in offsets):
                yield f"the zone that {name!r} gives"
    yield from (zone for zone in zones if OTHER_ZONE.fullmatch(zone) or _REGION.fullmatch(zone))


def _leads(table: Table, *, is_needed: bool) -> tuple[np.ndarray | None, dict[str, str]]:
    """Each row's lead time, if the table states it. Months stay numbers, and come with units.

    Numbers without a unit are an error only if the lead time `is_needed`.
    """
    if (name := table.labels.get("lead")) is None:
        if "lead" not in table.options:
            return None, {}
        try:
            one = duration_seconds(table.options["lead"])
        except ValueError as error:
            raise table.error(f"the option lead names no column, and {error}") from error
        return np.full(table.cells.length, round(one * 1e9), "m8[ns]"), {}
    column = table.text[name]
    numbers, is_text = table.as_numbers(column.categories)
    unit = table.options.get("lead_units") or table.units.get(name) or _unit_in(name)
    if is_text.any():
        seconds = np.array([_seconds(text) for text in column.categories])
    elif months_in(unit):
        return np.append(numbers, np.nan)[column.codes], {"units": str(unit)}
    elif size := seconds_in(unit):
        seconds = numbers * size
    elif is_needed:
        raise table.error(
            f"the leads in {name!r} are numbers without a unit of time; give it, as with "
            f"{option('lead_units', 'hours')}"
        )
    else:
        return None, {}
    table.refuse_cells(name, ~(np.abs(seconds) < 9e9), "which is no lead such as 6h or 2d")
    leads = np.round(whole_seconds(seconds) * 1e9)
    return np.append(leads, np.nan).astype("m8[ns]")[column.codes], {}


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


def refuse_unused_times(table: Table) -> None:
    """Refuse an unused column that might hold a row's time of day, or the time that it is for."""
    used = table.time or table.start
    if not used or table.options.keys() & {"time", "start"}:
        return
    has_two = "lead" in table.labels or (table.time and table.start)
    is_lone = not has_two and time_word(used[0]) not in VALID_TIME_NAMES
    for name in table.values:
        if is_lone and _holds_dates(table, name):
            raise table.error(
                f"{used[0]!r} and {name!r} could each be the time that a row is for, which for a "
                f"total is its end; choose, as with {option('time', name)}"
            )
        is_of_start = table.start and (not table.time or word(name) == "cycle")
        key, names = ("start", table.start) if is_of_start else ("time", table.time)
        if (unit := _clock_unit(table, name, has_hours=len(names) > 1)) is None:
            continue
        dates = _dates_of(table, names)
        if not (dates > dates.astype(f"M8[{unit}]")).any():
            raise table.error(
                f"{name!r} could hold the rows' times of day; name the columns of the time, with "
                f"that one or without, as with {option(key, ','.join([*names, name]))}"
            )


def _holds_dates(table: Table, name: str) -> bool:
    """Whether a column holds dates as text, or is named for dates and has as many digits."""
    if name in table.text:
        return bool(_LIKE_A_DATE.match(table.text[name].categories[0]))
    return word(name).endswith("date") and bool((table.cells.numbers(name) > 1e4).any())


def _clock_unit(table: Table, name: str, *, has_hours: bool) -> str | None:
    """NumPy's unit for what a column may divide: "D" if it holds times of day, "h" if minutes."""
    if name in table.text:
        return "D" if _LIKE_A_CLOCK.match(table.text[name].categories[0]) else None
    if _HOUR_NAMES.fullmatch(time_word(name)):
        return "D"
    is_minimum = "max" in map(word, table.values)
    return "h" if has_hours and word(name) in ("min", "mi", "mn") and not is_minimum else None
