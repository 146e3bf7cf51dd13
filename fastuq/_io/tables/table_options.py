"""What a caller can say about a table, and the error that says which option to give."""

import re
from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

from fastuq._base.messages import advice
from fastuq._io.lazy_array import UnreadableError
from fastuq._io.reading.subset import split_items


class TableOptions(TypedDict, total=False):
    """How to read CSV files. Where several values fit, give a list, or text with commas."""

    time: str | Sequence[str]
    """The column of valid times. Or a date's and an hour's; or a year's, a month's and so on."""
    start: str | Sequence[str]
    """The column of init times, or several as for `time`."""
    lead: str
    """The column of lead times, or the one lead of every row, such as "24h"."""
    lead_units: str
    """The unit of leads that are bare numbers, such as "hours"."""
    station: str
    latitude: str
    longitude: str
    dims: str | Sequence[str]
    """Further columns that tell rows apart. Each becomes a dimension."""
    variables: str | Sequence[str]
    """Columns that hold values though their names say otherwise, such as "gauge"."""
    members: str | Sequence[str]
    """The columns that are members: names, patterns such as "P*", or ranges such as "GFS:UKMO".

    "NAME=..." gives the variable its name, and so allows several.
    """
    units: str | Sequence[str]
    """The units of every variable, or "NAME=UNITS" for one."""
    window: str
    """What the values cover, up to their time: "6h" for totals, "mean over 24h", or a column."""
    missing: str | float | Sequence[str | float]
    """What stands for a missing value, besides an empty cell, NA, NaN and the like.

    "none" says that markers such as -999, unless they are listed too, are real values.
    """
    date_format: str
    """As for `strptime`, such as "%d/%m/%Y"."""
    time_zone: str
    """The zone of times that state none, such as "Europe/Berlin". By default UTC."""
    separator: str
    decimal: str
    encoding: str
    skip_rows: int
    """The number of lines above the header."""


_KEYS = tuple(TableOptions.__annotations__)
_REPEATABLE = ("time", "start", "dims", "variables", "members", "units", "missing")


class TableError(UnreadableError, ValueError):
    """A table is malformed or ambiguous. The message starts with its file's name."""


def option(key: str, value: str | int) -> str:
    """How to give an option, for a message."""
    typed = f"'{key}={value}'" if set(str(value)) & set(" *;") else f"{key}={value}"
    return advice(f"table={{{key!r}: {value!r}}}", f"--table {typed} (for --obs, --obs-table)")


def entries(options: TableOptions, key: str) -> list[str]:
    """The values of an option that may be one value or a list."""
    value = options.get(key, ())
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]


def items(options: TableOptions, key: str) -> list[str]:
    """As `entries`, with each also split at its commas."""
    return [item for entry in entries(options, key) for item in split_items(entry)]


def parse_table_options(flags: Sequence[str] | None) -> TableOptions | None:
    """The options that the KEY=VALUE of each `--table` flag gives."""
    if not flags:
        return None
    given: dict[str, list[str]] = {}
    for flag in flags:
        key, equals, value = flag.partition("=")
        if not (equals and value):
            raise ValueError(f"the table option {flag!r} must be written KEY=VALUE")
        given.setdefault(key.strip().replace("-", "_"), []).append(value)
    for key, values in given.items():
        if len(values) > 1 and key not in _REPEATABLE:
            raise ValueError(f"the table option {key} is given {len(values)} times")
    return checked_table_options({k: v if k in _REPEATABLE else v[0] for k, v in given.items()})


def checked_table_options(options: Mapping[str, object]) -> TableOptions:
    """The options in the form that the reader takes, or a ValueError that names the wrong one."""
    if not isinstance(options, Mapping):
        raise TypeError(f"table must be a dict such as {{'time': 'date'}}, not {options!r}")
    checked = {key: value for key, value in options.items() if value is not None}
    for key, value in checked.items():
        if key not in _KEYS:
            raise ValueError(f"there is no table option {key!r}; choose among {', '.join(_KEYS)}")
        if key not in (*_REPEATABLE, "skip_rows") and not isinstance(value, str):
            raise ValueError(f"the table option {key} must be text, not {value!r}")
    if "skip_rows" in checked:
        if not str(checked["skip_rows"]).isdecimal():
            raise ValueError(f"skip_rows must be a number of lines, not {checked['skip_rows']!r}")
        checked["skip_rows"] = int(str(checked["skip_rows"]))
    if "separator" in checked:
        spelt = {"tab": "\t", "\\t": "\t", "space": " "}
        checked["separator"] = spelt.get(str(checked["separator"]), checked["separator"])
    for key in ("separator", "decimal"):
        if not re.fullmatch(r"[\t !#-~]", str(checked.get(key, ","))):
            raise ValueError(f"{key} must be one plain character, not {checked[key]!r}")
    try:
        "".encode(str(checked.get("encoding", "utf-8")))
    except (LookupError, ValueError):
        raise ValueError(f"there is no encoding {checked['encoding']!r}") from None
    return cast(TableOptions, checked)
