"""What a coordinate means, from its name and its CF attributes."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable

import xarray as xr

from fastuq._labels.frame import Frame, Labelled, describe_sizes

MEMBER_NAMES = ("number", "realization", "member", "ensemble_member", "ensemble", "ens", "sample")
TIME_ROLES = frozenset({"time", "start", "lead"})
GEOGRAPHIC_ROLES = frozenset({"latitude", "longitude"})

_BY_STANDARD_NAME = {
    "realization": "member",
    "latitude": "latitude",
    "longitude": "longitude",
    "grid_latitude": "y",
    "grid_longitude": "x",
    "projection_y_coordinate": "y",
    "projection_x_coordinate": "x",
    "time": "time",
    "forecast_reference_time": "start",
    "forecast_period": "lead",
    "air_pressure": "pressure",
    "height": "height",
    "depth": "depth",
}
_NAMES = {
    "member": MEMBER_NAMES,
    "latitude": ("lat", "latitude", "lats", "nav_lat"),
    "longitude": ("lon", "longitude", "lons", "long", "nav_lon"),
    "time": ("time", "valid_time", "date", "datetime"),
    "start": (
        *("forecast_reference_time", "reference_time", "reftime", "init_time", "init"),
        *("initial_time", "initialization_time", "start_time", "start"),
    ),
    "lead": ("step", "prediction_timedelta", "lead_time", "forecast_period", "lead", "leadtime"),
    "pressure": ("level", "plev", "pressure", "pressure_level", "isobaricinhpa"),
    "height": ("height", "heightaboveground"),
    "depth": ("depth",),
    "vertical": ("lev", "z", "altitude", "hybrid", "model_level"),
    "y": ("y", "rlat"),
    "x": ("x", "rlon"),
}
_BY_NAME = {name: role for role, names in _NAMES.items() for name in names}
_STATION = re.compile(r"(station|site|stn|stid|location|gauge|wmo)s?(_?(id|name|code|number))?|id")
_DEGREES = re.compile(r"degrees?_?(?:(n|north)|e|east)")
_CLUES = ("standard_name", "units", "cf_role", "axis", "positive")


def role(name: Hashable, coord: xr.Variable | xr.DataArray | None = None) -> str | None:
    """The meaning of a coordinate, or None.

    One of member, latitude, longitude, y, x, time, start, lead, station, pressure, height, depth
    and vertical.
    """
    attrs = {} if coord is None else coord.attrs
    return _role(str(name).lower(), *[str(attrs.get(clue, "")) for clue in _CLUES])


@functools.lru_cache(maxsize=1024)
def _role(
    name: str, standard_name: str, units: str, cf_role: str, axis: str, positive: str
) -> str | None:
    if standard_name in _BY_STANDARD_NAME:
        return _BY_STANDARD_NAME[standard_name]
    if degrees := _DEGREES.fullmatch(units.lower()):
        return "latitude" if degrees[1] else "longitude"
    if name in _BY_NAME:
        return _BY_NAME[name]
    if cf_role == "timeseries_id" or _STATION.fullmatch(name):
        return "station"
    if axis == "Z" or positive:
        return "vertical"
    return {"T": "time", "X": "x", "Y": "y"}.get(axis)


def with_role(frame: Frame, wanted: str) -> list[Hashable]:
    """The names of the coordinates with a role, dimensions first."""
    names = [name for name, coord in frame.coords.items() if role(name, coord) == wanted]
    return sorted(names, key=lambda name: name not in frame.sizes)


def member_dims(data: Labelled) -> list[Hashable]:
    """The dimensions whose name or standard name says that they hold ensemble members."""
    coords = data.coords if isinstance(data, Frame) else data.coords.variables
    return [
        dim
        for dim in data.sizes
        if str(dim).lower() in MEMBER_NAMES or role(dim, coords.get(dim)) == "member"
    ]


def member_dim(data: Labelled, cure: str = "name it with dim=") -> Hashable:
    """The one member dimension. With none or several, a ValueError lists the dimensions."""
    found = member_dims(data)
    if len(found) == 1:
        return found[0]
    problem = f"{found} could each be" if found else "none has a usual name for"
    raise ValueError(
        f"of the dimensions {describe_sizes(data.sizes)}, {problem} the member dimension; {cure}"
    )


def is_station_dim(frame: Frame, dim: Hashable) -> bool:
    """Whether `dim` lists sites: by its name, or by a latitude and longitude along it alone."""
    roles = {role(name, coord) for name, coord in frame.coords.items() if coord.dims == (dim,)}
    return "station" in roles or role(dim) == "station" or roles >= GEOGRAPHIC_ROLES
