"""Open a table as lazy fields on the dimensions that its columns of labels give."""

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.formats import ReadOptions
from fastuq._io.reading.lazy_array import Contents
from fastuq._io.reading.pieces import Coords
from fastuq._io.reading.rows import Rows
from fastuq._io.tables.columns import FITTED_CASE, member_numbers, word
from fastuq._io.tables.dimensions import column_labels, lay_out
from fastuq._io.tables.layout import ROLE_ATTRIBUTES, ROW, SITES, Layout, RowLabels
from fastuq._io.tables.parsing import Numbers, Table, parse
from fastuq._io.tables.table_options import entries, items
from fastuq._io.tables.time_columns import window_label
from fastuq._labels.case_dates import FITTED_CASES, as_runs, case_dates
from fastuq._labels.frame import WINDOW_LINK, WINDOW_TITLE, Frame
from fastuq._labels.quantity_table import is_marker, quantity_of
from fastuq._labels.roles import MODEL_NAMES, role
from fastuq._labels.units import same_units

_OBSERVED = re.compile(r"(.*_)?(obs|observations?|observed|truth)(_.*)?")
_MEMBER = "member"
_MOST_CLASSES = 100


def open_table(path: str, options: ReadOptions) -> list[Contents]:
    """The contents of each variable whose members are columns, and of all the others together."""
    table = parse(path, options.table, options.member_dim, options.store)
    layout = lay_out(table)
    ensembles = table.columns.ensembles
    members = {name for each in ensembles.values() for name in each}
    others = [name for name in table.columns.values if name not in members]
    coords, tables = _described(table, layout, others)
    tables |= {name: table for name in others if name not in table.text}
    if not (tables or members):
        raise table.columns.error(f"no column holds numbers; it has {table.columns.listed()}")
    units = _units(table, layout, ensembles | {name: [name] for name in tables})

    def numbers(name: str) -> Numbers:
        assume = options.assume
        stated = re.split(r"[][(),\s]+", str(assume.get(f"{name}.missing", "")))
        are_all = "none" in map(str.lower, [*stated, *items(options.table, "missing")])
        usual = quantity_of({"units": assume.get(f"{name}.units", units.get(name))}).markers
        own = pd.to_numeric(pd.Series(stated), errors="coerce").dropna() if any(stated) else ()
        markers = (*own, *(() if are_all else usual))
        columns = ensembles.get(name, [name])
        return Numbers(tables.get(name, table), columns, markers, are_all=are_all)

    singles = {name: numbers(name) for name in tables}
    everywhere, fewer = layout.rows(layout.dims), _repeated_columns(table, layout, singles)
    fitted = _fitted_cases(coords)
    groups: list[tuple[dict[str, Numbers], Coords]] = []
    for name, columns in ensembles.items():
        labels = member_numbers(columns) or columns
        member = xr.Variable([_MEMBER], labels, ROLE_ATTRIBUTES["member"])
        groups.append(({name: numbers(name)}, {_MEMBER: member}))
    groups += [(singles, {})] if singles else []
    parts = []
    for fields, own in groups:
        variables: Coords = {}
        for name, array in fields.items():
            rows = array.as_variable((ROW, _MEMBER), {}, {})
            rows = rows if name in ensembles else rows.isel({_MEMBER: 0})
            field = fewer.get(name, everywhere).spread(rows) if layout.dims else rows.isel({ROW: 0})
            field.attrs = fitted | ({"units": units[name]} if name in units else {})
            if (window := _window(table, layout, name)) is not None:
                field.attrs[WINDOW_LINK] = f"{name}_window"
                own[f"{name}_window"] = window
            variables[name] = field
        parts.append(Contents(variables | coords | own, {*coords, *own}, {}))
    return parts


