"""Find the dimensions of a table, and lay its other labels out along them."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.pieces import with_gaps
from fastuq._io.reading.rows import Rows, too_many_points
from fastuq._io.tables.columns import word
from fastuq._io.tables.parsing import no_number, title_advice
from fastuq._io.tables.table import ROLE_ATTRIBUTES, Table
from fastuq._io.tables.table_options import TableError, option
from fastuq._io.tables.time_columns import refuse_unused_times, row_times
from fastuq._labels.roles import role
from fastuq._labels.sphere import cover_the_globe_as_radians

ROW = "table row"
SITES = "site"
"""Stations that only their positions tell apart lie along this dimension."""
_DITTO_MARKS = ('"', "''", "〃", "”")


@dataclass(frozen=True)
class RowLabels:
    """A label for each row."""

    codes: np.ndarray
    """For each row, the position of its label in `distinct`, or -1 if it has none."""
    distinct: np.ndarray
    attrs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, values: np.ndarray, attrs: Mapping[str, str], categories: np.ndarray | None = None
    ) -> "RowLabels":
        """From a value for each row, or for each category and the rows' `categories`."""
        codes, distinct = pd.factorize(values, sort=True)
        codes = np.append(codes, -1).astype(np.min_scalar_type(-distinct.size - 1))
        return cls(codes[:-1] if categories is None else codes[categories], distinct, attrs)

    def at(self, codes: np.ndarray) -> np.ndarray:
        """The labels that have these codes, with NaN or the like for -1."""
        padded = np.append(self.distinct, np.zeros(1, self.distinct.dtype))
        return with_gaps(np.asarray(padded[codes]), codes >= 0)


@dataclass
class Layout:
    """The labels of a table's rows, each by the name of its coordinate."""

    length: int
    dims: dict[str, RowLabels] = field(default_factory=dict)
    others: dict[str, RowLabels] = field(default_factory=dict)
    """Labels that do not tell rows apart, such as a station's position."""

    def rows(self, dims: Iterable[str], known: np.ndarray | None = None) -> Rows:
        """Where each row, or each `known` one, goes along some of the dimensions."""
        places: dict[Hashable, np.ndarray] = {dim: self.dims[dim].codes for dim in dims}
        if known is not None:
            places = {dim: np.where(known, codes, -1) for dim, codes in places.items()}
        return Rows((ROW,), places, {dim: self.dims[str(dim)].distinct.size for dim in places})

    def first_repeat(self, dims: Collection[str]) -> tuple[int, int] | None:
        """Two rows that have the same labels along `dims`, if any do."""
        if not dims:
            return (0, 1) if self.length > 1 else None
        return self.rows(dims).first_repeat()

    def coordinate(self, labels: RowLabels, along: Collection[Hashable] = ()) -> xr.Variable:
        """Labels on the fewest dimensions that determine them, besides those in `along`."""
        dims = self.dims_of(labels, along)
        return xr.Variable(dims, labels.at(self._spread(labels, dims)[0]), labels.attrs)

    def dims_of(self, labels: RowLabels, along: Collection[Hashable] = ()) -> list[str]:
        """The dimensions of the `coordinate`. Members are given up first, and stations last."""

        def rank(dim: str) -> tuple[bool, bool]:
            attrs = self.dims[dim].attrs
            is_site = dim == SITES or attrs == ROLE_ATTRIBUTES["station"]
            return attrs != ROLE_ATTRIBUTES["member"], is_site

        dims = list(self.dims)
        for dim in sorted(dims, key=rank):
            fewer = [other for other in dims if other != dim]
            if dim not in along and self._spread(labels, fewer)[1]:
                dims = fewer
        return dims

    def _spread(self, labels: RowLabels, dims: list[str]) -> tuple[np.ndarray, bool]:
        """The code of a label at each cell of `dims`, and whether all rows agree with that."""
        known = labels.codes >= 0
        codes, cells = labels.codes[known], tuple(self.dims[dim].codes[known] for dim in dims)
        spread = np.full([self.dims[dim].distinct.size for dim in dims], -1, codes.dtype)
        spread[cells] = codes if dims else codes.max(initial=-1)
        return spread, bool((spread[cells] == codes).all())


def lay_out(table: Table) -> Layout:
    """The layout of a table. Raises TableError unless its labels tell every row apart."""
    layout = Layout(table.cells.length)
    for name, times, attrs in row_times(table):
        # A valid time is a dimension only where there is no init time.
        is_derived = layout.dims and attrs == ROLE_ATTRIBUTES["time"]
        (layout.others if is_derived else layout.dims)[name] = RowLabels.of(times, attrs)
    layout.dims |= {name: column_labels(table, name) for name in table.dims}
    for kind in ("station", "member"):
        if name := table.labels.get(kind, ""):
            layout.dims[name] = column_labels(table, name, kind)
    positions = _positions(table)
    layout.others |= positions
    for name in filter(table.text.__contains__, layout.dims):
        problem = f"has no label in {name!r}, so it cannot be placed; fill it in, or delete the row"
        table.refuse_rows(layout.dims[name].codes < 0, problem)
        is_ditto = table.text[name].categories.isin(_DITTO_MARKS)
        table.refuse_cells(name, is_ditto, "a ditto mark; write the label out")
    if not layout.dims or layout.first_repeat(layout.dims):
        _add_needed_dims(table, layout, positions)
    refuse_unused_times(table)
    if excess := too_many_points(layout.rows(layout.dims).sizes, layout.length):
        raise table.error(
            f"the labels of its {layout.length:,} rows {excess}; round the times or the positions "
            "so that rows share them, or split the table"
        )
    return layout


