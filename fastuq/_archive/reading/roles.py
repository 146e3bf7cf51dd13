"""What a coordinate stands for, judged from its attributes and then from its name."""

import re
from collections.abc import Hashable
from typing import Literal

import xarray as xr

Role = Literal["member", "model", "start", "lead", "time", "latitude", "longitude", "x", "y"]
TIME_ROLES = ("start", "lead", "time")
GRID_ROLES = ("latitude", "longitude", "x", "y")

_BY_STANDARD_NAME: dict[str, Role] = {
    "realization": "member",
    "forecast_reference_time": "start",
    "forecast_period": "lead",
    "time": "time",
    "latitude": "latitude",
    "longitude": "longitude",
    "projection_x_coordinate": "x",
    "projection_y_coordinate": "y",
    "grid_longitude": "x",
    "grid_latitude": "y",
}
_BY_NAME: dict[Role, str] = {
    "member": r"number|reali[sz]ations?|samples?|variant_label|perturbation(_?number)?"
    r"|(ens(emble)?_?)?(mem|mbr|members?)(_?(id|index|number))?|ens(emble)?(_?\d|_id|_index)?",
    "model": r"model|source_id",
    "start": r"(forecast_)?ref(erence)?_?time|init(ial|iali[sz]ation)?(_?(time|date))?|start_?date",
    "lead": r"step|prediction_timedelta|lead(_?time)?|forecast_period",
    "time": r"time|valid_?time",
    "latitude": r"lat|latitude",
    "longitude": r"lon|longitude",
    "x": r"x",
    "y": r"y",
}


def role(name: Hashable, variable: xr.Variable | None) -> Role | None:
    """The role of a coordinate, or of a dimension without one."""
    attrs = {} if variable is None else variable.attrs
    if (stated := _BY_STANDARD_NAME.get(str(attrs.get("standard_name")))) is not None:
        return stated
    if attrs.get("axis") == "E" or attrs.get("_CoordinateAxisType") == "Ensemble":
        return "member"
    if match := re.fullmatch(r"degrees?_?(n|north|e|east)", str(attrs.get("units")).lower()):
        return "latitude" if match[1][0] == "n" else "longitude"
    for candidate, pattern in _BY_NAME.items():
        if re.fullmatch(pattern, str(name).lower()):
            return candidate
    return None


def role_in(data: xr.Dataset | xr.DataArray, name: Hashable) -> Role | None:
    """The role of the coordinate or dimension `name` of `data`."""
    return role(name, data.coords.variables.get(name))


def with_role(data: xr.Dataset | xr.DataArray, wanted: Role) -> list[Hashable]:
    """The dimensions, then the other coordinates, that have a role."""
    names = dict.fromkeys([*data.dims, *data.coords])
    return [name for name in names if role_in(data, name) == wanted]
