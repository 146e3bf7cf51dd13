"""Open files side by side, and take their fields out as lazy pieces with decoded labels."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fastuq._engine.threads import resolve_threads
from fastuq._io.formats import Format, ReadOptions, file_format
from fastuq._io.lazy_array import MOST_LABELS, Contents, UnreadableError, naming
from fastuq._io.reading.harmonise import STATION_NAMES, label_stations
from fastuq._io.reading.pieces import Coords, Piece, same_values, with_attrs
from fastuq._io.reading.rows import RAGGED_ATTRIBUTES, by_station_and_time
from fastuq._labels.frame import WINDOW_LINK, Frame, is_window
from fastuq._labels.locating import plain_labels
from fastuq._labels.preparing.assumptions import assume_attributes
from fastuq._labels.roles import TIME_ROLES, is_grid_mapping, names_with_role, place_labels, role
from fastuq._labels.times import (
    add_fractional_months,
    decode_dates,
    encodes_dates,
    holds_dates,
    seconds_between,
    time_names,
    whole_seconds,
)
from fastuq._labels.units import LONGEST_SECONDS, months_in, seconds_in
from fastuq._labels.windows import cf_cells

_COORDINATE_ROLES = ("member", "start", "lead", "time", "latitude", "longitude", "station")
_DESCRIBING_ATTRIBUTES = frozenset({"cf_role", *RAGGED_ATTRIBUTES})
_NAT = np.iinfo(np.int64).min


@dataclass(frozen=True)
class FileFields:
    """The lazy fields of a file, or of one group of its GRIB messages, with their labels."""

    path: str
    fields: dict[str, xr.Variable]
    coords: Coords
    """Decoded and in memory. Cell bounds are among them."""
    attrs: Mapping[str, object]
    names: list[Hashable]
    """Of all its variables, opened or not."""

    @classmethod
    def of(cls, data: xr.Dataset, aliases: Mapping[str, str]) -> "FileFields":
        """Those of an opened dataset, under such of their `aliases` as are free."""
        free = {name: alias for name, alias in aliases.items() if alias not in data}
        fields = {free.get(str(n), str(n)): v for n, v in data.data_vars.variables.items()}
        coords = {name: _loaded(coord) for name, coord in data.coords.variables.items()}
        return cls(data.encoding["sources"][0], fields, coords, data.attrs, list(data.variables))

    def piece(self, key: str, name: str) -> Piece:
        """The field `key` under the name `name`, with the coordinates that apply to it."""
        variable = self.fields[key]
        coords, bounds = _labels_of(variable, self.coords)
        named = {coords[n].encoding["bounds"]: cells for n, cells in bounds.items()}
        window = self.coords.get(str(variable.attrs.get(WINDOW_LINK)))
        if window is not None and is_window(window):
            coords[f"{name}_window"] = window
            variable = with_attrs(variable, {WINDOW_LINK: f"{name}_window"})
        lacked = {n: c for n, c in self.coords.items() if c.dims == (n,) and n not in coords}
        times = tuple(tuple(c.values) for n, c in lacked.items() if role(n, c) in TIME_ROLES)
        return Piece(name, variable, coords, self.path, named, times)


def _labels_of(field: xr.Variable, coords: Coords) -> tuple[Coords, Coords]:
    """The coordinates along a field's dimensions, but for windows, and the bounds of each."""
    dims = set(field.dims)
    own = {name: c for name, c in coords.items() if dims >= set(c.dims) and not is_window(c)}
    return own, {name: coords[c.encoding["bounds"]] for name, c in own.items() if c.encoding}


def _state_cells(name: str, field: xr.Variable, coords: Coords) -> None:
    """Give a field the layers and the time window that the bounds of its coordinates state."""
    own, bounds = _labels_of(field, coords)
    if not bounds:
        return
    linked = coords.get(str(field.attrs.get(WINDOW_LINK)))
    if linked is not None and is_window(linked):
        own[field.attrs[WINDOW_LINK]] = linked
    layers, window = cf_cells(field, Frame(dict(field.sizes), own), bounds)
    field.attrs |= layers
    if window is not None:
        coords[f"{name}_window"], field.attrs[WINDOW_LINK] = window, f"{name}_window"


def open_sources(paths: Sequence[str], options: ReadOptions) -> list[list[FileFields]]:
    """The fields of each file. Files open side by side if their formats allow it."""
    shared: Coords = {}

    def opened(path: str, kind: Format) -> list[FileFields]:
        with naming(path):
            return [_source(data, path, options, shared) for data in kind.open(path, options)]

    threads = min(len(paths), resolve_threads())
    if threads < 2:
        return [opened(path, file_format(path)) for path in paths]
    with ThreadPoolExecutor(threads, "fastuq-open") as pool:
        kinds = list(pool.map(file_format, paths))
        if all(kind.side_by_side for kind in kinds):
            return list(pool.map(opened, paths, kinds))
    return list(map(opened, paths, kinds))