def column_labels(table: Table, name: str, kind: str | None = None) -> RowLabels:
    """A column of text as labels: numbers if they all are, but identifiers are always text."""
    column, units = table.text[name], table.units.get(name)
    attrs = ROLE_ATTRIBUTES[kind] if kind else {"units": units} if units else {}
    texts = column.categories
    if kind == "station" or role(word(name)) == "station":
        if texts.str.fullmatch(r"\d+\.0").all():  # As pandas saves them.
            texts = texts.str.removesuffix(".0")
        return RowLabels(column.codes, np.array(texts, str), attrs)
    numbers, is_text = table.as_numbers(texts)
    if is_text.any():
        return RowLabels(column.codes, np.array(texts, str), attrs)
    is_whole = all(text.lstrip("-").isdecimal() and len(text) < 16 for text in texts)
    if is_whole and not np.isnan(numbers).any():
        numbers = numbers.astype(np.int64)
    return RowLabels.of(numbers, attrs, column.codes)


def _positions(table: Table) -> dict[str, RowLabels]:
    """The latitude and the longitude, as far as the table has them, by their columns' names."""
    found = {
        name: RowLabels.of(
            _degrees(table, name, kind), ROLE_ATTRIBUTES[kind], table.text[name].codes
        )
        for kind in ("latitude", "longitude")
        if (name := table.labels.get(kind))
    }
    bare = [name for name in found if name not in table.units]
    if len(bare) == 2 and cover_the_globe_as_radians(*(found[name].distinct for name in bare)):
        raise table.error(
            "its positions would just cover the globe if they were radians; state the units of "
            f"both in the header, as in '{bare[0]} (radians)' or '{bare[0]} (degrees)'"
        )
    return found


def _degrees(table: Table, name: str, kind: str) -> np.ndarray:
    """For each category of a column of latitudes or longitudes, the degrees north or east."""
    texts, units = table.text[name].categories, table.units.get(name, "")
    numbers, is_text = table.as_numbers(texts)
    if is_text.any():
        table.refuse_cells(name, is_text, no_number(texts[is_text][0]))
    if (is_far := np.abs(numbers) > (90 if kind == "latitude" else 720)).any():
        cure = f"if it marks a missing one, say so with {option('missing', texts[is_far][0])}"
        table.refuse_cells(name, is_far, f"which is no {kind}; {cure}")
    if re.fullmatch(r"rad(ian)?s?", units, re.I):
        return np.asarray(np.degrees(numbers))
    if re.search(r"mm|dms|min", units, re.I):
        raise table.error(f"{name!r} is in {units}; convert it to decimal degrees")
    if re.fullmatch(r"(deg(ree)?s?|°|.*[ _.+])?(w|west|s|south)(wards?)?", units, re.I):
        problem = f"though that is in {units}; count north and east, and drop those units"
        table.refuse_cells(name, numbers < 0, problem)
        return -numbers if kind == "latitude" else -numbers % 360
    return numbers


def _add_needed_dims(table: Table, layout: Layout, positions: dict[str, RowLabels]) -> None:
    """Make dimensions of as few as will do of the columns that may be ones, and of positions."""
    possible = {name: column_labels(table, name) for name in table.possible_dims}
    if any(labels.distinct.size > 1 for labels in layout.dims.values()):
        # A column that differs in every row numbers the rows, or is a variable.
        possible = {n: each for n, each in possible.items() if each.distinct.size < layout.length}
    if "station" not in table.labels:
        possible |= _grid_or_sites(positions)
    possible = {name: labels for name, labels in possible.items() if (labels.codes >= 0).all()}
    layout.dims |= possible
    if repeat := layout.first_repeat(layout.dims):
        raise _repeat_error(table, layout, *repeat)
    for name in reversed(possible):
        if len(layout.dims) > 1 and not layout.first_repeat([d for d in layout.dims if d != name]):
            del layout.dims[name]
    for name in layout.dims:
        layout.others.pop(name, None)


def _grid_or_sites(positions: dict[str, RowLabels]) -> dict[str, RowLabels]:
    """Latitude and longitude as two dimensions if they fill a grid, and otherwise as one."""
    if len(positions) < 2 or any((labels.codes < 0).any() for labels in positions.values()):
        return positions
    north, east = positions.values()
    sites = RowLabels.of(north.codes.astype(np.int64) * east.distinct.size + east.codes, {})
    is_grid = sites.distinct.size == north.distinct.size * east.distinct.size
    return positions if is_grid else {SITES: sites}


def _repeat_error(table: Table, layout: Layout, one: int, other: int) -> TableError:
    """For two rows that nothing tells apart."""
    if not layout.dims:
        return table.error(
            f"no column says when or where a row is: the header, on line {table.header_line}, has "
            f"{table.listed()}. Name the column of times with {option('time', 'NAME')}, or "
            f"another with the option station or dims. {title_advice(table.header_line)}"
        )
    differing = [name for name, text in table.text.items() if text.codes[one] != text.codes[other]]
    key = "dims" if table.time or table.start else "time"
    return table.error(
        f"lines {table.line(one)} and {table.line(other)} have the same "
        f"{' and '.join(map(repr, layout.dims))}; delete one, or name the column that tells them "
        f"apart, as with {option(key, next(iter(differing), 'NAME'))} or the option station"
    )
