"""Decide from a table's header what each column is: a label, a member or a variable."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import chain

from fastuq._io.reading.subset import split_items
from fastuq._io.tables.table import Table
from fastuq._io.tables.table_options import entries, items, option
from fastuq._labels.roles import MODEL_NAMES, VALID_TIME_NAMES, VERTICAL_ROLES, role

_WITH_UNITS = re.compile(r"(.*\S)\s*(?:[(（](.+)[)）]|\[(.+)\])")
_NUMBERED = re.compile(r"(.*\D|)(\d{1,6})")
# Words that, followed by 1, 2, 3 and so on, number members and not days, layers or stations.
_MEMBER_WORDS = ("", "m", "p", "e", "f", "fc", "forc", "fcst", "forecast", "pf", "gep", "sim")
ZONE_IN_NAME = re.compile(
    r"(?:^|_)(utc|gmt|z$|local|[hkl]st|[cew]es?t|mes?z|msk|(?:b|i|j|sa)st"
    r"|(?:[ecmp]|a[cekw]|nz)[sd]t)(?:_|$)"
)
"""Finds the time zone in the `word` of a column such as `time_utc`."""
_TIME_SYNONYMS = {"": "time", "unixtime": "timestamp", "unix_time": "timestamp"}
_TIME_SYNONYMS |= dict.fromkeys(["hr", "hh", "hhmm", "time_of_day", "hour_of_day"], "hour")
TIME_PARTS = {
    "year": ("year", "yr", "yyyy"),
    "month": ("month", "mon", "mo", "mm"),
    "day": ("day", "dy", "dd"),
    "day of the year": ("doy", "day_of_year", "dayofyear", "yday", "jday", "julian_day"),
    "hour": ("hour",),
    "minute": ("minute",),
    "second": ("second",),
}
"""The parts of a time that have columns of their own, with their names, the plainest first."""
FITTED_CASE = "fitted_case"
"""The column of a prediction that has 1 on the dates which its fit has seen."""
_SITE_FACTS = ("elevation", "elev", "alt", "altitude", "station_height", "station_altitude")
# These name a dimension in some tables, fastuq's own among them, and a variable in others.
_POSSIBLE_DIMS = {*MODEL_NAMES, "id", "rule", "lag", "surface"}
_POSSIBLE_DIMS |= {"alpha", "quantile", "percentile", "threshold"}
_LABEL_ROLES = ("station", "latitude", "longitude", "lead", "member")


def word(name: str) -> str:
    """A column's name as roles spell it: `station_id` for "Station ID"."""
    return re.sub(r"[\s./-]+", "_", name.lower())


def time_word(name: str) -> str:
    """The `word` of a column of times, less its zone: `time` for "Time UTC"."""
    key = ZONE_IN_NAME.sub("", word(name))
    return _TIME_SYNONYMS.get(key, key) if key or word(name) == "utc" else word(name)


def classify(table: Table, header: Sequence[str], member_dim: str | None) -> None:
    """Give each of a table's columns its meaning: as the options state it, or as its name says."""
    _name_columns(table, header)
    options = table.options
    table.time, table.start, table.dims = (
        [_named(table, name, key) for name in items(options, key)]
        for key in ("time", "start", "dims")
    )
    for key in ("station", "latitude", "longitude", "lead"):
        given = options.get(key)
        if isinstance(given, str) and not (key == "lead" and given[:1].isdigit()):
            table.labels[key] = _named(table, given, key)
    if member_dim in table.names:
        table.labels["member"] = str(member_dim)
    if options.get("window") in table.names:
        table.windows.append(options["window"])
    table.ensembles = _stated_ensembles(table)
    variables = [_named(table, name, "variables") for name in items(options, "variables")]
    taken = Counter(chain(table.label_columns, variables, *table.ensembles.values()))
    if twice := [name for name, count in taken.items() if count > 1]:
        raise table.error(f"the options give the column {twice[0]!r} two meanings")
    free = [n for n, title in zip(table.names, header, strict=True) if title and n not in taken]
    table.ensembles = table.ensembles or _numbered_ensembles(free)
    members = dict.fromkeys(chain(*table.ensembles.values()))
    free = [name for name in free if name not in members]
    _find_times(table, free)
    _find_labels(table, [name for name in free if name not in table.time + table.start])
    labels = set(table.label_columns)
    table.values = [*members, *variables, *(name for name in free if name not in labels)]
    in_a_column = "member" if "member" in table.dims else table.labels.get("member")
    if table.ensembles and in_a_column:
        raise table.error(
            f"members are both in the column {in_a_column!r} and in columns such as "
            f"{next(iter(members))!r}; rename the first, or name the others as with "
            f"{option('variables', ','.join(list(members)[:2]))}"
        )


