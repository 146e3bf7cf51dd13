"""Find the dimensions of a table: the labels that tell its rows apart."""

import re

import numpy as np

from fastuq._io.reading.rows import too_many_points
from fastuq._io.tables.columns import time_word, word
from fastuq._io.tables.layout import ROLE_ATTRIBUTES, SITES, Layout, RowLabels
from fastuq._io.tables.parsing import Table, as_numbers, no_number, title_advice
from fastuq._io.tables.table_options import TableError, option
from fastuq._io.tables.time_columns import dates_of, leads_of
from fastuq._labels.roles import VALID_TIME_NAMES, role
from fastuq._labels.sphere import cover_the_globe_as_radians
from fastuq._labels.time_units import duration_seconds

_LIKE_A_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b")
_LIKE_A_CLOCK = re.compile(r"\d\d?:\d\d")
_HOUR_NAMES = re.compile(
    r"((obs|observation|valid|init|start|end|run)_?)?(hour|hr)(_ending)?|cycle"
)
_DITTO_MARKS = ('"', "''", "〃", "”")


def lay_out(table: Table) -> Layout:
    """The layout of a table. Raises TableError unless its labels tell every row apart."""
    columns, layout = table.columns, Layout(table.cells.length)
    _add_times(table, layout)
    for name in columns.dims:
        layout.dims[name] = column_labels(table, name)
    for kind in ("station", "member", "latitude", "longitude"):
        if name := columns.labels.get(kind, ""):
            group = layout.dims if kind in ("station", "member") else layout.others
            group[name] = column_labels(table, name, kind)
    for name, labels in layout.dims.items():
        if name in table.text and (labels.codes < 0).any():
            row = int(labels.codes.argmin())
            problem = "so that row cannot be placed; fill it in, or delete the row"
            raise table.cell_error(name, int(table.text[name].codes[row]), problem)
        if name in table.text and (marks := table.text[name].categories.isin(_DITTO_MARKS)).any():
            raise table.cell_error(name, int(marks.argmax()), "a ditto mark; write the label out")
    positions = [columns.labels.get(kind, "") for kind in ("latitude", "longitude")]
    bare = [
        layout.others[name].distinct for name in positions if name and name not in columns.units
    ]
    if len(bare) == 2 and cover_the_globe_as_radians(*bare):
        raise columns.error(
            "its positions would just cover the globe if they were radians; state the units of "
            f"both in the header, as in '{positions[0]} (radians)' or '{positions[0]} (degrees)'"
        )
    _add_needed_dims(table, layout)
    _check_other_times(table)
    if excess := too_many_points(layout.rows(layout.dims).sizes, layout.length):
        raise columns.error(
            f"the labels of its {layout.length:,} rows {excess}; round the times or the positions "
            "so that rows share them, or split the table"
        )
    return layout


def column_labels(table: Table, name: str, kind: str | None = None) -> RowLabels:
    """A column of text as labels: numbers if they all are, but identifiers are always text."""
    column = table.text[name]
    units = table.columns.units.get(name)
    attrs = ROLE_ATTRIBUTES[kind] if kind else {"units": units} if units else {}
    texts = np.array(column.categories, str)
    if kind == "station" or role(word(name)) == "station":
        if column.categories.str.fullmatch(r"\d+\.0").all():  # As pandas saves them.
            texts = np.array(column.categories.str.removesuffix(".0"), str)
        return RowLabels(column.codes, texts, attrs)
    numbers, is_text = as_numbers(column.categories, table.options)
    if kind in ("latitude", "longitude"):
        if is_text.any():
            category = int(is_text.argmax())
            raise table.cell_error(name, category, no_number(str(texts[category])))
        if (is_far := np.abs(numbers) > (90 if kind == "latitude" else 720)).any():
            cure = option("missing", str(texts[is_far.argmax()]))
            problem = f"which is no {kind}; if it marks a missing one, say so with {cure}"
            raise table.cell_error(name, int(is_far.argmax()), problem)
        if re.fullmatch(r"rad(ian)?s?", units or "", re.I):
            numbers = np.degrees(numbers)
        elif re.search(r"mm|dms|min", units or "", re.I):
            raise table.columns.error(f"{name!r} is in {units}; convert it to decimal degrees")
        elif re.fullmatch(r"(deg(ree)?s?|°|.*[ _.+])?(w|west|s|south)(wards?)?", units or "", re.I):
            if (numbers < 0).any():
                problem = f"though that is in {units}; count north and east, and drop those units"
                raise table.cell_error(name, int((numbers < 0).argmax()), problem)
            numbers = -numbers if kind == "latitude" else -numbers % 360
    elif is_text.any():
        return RowLabels(column.codes, texts, attrs)
    elif (
        all(text.lstrip("-").isdecimal() and len(text) < 16 for text in texts)
        and not np.isnan(numbers).any()
    ):
        numbers = numbers.astype(np.int64)
    return RowLabels.of_column(column.codes, numbers, attrs)


