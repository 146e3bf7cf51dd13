"""Find the dimensions of a table, and the place of each row along them."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._labels.roles import VALID_TIME_NAMES, role
from fastuq._labels.time_units import duration_seconds
from fastuq._reading.pieces import with_gaps
from fastuq._reading.rows import Rows
from fastuq._reading.tables.columns import word
from fastuq._reading.tables.options import TableError, option
from fastuq._reading.tables.parsing import Table, as_numbers, no_number, title_advice
from fastuq._reading.tables.time_columns import dates_of, leads_of

ROW = "table row"
_ATTRIBUTES = {
    "time": {"standard_name": "time"},
    "start": {"standard_name": "forecast_reference_time"},
    "lead": {"standard_name": "forecast_period"},
    "member": {"standard_name": "realization"},
    "station": {"cf_role": "timeseries_id"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
}
# Stations that only their positions tell apart lie along this dimension.
_SITES = "site"


@dataclass(frozen=True)
class Labels:
    """A label for each row."""

    codes: np.ndarray
    """For each row, the position of its label in `distinct`, or -1 if it has none."""
    distinct: np.ndarray
    attrs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, values: np.ndarray, attrs: Mapping[str, str]) -> "Labels":
        """From a value for each row. Text keeps its order of appearance, and the rest is sorted."""
        codes, distinct = pd.factorize(values, sort=values.dtype.kind != "U")
        return cls(codes.astype(np.min_scalar_type(-distinct.size - 1)), distinct, attrs)

    @classmethod
    def of_column(
        cls, codes: np.ndarray, meanings: np.ndarray, attrs: Mapping[str, str]
    ) -> "Labels":
        """From each row's category, and what each category means. Two may mean the same."""
        labels = cls.of(meanings, attrs)
        return cls(
            np.append(labels.codes, labels.codes.dtype.type(-1))[codes], labels.distinct, attrs
        )

    @property
    def values(self) -> np.ndarray:
        return _taken(self.distinct, self.codes)


def _taken(distinct: np.ndarray, codes: np.ndarray) -> np.ndarray:
    padded = np.append(distinct, np.zeros(1, distinct.dtype))
    return with_gaps(np.asarray(padded[codes]), codes >= 0)


@dataclass
class Layout:
    """The labels of a table's rows, each by the name of its coordinate."""

    length: int
    dims: dict[str, Labels] = field(default_factory=dict)
    others: dict[str, Labels] = field(default_factory=dict)
    """Labels that do not tell rows apart, such as a station's position."""

    def rows(self, dims: Iterable[str]) -> Rows:
        """Where each row goes along some of the dimensions."""
        places: dict[Hashable, np.ndarray] = {dim: self.dims[dim].codes for dim in dims}
        return Rows((ROW,), places, {dim: self.dims[str(dim)].distinct.size for dim in places})

    def first_repeat(self, dims: list[str]) -> tuple[int, int] | None:
        """Two rows that have the same labels along `dims`, if any do."""
        if not dims:
            return (0, 1) if self.length > 1 else None
        return self.rows(dims).first_repeat()

    def coordinate(self, labels: Labels, along: Iterable[str] = ()) -> xr.Variable:
        """Labels over the fewest dimensions that determine them, and in any case `along` some."""
        dims, found = list(self.dims), None
        # Members go first, and stations last.
        for dim in sorted(set(dims) - set(along), key=self._rank):
            fewer = [other for other in dims if other != dim]
            if (simpler := self._spread(labels, fewer)) is not None:
                dims, found = fewer, simpler
        found = self._spread(labels, dims) if found is None else found
        assert found is not None  # No two rows share a cell of all the dimensions.
        return xr.Variable(dims, _taken(labels.distinct, found), labels.attrs)

    def _rank(self, dim: str) -> tuple[bool, bool, int]:
        attrs = self.dims[dim].attrs
        is_site = dim == _SITES or attrs == _ATTRIBUTES["station"]
        return attrs != _ATTRIBUTES["member"], is_site, list(self.dims).index(dim)

    def _spread(self, labels: Labels, dims: list[str]) -> np.ndarray | None:
        """The code of the label at each cell of `dims`; None if two rows disagree about one."""
        known = labels.codes >= 0
        codes, cells = labels.codes[known], tuple(self.dims[dim].codes[known] for dim in dims)
        spread = np.full([self.dims[dim].distinct.size for dim in dims], -1, codes.dtype)
        spread[cells] = codes if dims else codes.max(initial=-1)
        return spread if (spread[cells] == codes).all() else None


def lay_out(table: Table) -> Layout:
    """The layout of a table. Raises TableError unless its labels tell every row apart."""
    columns, layout = table.columns, Layout(table.length)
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
    _add_needed_dims(table, layout)
    return layout