def _name_columns(table: Table, header: Sequence[str]) -> None:
    """Split titles such as "rain (mm)" into name and units, unless two would then be one name."""
    titles = [title or f"column {number}" for number, title in enumerate(header, 1)]
    if twice := [title for title, count in Counter(titles).items() if count > 1]:
        raise table.error(f"the header has two columns called {twice[0]!r}; rename one")
    found = [_WITH_UNITS.fullmatch(title) for title in titles]
    bare = Counter(each[1] if each else title for each, title in zip(found, titles, strict=True))
    for title, each in zip(titles, found, strict=True):
        if each and bare[each[1]] == 1:
            title = each[1]
            table.units[title] = (each[2] or each[3]).strip()
        table.names.append(title)


def _named(table: Table, given: str, key: str) -> str:
    """The column that the option `key` names, with its units or without."""
    bare = _WITH_UNITS.fullmatch(given)
    for name in (given, bare and bare[1]):
        if name in table.names:
            return str(name)
    raise table.error(
        f"the option {key} names the column {given!r}, but the header has {table.listed()}"
    )


def _find_times(table: Table, free: list[str]) -> None:
    """The columns of init time and valid time that no option names."""
    # Of two columns for one time, that in UTC is taken, and else the one that names no zone.
    ranked = sorted(free, key=lambda name: ("utc" in word(name), time_word(name) == word(name)))
    words = {time_word(name): name for name in (*free, *ranked)}
    times, starts = (_with_role(words, kind) for kind in ("time", "start"))
    if not table.time and len(times) == 2:
        valid = [key for key in times if key in VALID_TIME_NAMES]
        if len(valid) == 1 and "time" in times and not (starts or table.start):
            starts = ["time"]  # As cfgrib and fastuq write them.
        times = valid or times
    for key, found, stated in (("time", times, table.time), ("start", starts, table.start)):
        if len(found) > 1 and not stated:
            one, other = (words[each] for each in found[:2])
            raise table.error(
                f"{one!r} and {other!r} could each be a row's {key}; choose with {option(key, one)}"
            )
    is_lone = len(times + starts) == 1 and not (table.time or table.start)
    if starts and not table.start:
        # Beside a whole init time, a plain `hour` may as well be that of the valid time.
        table.start = _with_clock(words, starts[0], is_lone and starts[0].endswith("date"))
    if times and not table.time:
        table.time = _with_clock(words, times[0], is_lone)
    elif not (table.time or table.start):
        parts = {
            part: next(words[key] for key in keys if key in words)
            for part, keys in TIME_PARTS.items()
            if not words.keys().isdisjoint(keys)
        }
        if {"month", "day"} <= parts.keys():
            parts.pop("day of the year", None)
        elif "day of the year" in parts:
            parts = {part: name for part, name in parts.items() if part not in ("month", "day")}
        if "year" in parts and parts.keys() & {"month", "day of the year"}:
            table.time = list(parts.values())


def _with_role(words: dict[str, str], kind: str) -> list[str]:
    """The words for times of one kind, less those like `init_time` that go with an `init_date`."""
    found = [key for key in words if role(key) == kind]
    return [k for k in found if not (k.endswith("time") and f"{k[:-4]}date" in found)]