def _add_times(table: Table, layout: Layout) -> None:
    """The valid time as a dimension; or, where the table has init or lead times, those two."""
    columns = table.columns
    valid = dates_of(table, columns.time) if columns.time else None
    start = dates_of(table, columns.start) if columns.start else None
    valid_name, start_name = (
        names[0] if len(names) == 1 else default
        for names, default in ((columns.time, "time"), (columns.start, "start"))
    )
    lead_name, lead = _lead(table, valid is not None and start is not None)
    if valid is not None and lead is not None and start is None:
        if "time" not in table.options and time_word(valid_name) not in VALID_TIME_NAMES:
            raise columns.error(
                f"beside a lead time, {columns.time[0]!r} could be the init time or the valid "
                f"time; say which with {option('start', ','.join(columns.time))}, or with the "
                "option time"
            )
        if lead.distinct.dtype.kind != "m":
            raise columns.error("lead times in months need a column of init times beside them")
        start = valid - lead.values
    elif valid is not None and start is not None and lead is None:
        lead = RowLabels.of(valid - start, ROLE_ATTRIBUTES["lead"])
    elif valid is not None and start is not None and lead is not None:
        valid = _agreed_valid_times(table, valid, start, lead.values)
    # A row without a lead needs a valid time. With one, that may be blank.
    for dates, names in ((start, columns.start or columns.time), (valid, columns.time)):
        is_needed = dates is start or start is None or lead_name not in table.text
        if dates is not None and is_needed and np.isnat(dates).any():
            problem = f"has no time in {' and '.join(map(repr, names))}"
            raise table.row_error(int(np.isnat(dates).argmax()), problem)
    if start is not None:
        layout.dims[start_name] = RowLabels.of(start, ROLE_ATTRIBUTES["start"])
    if lead is not None:
        layout.dims[lead_name] = lead
    if valid is not None:
        group = layout.dims if start is None else layout.others
        group[valid_name] = RowLabels.of(valid, ROLE_ATTRIBUTES["time"])


def _agreed_valid_times(
    table: Table, valid: np.ndarray, start: np.ndarray, leads: np.ndarray
) -> np.ndarray:
    """The valid times, which must be the init times plus the lead times, or the days of those."""
    if leads.dtype.kind != "m":
        return valid
    implied: np.ndarray = start + leads
    is_known = ~np.isnat(valid) & ~np.isnat(implied)
    if (differs := is_known & (valid != implied) & (valid != implied.astype("M8[D]"))).any():
        columns = table.columns
        raise columns.error(
            f"on line {table.cells.line(int(differs.argmax()))}, {columns.start[0]!r} plus the "
            f"lead time is not {columns.time[0]!r}; remove the column that is wrong"
        )
    return np.where(is_known, implied, valid)


def _lead(table: Table, can_be_derived: bool) -> tuple[str, RowLabels | None]:
    name = table.columns.labels.get("lead")
    if name is None:
        if "lead" not in table.options:
            return "lead", None
        try:
            seconds = duration_seconds(table.options["lead"])
        except ValueError as error:
            raise table.columns.error(f"the option lead names no column, and {error}") from error
        one = np.array([round(seconds * 1e9)], "m8[ns]")
        return "lead", RowLabels(
            np.zeros(table.cells.length, np.int8), one, ROLE_ATTRIBUTES["lead"]
        )
    if (found := leads_of(table, name)) is not None:
        leads, attrs = found
        return name, RowLabels.of_column(
            table.text[name].codes, leads, ROLE_ATTRIBUTES["lead"] | attrs
        )
    if can_be_derived:
        return name, None
    raise table.columns.error(
        f"the leads in {name!r} are numbers without a unit of time; give it, as with "
        f"{option('lead_units', 'hours')}"
    )