def _described(table: Table, layout: Layout, others: list[str]) -> tuple[Coords, dict[str, Table]]:
    """The coordinates; and a table of each variable whose name might have been a dimension's."""
    columns, variables = table.columns, {}
    coords: Coords = {
        dim: xr.Variable([dim], labels.distinct, labels.attrs)
        for dim, labels in layout.dims.items()
        if dim != SITES or labels.attrs
    }
    station = [name for name in [columns.labels.get("station")] if name]
    times = [dim for dim, coord in coords.items() if role(dim, coord) in ("start", "lead")]
    for name, labels in layout.others.items():
        is_valid_time = labels.distinct.dtype.kind == "M"
        coords[name] = layout.coordinate(labels, times if is_valid_time else station)
    for name in columns.facts:
        coords[name] = layout.coordinate(column_labels(table, name), station)
    for name in [*columns.possible_dims, *others]:
        if name in layout.dims or name not in table.text:
            continue
        labels, kind = column_labels(table, name), role(word(name))
        if kind in ("time", "start"):  # Times that the options passed over.
            continue
        is_constant = labels.distinct.size == 1 < table.cells.length and (labels.codes == 0).all()
        is_class = kind is None and labels.distinct.size <= min(_MOST_CLASSES, layout.length // 10)
        if labels.distinct.dtype.kind != "U" and not is_constant:
            block = labels.values.astype(np.float64)[:, None]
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
        values = numbers.cells.column(name)
        values[is_marker(values, numbers.markers)] = np.nan
        labels[name] = RowLabels(*pd.factorize(values))
    needed = {name: layout.dims_of(own, fixed) for name, own in labels.items()}
    varying = set(versions) if table.columns.ensembles else set().union(*needed.values())
    fewer = {}
    for name, own in labels.items():
        is_observed, known = _OBSERVED.fullmatch(word(name)), own.codes >= 0
        spare = set(versions).difference(needed[name])
        if not is_observed:
            spare &= varying if own.distinct.size > 1 else set()
        for dim in spare & {*table.columns.dims, *(() if is_observed else MODEL_NAMES)}:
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
        word(column).removesuffix("s"): column
        for column in table.columns.values
        if column in table.text
    }
    is_lone = sum(not _OBSERVED.fullmatch(word(name)) for name in names) < 2
    for name, own in variables.items():
        stated = [table.columns.units[each] for each in own if each in table.columns.units]
        column = words.get(f"{word(name)}_unit") or words.get("unit")
        in_rows = column and _one_unit(table, layout, column)
        if in_rows and (is_lone or column != words.get("unit")):
            stated.insert(0, in_rows)
        if odd := [other for other in stated if not same_units(stated[0], other)]:
            raise table.columns.error(
                f"it gives {name!r} in different units, {stated[0]} and {odd[0]}; correct one"
            )
        if stated:
            units[name] = stated[0]
    for entry in sorted(entries(table.options, "units"), key=lambda entry: "=" in entry):
        name, _, unit = entry.rpartition("=")
        if name and name not in names:
            raise table.columns.error(
                f"the option units names {name!r}, but the variables are {', '.join(names)}"
            )
        units |= dict.fromkeys([name] if name else names, unit)
    return units


def _one_unit(table: Table, layout: Layout, column: str) -> str | None:
    """What a column of units holds. None if each entry along `parameter`, say, has its own."""
    first, *others = map(str, table.text[column].categories)
    odd = [number for number, other in enumerate(others, 1) if not same_units(first, other)]
    along = set(layout.dims_of(column_labels(table, column))) if odd else set()
    if not along <= set(table.columns.dims) & set(_versions(layout)):
        problem = f"but earlier rows are in {first}; convert all rows to one unit"
        raise table.cell_error(column, odd[0], problem)
    return None if odd else first


def _window(table: Table, layout: Layout, name: Hashable) -> xr.Variable | None:
    """The time window of a variable: as the options say, or its own column's, or the table's."""
    attrs, stated = {"long_name": WINDOW_TITLE}, table.options.get("window")
    spelling = "such as 6h, for totals, or 'mean over 24h'"
    if stated is not None and stated not in table.columns.windows:
        if (label := window_label(stated)) is None:
            raise table.columns.error(
                f"the option window is neither a column nor a window {spelling}"
            )
        return xr.Variable((), label, attrs)
    words = {word(column): column for column in table.columns.windows}
    column = stated or words.get(word(f"{name}_window")) or words.get("window")
    if column is None:
        return None
    labels = [window_label(text) for text in table.text[column].categories]
    if None in labels:
        raise table.cell_error(column, labels.index(None), f"which is no window {spelling}")
    return layout.coordinate(
        RowLabels.of_column(table.text[column].codes, np.array(labels, str), attrs)
    )
