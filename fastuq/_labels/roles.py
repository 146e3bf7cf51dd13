"""What a coordinate means, from its name and its CF attributes."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterable, Mapping

import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.frame import WINDOW_TITLE, Frame, Labelled, describe_sizes
from fastuq._labels.units import seconds_in, symbol

MEMBER_NAMES = ("number", "realization", "member", "ensemble_member", "ensemble", "ens", "sample")
MODEL_NAMES = ("model", "source_id")
VALID_TIME_NAMES = (
    *("valid_time", "validtime", "valid_date", "validdate", "valid_dttm"),
    *("verifying_time", "verification_time"),
)
LOOSE_TIME_NAMES = (
    "date_time",
    "timestamp",
    "obs_time",
    "observation_time",
    "valid_date",
    "validdate",
)
LOOSE_START_NAMES = ("init_date", "issue_time", "issue_date", "fcdate", "fcst_dttm", "base_time")
"""Tables head their times with these. Beside a usual name they may be mere notes."""
TIME_ROLES = frozenset({"time", "start", "lead"})
GEOGRAPHIC_ROLES = frozenset({"latitude", "longitude"})
GRID_ROLES = GEOGRAPHIC_ROLES | {"x", "y"}
VERTICAL_ROLES = frozenset({"pressure", "height", "depth", "vertical"})
PROJECTION_TEXTS = ("crs_wkt", "spatial_ref", "proj4", "proj4_params", "proj4text", "epsg_code")
"""The attributes in which a grid mapping spells out its projection."""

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
    "latitude": ("lat", "latitude", "lats", "latitudes", "nav_lat"),
    "longitude": ("lon", "longitude", "lons", "longitudes", "long", "lng", "nav_lon"),
    "time": ("time", "date", "datetime", *VALID_TIME_NAMES, *LOOSE_TIME_NAMES),
    "start": (
        *("forecast_reference_time", "reference_time", "reftime", "init_time", "init"),
        *("initial_time", "initialization_time", "start_time", "start", "indexing_time"),
        *LOOSE_START_NAMES,
    ),
    "lead": ("step", "prediction_timedelta", "lead_time", "forecast_period", "lead", "leadtime"),
    "pressure": (
        *("level", "plev", "pressure", "pressure_level"),
        *("isobaricinhpa", "isobaricinpa", "isobaric", "levelist"),
    ),
    "height": ("height", "heightaboveground"),
    "depth": ("depth",),
    "vertical": ("lev", "z", "altitude", "hybrid", "model_level"),
    "y": ("y", "rlat"),
    "x": ("x", "rlon"),
}
_BY_NAME = {name: role for role, names in _NAMES.items() for name in names}
_STATION = re.compile(
    r"(station|site|stn|stid|location|gauge|wmo|icao|wigos)s?(_?(id|name|code|number|no))?|s?id"
)
# Further names for a lead. They are leads only if they hold numbers or durations.
_OTHER_LEAD_NAMES = re.compile(
    r"(lead(_?time)?|step|forecast|fcst|fc)_?(minute|hour|hr|day|week|month)s?|f(hr|hour)s?"
    r"|((forecast|fcst)_)?(horizon|lead)s?|(minute|hour|day|week|month|step)s?_ahead|f[ht]|fxx"
    r"|tau|[fl]time|f(ore)?ca?st_?(step|range|time|length|offset|period)s?"
)
_OTHER_MEMBER_NAMES = re.compile(
    r"reali[sz]ations?|samples|variant_label|perturbation(_?number)?"
    r"|(ens(emble)?_?)?(mem|mbr|members?)(_?(id|index|number))?|ens(emble)?(_?\d|_id|_index)"
)
_DEGREES = re.compile(r"degrees?_?(?:(n|north|south)|e|east|w|west)")
_CLUES = (
    "standard_name",
    "units",
    "cf_role",
    "axis",
    "positive",
    "long_name",
    "_CoordinateAxisType",
)
_NO_CLUES = ("",) * len(_CLUES)


def role(name: Hashable, coord: xr.Variable | xr.DataArray | None = None) -> str | None:
    """The meaning of a coordinate, or None.

    One of member, latitude, longitude, y, x, time, start, lead, station, pressure, height, depth,
    vertical and window.
    """
    attrs = {} if coord is None else coord.attrs
    kind = "f" if coord is None else coord.dtype.kind
    clues = map(str, map(attrs.get, _CLUES, _NO_CLUES)) if attrs else _NO_CLUES
    return _role(str(name).lower(), kind, *clues)


@functools.lru_cache(maxsize=1024)
def _role(
    name: str,
    dtype_kind: str,
    standard_name: str,
    units: str,
    cf_role: str,
    axis: str,
    positive: str,
    long_name: str,
    axis_type: str,
) -> str | None:
    if long_name == WINDOW_TITLE:
        return "window"
    if name == "time" and (dtype_kind == "m" or (dtype_kind in "iuf" and seconds_in(units))):
        return "lead"  # GraphCast's time counts from the start.
    if standard_name in _BY_STANDARD_NAME:
        return _BY_STANDARD_NAME[standard_name]
    if degrees := _DEGREES.fullmatch(units.lower()):
        return "latitude" if degrees[1] else "longitude"
    vertical = _BY_NAME.get(name) == "vertical" or axis == "Z" or positive
    if vertical and symbol(units) in ("Pa", "hPa"):
        return "pressure"
    if name == "level" and symbol(units) == "m":  # As in NCEP's reanalyses.
        return {"up": "height", "down": "depth"}.get(positive, "vertical")
    if name in _BY_NAME:
        return _BY_NAME[name]
    is_called_lead = _OTHER_LEAD_NAMES.fullmatch(name) or long_name.lower().endswith("lead time")
    if dtype_kind in "iufm" and " since " not in units and is_called_lead:
        return "lead"
    if cf_role in ("timeseries_id", "station_id") or _STATION.fullmatch(name):
        return "station"
    if vertical:
        return "vertical"
    if axis == "E" or axis_type == "Ensemble" or _OTHER_MEMBER_NAMES.fullmatch(name):
        return "member"
    return {"T": "time", "X": "x", "Y": "y"}.get(axis)


def role_in(data: Labelled, name: Hashable) -> str | None:
    """The role of the coordinate or dimension `name` of `data`."""
    return role(name, _coords(data).get(name))


def names_with_role(data: Labelled, wanted: str) -> list[Hashable]:
    """The dimensions, with labels or without, then the other coordinates, that have a role."""
    coords = _coords(data)
    names = dict.fromkeys([*data.sizes, *coords])
    return [name for name in names if role(name, coords.get(name)) == wanted]


def _coords(data: Labelled) -> Mapping[Hashable, xr.Variable]:
    return data.coords if isinstance(data, Frame) else data.coords.variables


def with_role(frame: Frame, wanted: str) -> list[Hashable]:
    """The names of the coordinates with a role, dimensions first."""
    names = [name for name, coord in frame.coords.items() if role(name, coord) == wanted]
    return sorted(names, key=lambda name: name not in frame.sizes)


def member_dims(data: Labelled) -> list[Hashable]:
    """The dimensions that hold ensemble members. The usual names outrank the rarer spellings."""
    coords = _coords(data)
    usual = [
        dim
        for dim in data.sizes
        if str(dim).lower() in MEMBER_NAMES
        or (dim in coords and coords[dim].attrs.get("standard_name") == "realization")
    ]
    return usual or [dim for dim in data.sizes if role(dim, coords.get(dim)) == "member"]


def member_dim(data: Labelled, cure: str | None = None) -> Hashable:
    """The one member dimension. With none or several, a ValueError lists the dimensions."""
    found = member_dims(data)
    if len(found) == 1:
        return found[0]
    cure = cure or advice("name it with dim=", "name it with --member-dim")
    problem = f"{found} could each be" if found else "none has a usual name for"
    raise ValueError(
        f"of the dimensions {describe_sizes(data.sizes)}, {problem} the member dimension; {cure}"
    )


def is_grib_level(coord: xr.Variable) -> bool:
    """Whether a coordinate is a GRIB level. Kinds such as theta or soilLayer have no role."""
    return str(coord.attrs.get("long_name")).startswith("original GRIB coordinate for key: level(")


def is_grid_mapping(coord: xr.Variable) -> bool:
    """Whether a coordinate describes a projection, by CF's parameters or by a text such as WKT."""
    spelt_out = not coord.ndim and not coord.attrs.keys().isdisjoint(PROJECTION_TEXTS)
    return spelt_out or "grid_mapping_name" in coord.attrs