def _add_needed_dims(table: Table, layout: Layout) -> None:
    """Make dimensions of as few as will do of the columns that may be ones, and of positions."""
    if layout.dims and not layout.first_repeat(list(layout.dims)):
        return
    possible = {name: column_labels(table, name) for name in table.columns.possible_dims}
    if any(labels.distinct.size > 1 for labels in layout.dims.values()):
        # A column that differs in every row numbers the rows, or is a variable.
        possible = {
            n: each for n, each in possible.items() if each.distinct.size < table.cells.length
        }
    if "station" not in table.columns.labels:
        possible |= _positions(table, layout)
    possible = {name: labels for name, labels in possible.items() if (labels.codes >= 0).all()}
    layout.dims |= possible
    if repeat := layout.first_repeat(list(layout.dims)):
        raise _repeat_error(table, layout, repeat)
    for name in reversed(possible):
        if len(layout.dims) > 1 and not layout.first_repeat([d for d in layout.dims if d != name]):
            del layout.dims[name]
    for name in layout.dims:
        layout.others.pop(name, None)


def _check_other_times(table: Table) -> None:
    """Refuse an unused column that might hold a row's time of day, or the time that it is for."""
    columns = table.columns
    used = columns.time or columns.start
    if not used or table.options.keys() & {"time", "start"}:
        return
    has_two = "lead" in columns.labels or (columns.time and columns.start)
    is_lone = not has_two and time_word(used[0]) not in VALID_TIME_NAMES
    for name in columns.values:
        if is_lone and _holds_dates(table, name):
            raise columns.error(
                f"{used[0]!r} and {name!r} could each be the time that a row is for, which for a "
                f"total is its end; choose, as with {option('time', name)}"
            )
        is_of_start = columns.start and (not columns.time or word(name) == "cycle")
        key, names = ("start", columns.start) if is_of_start else ("time", columns.time)
        if (unit := _clock_unit(table, name, has_hours=len(names) > 1)) is None:
            continue
        dates = dates_of(table, names)
        if not (dates > dates.astype(f"M8[{unit}]")).any():
            raise columns.error(
                f"{name!r} could hold the rows' times of day; name the columns of the time, with "
                f"that one or without, as with {option(key, ','.join([*names, name]))}"
            )


def _holds_dates(table: Table, name: str) -> bool:
    """Whether a column holds dates as text, or is named for dates and has as many digits."""
    if name in table.text:
        return bool(_LIKE_A_DATE.match(table.text[name].categories[0]))
    return word(name).endswith("date") and bool((table.cells.column(name) > 1e4).any())


def _clock_unit(table: Table, name: str, *, has_hours: bool) -> str | None:
    """NumPy's unit for what a column may divide: "D" if it holds times of day, "h" if minutes."""
    if name in table.text:
        return "D" if _LIKE_A_CLOCK.match(table.text[name].categories[0]) else None
    if _HOUR_NAMES.fullmatch(time_word(name)):
        return "D"
    is_minimum = "max" in map(word, table.columns.values)
    return "h" if has_hours and word(name) in ("min", "mi", "mn") and not is_minimum else None


def _positions(table: Table, layout: Layout) -> dict[str, RowLabels]:
    """Latitude and longitude as two dimensions if they fill a grid, and otherwise as one."""
    names = [name for kind in ("latitude", "longitude") if (name := table.columns.labels.get(kind))]
    axes = {name: layout.others[name] for name in names}
    if len(axes) < 2 or any((labels.codes < 0).any() for labels in axes.values()):
        return axes
    latitude, longitude = axes.values()
    sites = RowLabels.of(
        latitude.codes.astype(np.int64) * longitude.distinct.size + longitude.codes, {}
    )
    is_grid = sites.distinct.size == latitude.distinct.size * longitude.distinct.size
    return axes if is_grid else {SITES: sites}


def _repeat_error(table: Table, layout: Layout, repeat: tuple[int, int]) -> TableError:
    columns, line = table.columns, table.cells.header_line
    if not layout.dims:
        return columns.error(
            f"no column says when or where a row is: the header, on line {line}, has "
            f"{columns.listed()}. Name the column of times with {option('time', 'NAME')}, or "
            f"another with the option station or dims. {title_advice(line)}"
        )
    one, other = repeat
    differing = [name for name, text in table.text.items() if text.codes[one] != text.codes[other]]
    key = "dims" if columns.time or columns.start else "time"
    return columns.error(
        f"lines {table.cells.line(one)} and {table.cells.line(other)} have the same "
        f"{' and '.join(map(repr, layout.dims))}; delete one, or name the column that tells them "
        f"apart, as with {option(key, next(iter(differing), 'NAME'))} or the option station"
    )