def column_labels(table: Table, name: str, kind: str | None = None) -> Labels:
    """A column of text as labels: numbers if they all are, but identifiers are always text."""
    column = table.text[name]
    attrs = _ATTRIBUTES.get(
        kind or "", {"units": u} if (u := table.columns.units.get(name)) else {}
    )
    texts = np.array(column.categories, str)
    if kind == "station" or role(word(name)) == "station":
        return Labels(column.codes, texts, attrs)
    numbers, is_text = as_numbers(column.categories, table.options)
    if kind in ("latitude", "longitude"):
        if is_text.any():
            category = int(is_text.argmax())
            raise table.cell_error(name, category, no_number(str(texts[category])))
    elif is_text.any():
        return Labels(column.codes, texts, attrs)
    elif (
        all(text.lstrip("-").isdecimal() and len(text) < 16 for text in texts)
        and not np.isnan(numbers).any()
    ):
        numbers = numbers.astype(np.int64)
    return Labels.of_column(column.codes, numbers, attrs)


def _add_times(table: Table, layout: Layout) -> None:
    """The valid time as a dimension; or, where the table has starts or leads, those two."""
    columns = table.columns
    valid = dates_of(table, columns.time) if columns.time else None
    start = dates_of(table, columns.start) if columns.start else None
    valid_name, start_name = (
        names[0] if len(names) == 1 else default
        for names, default in ((columns.time, "time"), (columns.start, "start"))
    )
    lead_name, lead = _lead(table, valid is not None and start is not None)
    if valid is not None and lead is not None and start is None:
        if "time" not in table.options and word(valid_name) not in VALID_TIME_NAMES:
            raise columns.error(
                f"beside a lead, {valid_name!r} could be the start or the time that a row is for; "
                f"say which with {option('start', valid_name)}, or with the option time"
            )
        if lead.distinct.dtype.kind != "m":
            raise columns.error("leads in months need a column of starts beside them")
        start = valid - lead.values
    elif valid is not None and start is not None and lead is None:
        lead = Labels.of(valid - start, _ATTRIBUTES["lead"])
    # A row without a lead needs a valid time. With one, that may be blank.
    for dates, names in ((start, columns.start or columns.time), (valid, columns.time)):
        is_needed = dates is start or start is None or lead_name not in table.text
        if dates is not None and is_needed and np.isnat(dates).any():
            line = table.line(int(np.isnat(dates).argmax()))
            raise columns.error(f"line {line} has no time in {' and '.join(map(repr, names))}")
    if start is not None:
        layout.dims[start_name] = Labels.of(start, _ATTRIBUTES["start"])
    if lead is not None:
        layout.dims[lead_name] = lead
    if valid is not None:
        group = layout.dims if start is None else layout.others
        group[valid_name] = Labels.of(valid, _ATTRIBUTES["time"])


def _lead(table: Table, can_be_derived: bool) -> tuple[str, Labels | None]:
    name = table.columns.labels.get("lead")
    if name is None:
        if "lead" not in table.options:
            return "lead", None
        try:
            seconds = duration_seconds(table.options["lead"])
        except ValueError as error:
            raise table.columns.error(f"the option lead names no column, and {error}") from error
        one = np.array([round(seconds * 1e9)], "m8[ns]")
        return "lead", Labels(np.zeros(table.length, np.int8), one, _ATTRIBUTES["lead"])
    if (found := leads_of(table, name)) is not None:
        leads, attrs = found
        return name, Labels.of_column(table.text[name].codes, leads, _ATTRIBUTES["lead"] | attrs)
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


def _positions(table: Table, layout: Layout) -> dict[str, Labels]:
    """Latitude and longitude as two dimensions if they fill a grid, and otherwise as one."""
    names = [name for kind in ("latitude", "longitude") if (name := table.columns.labels.get(kind))]
    axes = {name: layout.others[name] for name in names}
    if len(axes) < 2 or any((labels.codes < 0).any() for labels in axes.values()):
        return axes
    latitude, longitude = axes.values()
    sites = Labels.of(
        latitude.codes.astype(np.int64) * longitude.distinct.size + longitude.codes, {}
    )
    is_grid = sites.distinct.size == latitude.distinct.size * longitude.distinct.size
    return axes if is_grid else {_SITES: sites}


def _repeat_error(table: Table, layout: Layout, repeat: tuple[int, int]) -> TableError:
    columns = table.columns
    if not layout.dims:
        return columns.error(
            f"no column says when or where a row is: the header, on line {table.header_line}, has "
            f"{columns.listed()}. Name the column of times with {option('time', 'NAME')}, or "
            f"another with the option station or dims. {title_advice(table.header_line)}"
        )
    one, other = repeat
    differing = [name for name, text in table.text.items() if text.codes[one] != text.codes[other]]
    key = "dims" if columns.time or columns.start else "time"
    return columns.error(
        f"lines {table.line(one)} and {table.line(other)} have the same "
        f"{' and '.join(map(repr, layout.dims))}; delete one, or name the column that tells them "
        f"apart, as with {option(key, next(iter(differing), 'NAME'))} or the option station"
    )


def dimension_coords(layout: Layout) -> dict[Hashable, xr.Variable]:
    """The labels along each dimension that has any."""
    return {
        dim: xr.Variable([dim], labels.distinct, labels.attrs)
        for dim, labels in layout.dims.items()
        if dim != _SITES or labels.attrs
    }