def _source(data: Contents, path: str, options: ReadOptions, shared: Coords) -> FileFields:
    variables = dict(data.variables)
    described = _coordinate_names(variables, set(data.coords))
    fields = {str(name): v for name, v in variables.items() if name not in described}
    removed = assume_attributes(variables, fields, options.assume)
    described = [name for name in described if name not in removed]
    chosen = [field for name, field in fields.items() if options.wants(name)]
    needed = _needed({name: variables[name] for name in described}, chosen or [*fields.values()])
    for name in needed:
        if variables[name].size > MOST_LABELS:
            raise UnreadableError(
                f"{path}: {name!r} claims the shape {variables[name].shape}, so it may be corrupt; "
                f"the limit for a coordinate is {MOST_LABELS:,} values"
            )
    coords = _decode_times({name: _loaded(variables[name]) for name in needed}, fields, path)
    for name in filter(options.wants, fields):
        _state_cells(name, fields[name], coords)
    fields, coords = by_station_and_time(fields, label_stations(coords), path)
    coords = {name: _one_copy(name, coord, shared) for name, coord in _label_times(coords).items()}
    return FileFields(path, fields, coords, data.attrs, list(variables))


def _coordinate_names(variables: Coords, stated: set[Hashable]) -> list[Hashable]:
    """All that describes the fields, whether or not the file says so.

    This also moves each link to cell bounds from a variable's attributes to its encoding.
    """
    most_dims = max((v.ndim for name, v in variables.items() if name not in stated), default=0)
    if any(RAGGED_ATTRIBUTES & variable.attrs.keys() for variable in variables.values()):
        most_dims += 1  # The reports' one dimension stands for two.
    found = set(stated)
    for name, variable in variables.items():
        found.update(str(variable.attrs.get("grid_mapping", "")).replace(":", " ").split())
        if name not in stated and _describes(str(name), variable, variable.ndim < most_dims):
            found.add(name)
        bounds = variable.attrs.pop("bounds", None) or variable.attrs.pop("climatology", None)
        if isinstance(bounds, str) and bounds in variables:
            found.add(bounds)
            variable.encoding["bounds"] = bounds
    found.update(place_labels(variables, variables.keys() - found))
    return [name for name in variables if name in found]


def _describes(name: str, variable: xr.Variable, is_smaller: bool) -> bool:
    """Whether a variable that the file lists as data is a coordinate."""
    if variable.dtype.kind in "SUOT" or _DESCRIBING_ATTRIBUTES & variable.attrs.keys():
        return True
    if is_grid_mapping(variable) or name in STATION_NAMES or name.endswith(("_bnds", "_bounds")):
        return True
    if " since " in str(variable.attrs.get("units")):
        return is_smaller or role(name, variable) == "time"
    return is_smaller and role(name, variable) in _COORDINATE_ROLES


def _needed(coords: Coords, fields: list[xr.Variable]) -> list[Hashable]:
    """The coordinates that label these fields, and their bounds. The others are never read."""
    if any(RAGGED_ATTRIBUTES & coord.attrs.keys() for coord in coords.values()):
        return list(coords)
    dims = {dim for field in fields for dim in field.dims}
    own = {name: coord for name, coord in coords.items() if dims >= set(coord.dims)}
    bounds = {coord.encoding.get("bounds") for coord in own.values()}
    return [name for name in coords if name in own or name in bounds]


def _loaded(variable: xr.Variable) -> xr.Variable:
    """A coordinate in memory, with text as text, and free of the file's packing and codecs."""
    values = np.asarray(variable.values)
    if values.dtype.kind in "SOT" and values.size:
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.flat]
        if all(isinstance(text, str) for text in texts):
            values = plain_labels(np.array(texts, object)).reshape(values.shape)
    if is_grid_mapping(variable) and not variable.ndim:
        values = np.array(0, np.int32)  # Only its attributes mean anything.
    encoding = {key: value for key, value in variable.encoding.items() if key == "bounds"}
    return xr.Variable(variable.dims, values, variable.attrs, encoding, fastpath=True)


def _one_copy(name: Hashable, coord: xr.Variable, shared: Coords) -> xr.Variable:
    """Keep one copy of labels that file after file repeats, such as a grid's latitudes."""
    if not coord.ndim:
        return coord
    last = shared.setdefault(name, coord)
    if (last.dims, last.dtype) == (coord.dims, coord.dtype) and same_values(last, coord):
        coord = xr.Variable(coord.dims, last.values, coord.attrs, coord.encoding, fastpath=True)
    shared[name] = coord
    return coord


def _label_times(coords: Coords) -> Coords:
    """Label a bare time dimension with the dates along it, as WRF's `Time` needs."""
    along: dict[Hashable, list[xr.Variable]] = {}
    for coord in coords.values():
        if coord.ndim == 1 and coord.dims[0] not in coords and holds_dates(coord):
            along.setdefault(coord.dims[0], []).append(coord)
    return coords | {
        dim: xr.Variable([dim], dates[0].values)
        for dim, dates in along.items()
        if len(dates) == 1 and role(dim) == "time"
    }


