"""One file as a list of lazy, decoded and labelled pieces."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from fastuq._labels.times import holds_dates
from fastuq._reading.formats import grib, netcdf3, stores
from fastuq._reading.lazy_array import naming
from fastuq._reading.paths import file_format
from fastuq._reading.roles import role
from fastuq._reading.times import decode_times

_COORDINATE_ROLES = ("member", "start", "lead", "time", "latitude", "longitude", "station")
_STATION_ROLES = ("timeseries_id", "station_id")
_STATION_NAMES = ("station_id", "station_name", "site_id", "wmo_id")


@dataclass(frozen=True)
class Piece:
    """Part of a variable, with the file that it lies in and the cell bounds of its coordinates."""

    array: xr.DataArray
    path: str
    bounds: dict[str, xr.Variable] = field(default_factory=dict)


def open_source(path: str, wanted: list[str] | None) -> list[xr.Dataset]:
    """Open one file or store. Coordinates are read, and fields are not."""
    kind = file_format(path)
    with naming(path):
        if kind == "NetCDF 3":
            netcdf3.check_complete(path)
        if kind == "GRIB":
            parts = grib.open_grib(path, wanted)
        else:
            parts = [stores.open_zarr(path) if kind == "Zarr" else stores.open_netcdf(path)]
        decoded = [decode_times(_find_coordinates(part), path) for part in parts]
    return [_label_times(_label_stations(_indexed(part))) for part in decoded]


def split(data: xr.Dataset, name: str, path: str) -> Piece:
    """Take one variable from an opened file."""
    array = data[name]
    named = (coord.encoding.get("bounds") for coord in array.coords.variables.values())
    return Piece(array, path, {key: data.variables[key] for key in named if key in data.variables})


def _find_coordinates(data: xr.Dataset) -> xr.Dataset:
    """Make coordinates of all that describes the fields, whether or not the file says so."""
    variables = data.variables
    described = set()
    for name, variable in variables.items():
        described.update(str(variable.attrs.get("grid_mapping", "")).replace(":", " ").split())
        if name not in data.coords and _describes(name, variable, data):
            described.add(str(name))
        bounds = variable.attrs.pop("bounds", None) or variable.attrs.pop("climatology", None)
        if bounds in variables:
            described.add(bounds)
            variable.encoding["bounds"] = bounds
            for key in {"units", "calendar"} & variable.attrs.keys():
                variables[bounds].attrs.setdefault(key, variable.attrs[key])
    described.update(map(str, data.coords))
    loaded = {name: _loaded(v) if name in described else v for name, v in variables.items()}
    return stores.unindexed(loaded, described, data.attrs)


def _indexed(data: xr.Dataset) -> xr.Dataset:
    return xr.Dataset(dict(data.data_vars.variables), dict(data.coords.variables), data.attrs)


def _describes(name: object, variable: xr.Variable, data: xr.Dataset) -> bool:
    if variable.dtype.kind in "SUOT" or {"cf_role", "grid_mapping_name"} & variable.attrs.keys():
        return True
    if name in _STATION_NAMES or str(name).endswith(("_bnds", "_bounds")):
        return True
    smaller = any(variable.ndim < other.ndim for other in data.data_vars.values())
    dated = " since " in str(variable.attrs.get("units"))
    return smaller and (dated or role(str(name), variable) in _COORDINATE_ROLES)


def _loaded(variable: xr.Variable) -> xr.Variable:
    """A coordinate in memory, with text as text, and free of the file's packing and codecs."""
    values = variable.values
    if values.dtype.kind in "SOT" and values.size:
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.flat]
        if all(isinstance(text, str) for text in texts):
            values = np.array([text.strip() for text in texts], dtype=str).reshape(values.shape)
    if "grid_mapping_name" in variable.attrs and not variable.ndim:
        values = np.array(0, np.int32)  # Only its attributes mean anything.
    encoding = {key: value for key, value in variable.encoding.items() if key == "bounds"}
    return xr.Variable(variable.dims, values, variable.attrs, encoding)


def _label_stations(data: xr.Dataset) -> xr.Dataset:
    """Label a bare station dimension with its identifiers, so that files match by station."""
    coords = data.coords.variables
    stated = [name for name, c in coords.items() if c.attrs.get("cf_role") in _STATION_ROLES]
    for name in [*stated, *(name for name in _STATION_NAMES if name in coords)]:
        ids = coords[name]
        if ids.ndim == 1 and ids.dims[0] not in data.coords and ids.to_index().is_unique:
            data = data.assign_coords({ids.dims[0]: ids.values})
    return data


def _label_times(data: xr.Dataset) -> xr.Dataset:
    """Label a bare time dimension with the dates along it, as WRF's `Time` needs."""
    for dim in data.dims:
        if dim not in data.coords and role(dim, None) == "time":
            along = [
                c for c in data.coords.variables.values() if c.dims == (dim,) and holds_dates(c)
            ]
            if len(along) == 1:
                data = data.assign_coords({dim: along[0].values})
    return data
