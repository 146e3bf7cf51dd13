"""Open a table as lazy fields on the dimensions that its columns of labels give."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._base.messages import warn
from fastuq._io.reading.lazy_array import Contents
from fastuq._io.reading.pieces import Coords
from fastuq._io.tables.columns import member_numbers, word
from fastuq._io.tables.dimensions import column_labels, lay_out
from fastuq._io.tables.layout import ROW, Layout, RowLabels, dimension_coords
from fastuq._io.tables.number_store import NumberStore
from fastuq._io.tables.parsing import Numbers, Table, parse
from fastuq._io.tables.table_options import TableOptions, entries, option
from fastuq._io.tables.time_columns import window_label
from fastuq._labels.frame import WINDOW_LINK, WINDOW_TITLE
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.roles import role
from fastuq._labels.units import same_units

_OBSERVED = re.compile(r"(.*_)?(obs|observations?|observed|truth)(_.*)?")
_MEMBER = "member"


def open_table(
    path: str, options: TableOptions, member_dim: str | None, store: NumberStore
) -> list[Contents]:
    """The contents of each variable whose members are columns, and of all the others together."""
    table = parse(path, options, member_dim, store)
    layout = lay_out(table)
    coords, plain = _described(table, layout)
    members = {name for each in table.columns.ensembles.values() for name in each}
    singles = [
        name for name in table.columns.values if name not in members and name not in table.text
    ]
    units = _stated_units(table, [*table.columns.ensembles, *plain, *singles])
    for name in singles:
        plain[name] = _rows_of(table, [name], units.get(name)).isel({_MEMBER: 0})
    if not plain and not members:
        raise table.columns.error(f"no column holds numbers; it has {table.columns.listed()}")
    groups: list[tuple[dict[str, xr.Variable], Coords]] = []
    for name, columns in table.columns.ensembles.items():
        labels = xr.Variable(
            [_MEMBER], member_numbers(columns) or columns, {"standard_name": "realization"}
        )
        groups.append(({name: _rows_of(table, columns, units.get(name))}, {_MEMBER: labels}))
    groups += [(plain, {})] if plain else []
    parts = []
    for fields, own in groups:
        variables: Coords = {}
        for name, rows in fields.items():
            field = _spread(table, layout, name, rows)
            field.attrs |= {"units": units[name]} if name in units else {}
            if (window := _window(table, layout, name)) is not None:
                field.attrs[WINDOW_LINK] = f"{name}_window"
                own[f"{name}_window"] = window
            variables[name] = field
        parts.append(Contents(variables | coords | own, {*coords, *own}, {}))
    return parts


def _rows_of(table: Table, columns: list[str], stated_units: str | None) -> xr.Variable:
    """Columns of numbers as a lazy (row, member) variable, with the units of their header."""
    units = {table.columns.units[name] for name in columns if name in table.columns.units}
    if len(units) > 1:
        raise table.columns.error(f"its members are in different units, {' and '.join(units)}")
    attrs: dict[str, object] = {"units": units.pop()} if units else {}
    markers = quantity_of({"units": stated_units} if stated_units else attrs).markers
    for name in columns:
        if kept := sorted(table.sentinels.get(name, set()) - set(markers)):
            warn(
                f"{table.columns.path}: {name!r} holds {kept[0]:g}, which is read as a number; if "
                f"it marks missing values, say so with {option('missing', f'{kept[0]:g}')}"
            )
            break
    return Numbers(table, columns, markers).as_variable((ROW, _MEMBER), attrs, {})


def _described(table: Table, layout: Layout) -> tuple[Coords, dict[str, xr.Variable]]:
    """The coordinates; and, by row, the variables whose names might have been dimensions'."""
    columns, coords, variables = table.columns, dimension_coords(layout), {}
    station = [name for name in [columns.labels.get("station")] if name]
    times = [dim for dim, coord in coords.items() if role(dim, coord) in ("start", "lead")]
    for name, labels in layout.others.items():
        is_valid_time = labels.distinct.dtype.kind == "M"
        coords[name] = layout.coordinate(labels, times if is_valid_time else station)
    for name in columns.facts:
        coords[name] = layout.coordinate(column_labels(table, name), station)
    for name in [*columns.possible_dims, *columns.values]:
        if name in layout.dims or name not in table.text:
            continue
        labels, kind = column_labels(table, name), role(word(name))
        if kind in ("time", "start"):  # Times that the options passed over.
            continue
        is_constant = labels.distinct.size == 1 < table.length and (labels.codes == 0).all()
        if labels.distinct.dtype.kind != "U" and not is_constant:
            variables[name] = xr.Variable([ROW], labels.values.astype(np.float64), labels.attrs)
        # Remarks on single rows are left out, and so is an `id` that numbers the rows.
        elif len(layout.dims_of(labels)) <= (0 if kind == "station" else 1):
            coords[name] = layout.coordinate(labels)
    return coords, variables


def _spread(table: Table, layout: Layout, name: str, rows: xr.Variable) -> xr.Variable:
    """A variable on the table's dimensions. Observations repeated for each member lose that one."""
    dims = list(layout.dims)
    if not dims:
        return rows.isel({ROW: 0})
    others = [dim for dim in dims if dim != table.columns.labels.get("member")]
    if others and others != dims and _OBSERVED.fullmatch(word(name)) and name not in table.faults:
        once = layout.rows(others).spread(rows)
        cells = tuple(layout.dims[dim].codes for dim in others)
        if np.array_equal(once.values[cells], rows.values, equal_nan=True):
            return once
    return layout.rows(dims).spread(rows)


def _stated_units(table: Table, names: list[str]) -> dict[str, str]:
    """By variable, the units that the options give, or else a column of units for a lone one."""
    units = {}
    is_lone = sum(not _OBSERVED.fullmatch(word(name)) for name in names) < 2
    for column, text in table.text.items():
        if is_lone and word(column) in ("unit", "units") and len(text.categories):
            first, *others = map(str, text.categories)
            if odd := next((other for other in others if not same_units(first, other)), None):
                warn(
                    f"{table.columns.path}: its rows are in different units, such as {first} and "
                    f"{odd}, and are read as if in one; select or convert them first"
                )
            else:
                units = dict.fromkeys(names, first)
    for entry in sorted(entries(table.options, "units"), key=lambda entry: "=" in entry):
        name, _, unit = entry.rpartition("=")
        if name and name not in names:
            raise table.columns.error(
                f"the option units names {name!r}, but the variables are {', '.join(names)}"
            )
        units |= dict.fromkeys([name] if name else names, unit)
    return units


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
