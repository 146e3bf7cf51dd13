"""Write a Dataset as a table that spreadsheets, pandas and `open_forecast` can read."""

import os
import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import xarray as xr

from fastuq._base.arrays import box_shape, boxes
from fastuq._io.tables.columns import FITTED_CASE, word
from fastuq._labels.case_dates import fitted_cases
from fastuq._labels.frame import WINDOW_LINK, WINDOW_NOTE, Frame, is_window
from fastuq._labels.roles import is_grid_mapping, role
from fastuq._labels.times import lead_seconds, time_names, valid_dates
from fastuq._labels.units import duration_text, months_in, units_of
from fastuq._labels.windows import Window

_SLAB_CELLS = 1 << 17
_NAMED_ROLES = ("time", "start", "lead", "member", "station", "latitude", "longitude")
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA = re.compile(r"'*\s*[-=+@]")


def escaped(text: str) -> str:
    """Text for a cell. An apostrophe before what would be a formula keeps it text."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str) -> str:
    """The text that `escaped` was given."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_table(data: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a row for each point: its labels, then each variable. Lazy data is read in slabs.

    A variable or coordinate that lacks a dimension is repeated along it. Missing values are empty.
    """
    fields = {str(name): data.variables[name] for name in data.data_vars}
    sizes = {dim: size for field in fields.values() for dim, size in field.sizes.items()}
    columns = _label_columns(data, sizes) | {name: _spelt(v) for name, v in fields.items()}
    shape = tuple(sizes.values())
    with Path(path).open("wb") as file:
        file.write(b",".join(map(_cell, columns)) + b"\n")
        for box in boxes(shape, box_shape(shape, max(_SLAB_CELLS // len(columns), 1))):
            region = dict(zip(sizes, box, strict=True))
            cells = [_cells(column, region) for column in columns.values()]
            file.write(b"\n".join(map(b",".join, zip(*cells, strict=True))) + b"\n")


def _cells(column: xr.Variable, region: dict[Hashable, slice]) -> list[bytes]:
    """A column's text in each row of a region. A value that rows share is spelt once."""
    part = column.isel({dim: region[dim] for dim in column.dims})
    values = part.values
    if values.dtype.kind in "fiub":
        values = _number_cells(values.ravel()).reshape(values.shape)
    lengths = {dim: cut.stop - cut.start for dim, cut in region.items()}
    spread = xr.Variable(part.dims, values, fastpath=True).set_dims(lengths)
    return list(spread.values.ravel().tolist())


def _number_cells(numbers: np.ndarray) -> np.ndarray:
    """The shortest text that gives each number back, as NumPy spells it but many times sooner."""
    cells = np.empty(numbers.size, object)
    # orjson spells exponents, infinities and truth values in other ways.
    is_plain = np.zeros(numbers.size, bool)
    if numbers.dtype in (np.float32, np.float64, np.int32, np.int64):
        is_plain = ((np.abs(numbers) > 1.1e-4) & (np.abs(numbers) < 1e6)) | (numbers == 0)
        cells[:] = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    is_other = ~is_plain & ~np.isnan(numbers)
    cells[is_other] = numbers[is_other].astype(bytes)
    cells[np.isnan(numbers)] = b""
    return cells


def _label_columns(data: xr.Dataset, sizes: dict[Hashable, int]) -> dict[str, xr.Variable]:
    """The dimensions, the other coordinates and the time windows, with times spelt out."""
    coords = {
        name: coord.to_base_variable()
        for name, coord in data.coords.variables.items()
        if set(coord.dims) <= sizes.keys() and not is_grid_mapping(coord)
    }
    numbered = {dim: xr.Variable([dim], np.arange(size)) for dim, size in sizes.items()}
    labels = numbered | {name: coord for name, coord in coords.items() if not is_window(coord)}
    # Beside a lead, a column called "time" could be the start or the valid time.
    frame = Frame(sizes, coords)
    times = time_names(frame)
    if times.valid is None and times.lead in labels and (valid := valid_dates(frame)) is not None:
        labels["valid_time"] = valid
    windows = {}
    for name, field in data.data_vars.items():
        if (seen := fitted_cases(field)) is not None:
            labels[FITTED_CASE] = seen.astype(np.int32)
        if (link := field.attrs.get(WINDOW_LINK)) in coords:
            windows[f"{name}_window"] = coords[link]
        elif Window.parse(note := field.attrs.get(WINDOW_NOTE)):
            windows[f"{name}_window"] = xr.Variable((), note)
    first = next(iter(windows.values()), None)
    if first is not None and sum(map(first.equals, windows.values())) == len(data.data_vars):
        windows = {"window": first}
    labels |= windows.items()
    taken = {*labels, *data.data_vars}
    return {_title(name, coord, taken): _spelt(coord) for name, coord in labels.items()}


def _title(name: Hashable, coord: xr.Variable, taken: set[Hashable]) -> str:
    """A column's title, which says its role where only attributes did: `S` becomes `start`."""
    kind, title = role(name, coord), str(name)
    if kind in _NAMED_ROLES and role(word(title)) not in (kind, "time") and kind not in taken:
        title = str(kind)
        taken.add(kind)
    return (
        f"{title} ({units_of(coord)})" if kind == "lead" and months_in(units_of(coord)) else title
    )


def _spelt(coord: xr.Variable) -> xr.Variable:
    """Dates as ISO 8601, leads as "24h", and other text as cells. Numbers stay as they are."""
    if coord.dtype.kind in "fiub" and (
        coord.attrs.get("standard_name") != "forecast_period" or lead_seconds(coord) is None
    ):
        return coord
    values = coord.values
    if values.dtype.kind in "fium":
        values = np.asarray(lead_seconds(coord))
    codes, distinct = pd.factorize(values.ravel())
    if values.dtype.kind == "M":
        exact = (unit for unit in ("D", "s") if (distinct == distinct.astype(f"M8[{unit}]")).all())
        cells = distinct.astype(f"M8[{next(exact, 'ns')}]").astype(bytes).tolist()
    elif values.dtype.kind == "f":
        cells = [duration_text(seconds).encode() for seconds in distinct.tolist()]
    else:
        cells = [_cell(label) for label in distinct.tolist()]
    spelt = np.array([*cells, b""], object)[codes].reshape(coord.shape)
    return xr.Variable(coord.dims, spelt, fastpath=True)


def _cell(label: object) -> bytes:
    """A label as text that stays text, in quotation marks if it holds one, a comma or a break."""
    if hasattr(label, "isoformat"):
        label = label.isoformat()
    text = escaped(label.decode(errors="replace") if isinstance(label, bytes) else str(label))
    return ('"' + text.replace('"', '""') + '"' if re.search(r'[,"\r\n]', text) else text).encode()
