"""Open a table as lazy fields on the dimensions that its columns of labels give."""

import contextlib
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice
from fastuq._engine.decoding import Decode
from fastuq._io.formats import ReadOptions
from fastuq._io.lazy_array import Contents, LazyArray, as_run, outer
from fastuq._io.reading.pieces import Coords
from fastuq._io.reading.rows import Rows
from fastuq._io.tables.columns import FITTED_CASE, member_numbers, word
from fastuq._io.tables.layout import ROW, SITES, Layout, RowLabels, column_labels, lay_out
from fastuq._io.tables.parsing import no_number, parse
from fastuq._io.tables.table import ROLE_ATTRIBUTES, Table
from fastuq._io.tables.table_options import entries, items
from fastuq._labels.case_dates import FITTED_CASES, as_runs, case_dates
from fastuq._labels.frame import WINDOW_LINK, WINDOW_TITLE, Frame
from fastuq._labels.preparing.assumptions import Assumptions
from fastuq._labels.quantity_table import is_marker, may_hold_marker, quantity_of
from fastuq._labels.roles import MODEL_NAMES, role
from fastuq._labels.units import duration_seconds, same_units
from fastuq._labels.windows import Window

_OBSERVED = re.compile(r"(.*_)?(obs|observations?|observed|truth)(_.*)?")
_MEMBER = "member"
_MOST_CLASSES = 100
_LIKELY_MARKERS = (
    *(-99, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -32768),
    *(9999, 9999.9, 99999),
)


def open_table(path: str, options: ReadOptions) -> list[Contents]:
    """The contents of each variable whose members are columns, and of all the others together."""
    table = parse(path, options.table, options.member_dim, options.store)
    layout = lay_out(table)
    members = {name for each in table.ensembles.values() for name in each}
    others = [name for name in table.values if name not in members]
    coords, sources = _coordinates(table, layout, others)
    sources |= {name: table for name in others if name not in table.text}
    if not (sources or members):
        raise table.error(f"no column holds numbers; it has {table.listed()}")
    units = _units(table, layout, table.ensembles | {name: [name] for name in sources})
    numbers = {
        name: Numbers(sources.get(name, table), name, units.get(name), options.assume)
        for name in (*table.ensembles, *sources)
    }
    places = _repeated_columns(table, layout, {name: numbers[name] for name in sources})
    fitted = _fitted_cases(coords)

    def contents(names: Iterable[str], own: Coords) -> Contents:
        fields: Coords = {}
        for name in names:
            rows = numbers[name].as_variable((ROW, _MEMBER), {}, {})
            rows = rows if name in table.ensembles else rows.isel({_MEMBER: 0})
            place = places.get(name) or layout.rows(layout.dims)
            field = fields[name] = place.spread(rows) if layout.dims else rows.isel({ROW: 0})
            field.attrs = fitted | ({"units": units[name]} if name in units else {})
            if (window := _window(table, layout, name)) is not None:
                field.attrs[WINDOW_LINK] = f"{name}_window"
                own[f"{name}_window"] = window
        return Contents(fields | coords | own, {*coords, *own}, {})

    parts = []
    for name, columns in table.ensembles.items():
        labels = xr.Variable(_MEMBER, member_numbers(columns) or columns, ROLE_ATTRIBUTES["member"])
        parts.append(contents([name], {_MEMBER: labels}))
    return [*parts, contents(sources, {})] if sources else parts