def _with_clock(words: dict[str, str], key: str, is_lone: bool) -> list[str]:
    """A column of dates, and that of their times of day if there is one: `init_hour`, say."""
    stem = key.removesuffix("date").removesuffix("time")
    clocks = [f"{stem}time"] * key.endswith("date") + [f"{stem}hour", f"{stem}_hour"]
    clocks = [each for each in clocks + ["hour"] * is_lone if each in words][:1]
    stem = "" if is_lone and f"{stem}minute" not in words else stem
    finer = [each for each in (f"{stem}minute", f"{stem}second") if each in words]
    return [words[each] for each in (key, *clocks, *finer)]


def _find_labels(table: Table, free: list[str]) -> None:
    """Sort the remaining columns by the roles that their names have."""
    # A station's identifier comes before its name.
    for name in sorted(free, key=lambda name: word(name).endswith("name")):
        key = word(name)
        kind = role(key.removesuffix("_h"))
        if key == "window" or key.endswith("_window"):
            table.windows.append(name)
        elif key in (*_SITE_FACTS, FITTED_CASE) or key.endswith("_elevation"):
            table.facts.append(name)
        elif key in _POSSIBLE_DIMS:
            table.possible_dims.append(name)
        elif kind in _LABEL_ROLES and kind not in table.labels:
            table.labels[kind] = name
        elif kind == "station":
            table.facts.append(name)
        elif kind in (*_LABEL_ROLES, *VERTICAL_ROLES, "x", "y", "time", "start"):
            table.possible_dims.append(name)


def _stated_ensembles(table: Table) -> dict[str, list[str]]:
    """The columns of each variable that the option `members` gives."""
    groups: dict[str, list[str]] = {}
    for entry in entries(table.options, "members"):
        name, _, patterns = ("", "", entry) if entry in table.names else entry.rpartition("=")
        found = [each for item in split_items(patterns) for each in _matching(table, item)]
        groups[name] = list(dict.fromkeys([*groups.get(name, []), *found]))
    return {name or _ensemble_name(each, table.names): each for name, each in groups.items()}


def _matching(table: Table, item: str) -> list[str]:
    """The columns that a name, a pattern or FIRST:LAST stands for."""
    if item not in table.names:
        if matches := [name for name in table.names if fnmatchcase(name, item)]:
            return matches
        if item.count(":") == 1:
            ends = (table.names.index(_named(table, end, "members")) for end in item.split(":"))
            first, last = sorted(ends)
            return table.names[first : last + 1]
    return [_named(table, item, "members")]


def _numbered_ensembles(names: list[str]) -> dict[str, list[str]]:
    """Columns such as P1, P2, ... or t2m_member_0, t2m_member_1, ..., with no number left out."""
    groups: dict[str, dict[str, int]] = {}
    for name in names:
        if (found := _NUMBERED.fullmatch(name)) and _is_for_members(_last_word(found[1])):
            groups.setdefault(found[1], {})[name] = int(found[2])
    ensembles: dict[str, list[str]] = {}
    for numbers in groups.values():
        first = min(numbers.values())
        is_whole = sorted(numbers.values()) == list(range(first, first + len(numbers)))
        if first < 2 and len(numbers) > 1 and is_whole:
            ensembles[_ensemble_name([*numbers], [*names, *ensembles])] = sorted(
                numbers, key=numbers.__getitem__
            )
    return ensembles


def _last_word(stem: str) -> str:
    return word(stem).strip("_").rpartition("_")[2]


def _is_for_members(stem: str) -> bool:
    return stem in _MEMBER_WORDS or role(stem) == "member"


def member_numbers(members: list[str]) -> list[int] | None:
    """The numbers of columns that differ only by one, such as P1 and P2."""
    found = [each for name in members if (each := _NUMBERED.fullmatch(name))]
    numbers = [int(each[2]) for each in found]
    is_series = len(set(numbers)) == len(members) and len({each[1] for each in found}) == 1
    return numbers if is_series else None


def _ensemble_name(members: list[str], taken: list[str]) -> str:
    """What numbered columns have in common, less a word for members: t2m for t2m_member_1."""
    stem = members[0].rstrip("0123456789").rstrip(" ._-") if member_numbers(members) else ""
    if role(last := _last_word(stem)) == "member":
        stem = stem[: -len(last)].rstrip(" ._-")
    name = stem or "forecast"
    while name in taken:
        name += "_members"
    return name