def _decode_times(coords: Coords, fields: Mapping[str, xr.Variable], path: str) -> Coords:
    """`coords` with dates and durations in place of numbers. Their attributes may be changed.

    Fields keep their numbers, even with units such as days.
    """
    sizes = {dim: size for field in fields.values() for dim, size in field.sizes.items()}
    _mark_start_and_lead(Frame(sizes, coords))
    leads = {name for name, coord in coords.items() if role(name, coord) == "lead"}
    for name, coord in coords.items():
        if (bounds := coord.encoding.get("bounds")) not in coords:
            coord.encoding.clear()
            continue
        for key in {"units", "calendar"} & coord.attrs.keys():
            coords[bounds].attrs.setdefault(key, coord.attrs[key])
        if name in leads:
            leads.add(bounds)
    decoded = {name: _decoded(name, coord, name in leads, path) for name, coord in coords.items()}
    return _with_lead(Frame(sizes, _with_monthly_valid_time(Frame(sizes, decoded))))


def _mark_start_and_lead(frame: Frame) -> None:
    """Set the standard names of both. Beside an init time, a lone duration is the lead time."""
    coords = frame.coords
    starts, leads = names_with_role(frame, "start"), names_with_role(frame, "lead")
    if starts and not leads:
        leads = [
            dim
            for dim in frame.sizes
            if dim in coords and not role(dim, coords[dim]) and _is_duration(coords[dim])
        ]
    if len(leads) == 1 and leads[0] in coords and _is_duration(coords[leads[0]]):
        coords[leads[0]].attrs.setdefault("standard_name", "forecast_period")
    if len(starts) == 1 and starts[0] in coords:
        coords[starts[0]].attrs.setdefault("standard_name", "forecast_reference_time")


def _is_duration(coord: xr.Variable) -> bool:
    units = coord.attrs.get("units")
    return bool(seconds_in(units) or months_in(units))


def _decoded(name: Hashable, coord: xr.Variable, is_lead: bool, path: str) -> xr.Variable:
    if coord.dtype.kind not in "fiu":
        return coord
    units = coord.attrs.get("units")
    try:
        if encodes_dates(coord):
            values = decode_dates(coord)
        elif (is_lead or "timedelta" in str(coord.attrs.get("dtype"))) and seconds_in(units):
            values = _durations(coord.values, seconds_in(units) or 0)
        else:
            return coord
    except (ValueError, OverflowError) as error:
        calendar = coord.attrs.get("calendar", "standard")
        raise UnreadableError(
            f"{path}: cannot decode {name!r}, in {units!r} on the calendar {calendar!r}: {error}"
        ) from error
    spent = ("units", "calendar", "dtype")
    attrs = {key: value for key, value in coord.attrs.items() if key not in spent}
    # Without `fastpath`, xarray passes times through pandas, which costs more than decoding them.
    return xr.Variable(coord.dims, values, attrs, coord.encoding, fastpath=True)


def _durations(numbers: np.ndarray, unit_seconds: float) -> np.ndarray:
    """Durations, with NaT for NaN and for the integer in which xarray stores NaT."""
    seconds = np.where(numbers == _NAT, np.nan, numbers.astype(np.float64)) * unit_seconds
    if (np.abs(seconds) * 1e9 >= -float(_NAT)).any():
        raise OverflowError("a duration is longer than 292 years")
    return np.asarray(np.round(whole_seconds(seconds) * 1e9)).astype("m8[ns]")


def _with_lead(frame: Frame) -> Coords:
    """One run along its valid times gets its lead times, by which reports and fits know them."""
    (valid, start, lead), coords = time_names(frame), frame.coords
    if lead is not None or start is None or not frame.sizes.get(valid) or coords[start].ndim:
        return coords
    ends = coords[start], coords[valid]
    if not all(map(holds_dates, ends)) or len({type(end.values.flat[0]) for end in ends}) > 1:
        return coords
    if (abs(seconds := seconds_between(*ends)) >= LONGEST_SECONDS).any():
        return coords
    leads = xr.Variable([valid], _durations(seconds, 1), {"standard_name": "forecast_period"})
    return {"forecast_period": leads, **coords}


def _with_monthly_valid_time(frame: Frame) -> Coords:
    """A lead in months is no fixed duration, so its valid time is worked out here."""
    coords = frame.coords
    leads = names_with_role(frame, "lead")
    clocks = names_with_role(frame, "start") + names_with_role(frame, "time")
    if len(leads) != 1 or len(clocks) != 1 or not {*leads, *clocks} <= coords.keys():
        return coords
    start, lead = coords[clocks[0]], coords[leads[0]]
    months = months_in(lead.attrs.get("units"))
    if not months or start.dtype.kind not in "MO" or clocks[0] == "valid_time":
        return coords
    valid = xr.apply_ufunc(add_fractional_months, start, lead * months, keep_attrs=False)
    valid.attrs = {"standard_name": "time", "long_name": "valid time"}
    return {**coords, "valid_time": valid}