class Numbers(LazyArray):
    """The columns of one variable, as a (rows, columns) matrix with NaN for its markers.

    A cell that is no number, or that may or may not be a marker, is an error when it is read.
    """

    def __init__(self, table: Table, name: str, units: str | None, assume: Assumptions) -> None:
        self.table, self.cells, self.names = table, table.cells, table.ensembles.get(name, [name])
        stated = re.split(r"[][(),\s]+", str(assume.get(f"{name}.missing", "")))
        self.markers = list(pd.to_numeric(pd.Index(stated, object), errors="coerce").dropna())
        self.doubtful: list[float] = []
        """Numbers that may or may not be markers."""
        if "none" not in map(str.lower, [*stated, *items(table.options, "missing")]):
            self.markers += quantity_of({"units": assume.get(f"{name}.units", units)}).markers
            self.doubtful = [n for n in _LIKELY_MARKERS if n not in self.markers]
        self.edges = np.cumsum([0, *(block.shape[0] for block in self.cells.blocks)])
        self.columns = np.array([self.cells.number_columns.index(name) for name in self.names])
        self.shape, self.dtype = (self.cells.length, len(self.names)), np.dtype(np.float64)

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> list[Decode]:
        for name in filter(self.cells.faults.get, self.names):
            row, cell = self.cells.faults[name]
            raise self.table.row_error(row, f"has {cell!r} in {name!r}, {no_number(cell)}")
        return [partial(self._read_into, wanted[0], self.columns[wanted[1]], out)]

    def _read_into(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        owners = np.searchsorted(self.edges, rows, "right") - 1
        for owner in np.flatnonzero(np.bincount(owners)):
            own = as_run(np.flatnonzero(owners == owner))
            cells = outer([as_run(rows[own] - self.edges[owner]), as_run(columns)])
            out[own] = np.asarray(self.cells.blocks[owner])[cells]
        if may_hold_marker(out, self.markers):
            out[is_marker(out, self.markers)] = np.nan
        if may_hold_marker(out, self.doubtful):
            for column in columns[np.isin(out, self.doubtful).any(axis=0)]:
                self._refuse_likely_markers(self.cells.number_columns[column])

    def _refuse_likely_markers(self, name: str) -> None:
        """One above -999 is a real value if the column has both smaller and larger ones."""
        values = self.cells.numbers(name)
        others = values[~np.isin(values, self.doubtful) & ~is_marker(values, self.markers)]
        for marker in self.doubtful:
            is_real = marker > -999 and (others < marker).any() and (others > marker).any()
            if marker in values and not is_real:
                cure = advice("assume={{'missing': {!r}}}", "--assume missing={}")
                raise self.table.row_error(
                    int(np.argmax(values == marker)),
                    f"has {marker} in {name!r}; say {cure.format(marker)} if that marks a missing "
                    f"value, or {cure.format('none')} if it is real"
                    + advice("", " (for --obs, --obs-assume)"),
                )


def _coordinates(
    table: Table, layout: Layout, others: list[str]
) -> tuple[Coords, dict[str, Table]]:
    """The coordinates, from the labels and from those of the `others` that hold text.

    A column such as `pressure` was read as text in case it was a dimension. Where it is a variable,
    it comes back second, as a table that holds just its numbers.
    """
    variables = {}
    coords: Coords = {
        dim: xr.Variable([dim], labels.distinct, labels.attrs)
        for dim, labels in layout.dims.items()
        if dim != SITES or labels.attrs
    }
    station = [name for name in [table.labels.get("station")] if name]
    times = [dim for dim, coord in coords.items() if role(dim, coord) in ("start", "lead")]
    for name, labels in layout.others.items():
        is_valid_time = labels.distinct.dtype.kind == "M"
        coords[name] = layout.coordinate(labels, times if is_valid_time else station)
    for name in table.facts:
        coords[name] = layout.coordinate(column_labels(table, name), station)
    for name in [*table.possible_dims, *others]:
        if name in layout.dims or name not in table.text:
            continue
        labels, kind = column_labels(table, name), role(word(name))
        if kind in ("time", "start"):  # Times that the options passed over.
            continue
        is_constant = labels.distinct.size == 1 < table.cells.length and (labels.codes == 0).all()
        is_class = kind is None and labels.distinct.size <= min(_MOST_CLASSES, layout.length // 10)
        if labels.distinct.dtype.kind != "U" and not is_constant:
            block = labels.at(labels.codes).astype(np.float64)[:, None]
            cells = replace(table.cells, number_columns=[name], blocks=[block])
            variables[name] = replace(table, cells=cells)
        # Remarks on single rows are left out, and so is an `id` that numbers the rows.
        elif is_class or len(layout.dims_of(labels)) <= (0 if kind == "station" else 1):
            coords[name] = layout.coordinate(labels)
    return coords, variables


def _fitted_cases(coords: Coords) -> dict[str, str]:
    """Take a prediction's `FITTED_CASE` out of its coordinates, and give it as an attribute."""
    seen = coords.pop(FITTED_CASE, None)
    if seen is None or (dates := case_dates(Frame({}, coords))) is None:
        return {}
    keys = np.unique(dates.values)
    return {FITTED_CASES: as_runs(keys, np.isin(keys, (dates * (seen == 1)).values))}


def _versions(layout: Layout) -> list[str]:
    """The dimensions that say neither when nor where: members, quantile levels, models and such."""
    dims = [dim for dim in layout.dims if dim != SITES]
    roles = {dim: role(word(dim), xr.Variable((), 0, layout.dims[dim].attrs)) for dim in dims}
    return [dim for dim in dims if roles[dim] in (None, "member")]


def _repeated_columns(table: Table, layout: Layout, columns: dict[str, Numbers]) -> dict[str, Rows]:
    """Where the rows go for each column that merely repeats along some of the `_versions`.

    One that is not named as an observation might be a forecast whose members agree, so it has to
    vary elsewhere, and another column along that dimension. Its gaps are filled from other members
    or quantile levels, but not from other models. No column's are filled along the option `dims`.
    """
    versions = _versions(layout)
    fixed = [dim for dim in layout.dims if dim not in versions]
    if not (versions and fixed):
        return {}
    labels = {}
    for name, numbers in columns.items():
        values = numbers.cells.numbers(name)
        values[is_marker(values, numbers.markers)] = np.nan
        labels[name] = RowLabels(*pd.factorize(values))
    needed = {name: layout.dims_of(own, fixed) for name, own in labels.items()}
    varying = set(versions) if table.ensembles else set().union(*needed.values())
    fewer = {}
    for name, own in labels.items():
        is_observed, known = _OBSERVED.fullmatch(word(name)), own.codes >= 0
        spare = set(versions).difference(needed[name])
        if not is_observed:
            spare &= varying if own.distinct.size > 1 else set()
        for dim in spare & {*table.dims, *(() if is_observed else MODEL_NAMES)}:
            rest = [each.codes[known] for other, each in layout.dims.items() if other != dim]
            copies = pd.DataFrame(np.transpose(rest)).value_counts()
            if (copies < layout.dims[dim].distinct.size).any():
                spare.remove(dim)
        if spare:
            fewer[name] = layout.rows([dim for dim in layout.dims if dim not in spare], known)
    return fewer


def _units(table: Table, layout: Layout, variables: dict[str, list[str]]) -> dict[str, str]:
    """By variable: the units in the options, or else in a column of units, or in the header."""
    units, names = {}, list(variables)
    words = {
        word(column).removesuffix("s"): column for column in table.values if column in table.text
    }
    is_lone = sum(not _OBSERVED.fullmatch(word(name)) for name in names) < 2
    for name, own in variables.items():
        stated = [table.units[each] for each in own if each in table.units]
        column = words.get(f"{word(name)}_unit") or words.get("unit")
        in_rows = column and _one_unit(table, layout, column)
        if in_rows and (is_lone or column != words.get("unit")):
            stated.insert(0, in_rows)
        if odd := [other for other in stated if not same_units(stated[0], other)]:
            raise table.error(
                f"it gives {name!r} in different units, {stated[0]} and {odd[0]}; correct one"
            )
        if stated:
            units[name] = stated[0]
    for entry in sorted(entries(table.options, "units"), key=lambda entry: "=" in entry):
        name, _, unit = entry.rpartition("=")
        if name and name not in names:
            raise table.error(
                f"the option units names {name!r}, but the variables are {', '.join(names)}"
            )
        units |= dict.fromkeys([name] if name else names, unit)
    return units


def _one_unit(table: Table, layout: Layout, column: str) -> str | None:
    """What a column of units holds. None if each entry along `parameter`, say, has its own."""
    first, *_ = texts = table.text[column].categories
    is_other = np.array([not same_units(first, each) for each in texts])
    if not is_other.any():
        return str(first)
    along = set(layout.dims_of(column_labels(table, column)))
    if not along <= set(table.dims) & set(_versions(layout)):
        problem = f"but earlier rows are in {first}; convert all rows to one unit"
        table.refuse_cells(column, is_other, problem)
    return None


def _window(table: Table, layout: Layout, name: Hashable) -> xr.Variable | None:
    """The time window of a variable: as the options say, or its own column's, or the table's."""
    attrs, stated = {"long_name": WINDOW_TITLE}, table.options.get("window")
    spelling = "such as 6h, for totals, or 'mean over 24h'"
    if stated is not None and stated not in table.windows:
        if not (label := _window_label(stated)):
            raise table.error(f"the option window is neither a column nor a window {spelling}")
        return xr.Variable((), label, attrs)
    words = {word(column): column for column in table.windows}
    column = stated or words.get(word(f"{name}_window")) or words.get("window")
    if column is None:
        return None
    labels = np.array([_window_label(text) for text in table.text[column].categories], str)
    table.refuse_cells(column, labels == "", f"which is no window {spelling}")
    return layout.coordinate(RowLabels.of(labels, attrs, table.text[column].codes))


def _window_label(text: str) -> str:
    """A window as labels spell it, or "" if `text` is none. A bare duration is a total's."""
    with contextlib.suppress(ValueError):
        window = Window.parse(text) or Window("sum", duration_seconds(text))
        return str(window) if window.seconds >= 0 else ""
    return ""