def is_station_dim(frame: Frame, dim: Hashable) -> bool:
    """Whether `dim` lists sites: by its name, or by a latitude and longitude along it alone."""
    roles = {role(name, coord) for name, coord in frame.coords.items() if coord.dims == (dim,)}
    return "station" in roles or role(dim) == "station" or roles >= GEOGRAPHIC_ROLES


def lists_cases(frame: Frame, dim: Hashable) -> bool:
    """Whether `dim` is one of times, members or models, and so no part of a grid."""
    return dim in MODEL_NAMES or role_in(frame, dim) in (*TIME_ROLES, "member")


def place_labels(
    variables: Mapping[Hashable, xr.Variable], fields: Iterable[Hashable], *, needed: bool = False
) -> list[Hashable]:
    """Those of a file's `fields` that in truth say where the others are: positions and identifiers.

    A float called `gauge` is a measurement. Unless positions are `needed`, those along times or
    members stay fields, since a storm's track is forecast, as do those with nothing beside them.
    """
    roles = {name: role(name, variables[name]) for name in fields}
    moving = () if needed else (*TIME_ROLES, "member")
    found = [
        name
        for name, kind in roles.items()
        if kind in GEOGRAPHIC_ROLES or (kind == "station" and variables[name].dtype.kind != "f")
        if not any(role(dim, variables.get(dim)) in moving for dim in variables[name].dims)
    ]
    return found if needed or len(found) < len(roles) else []
