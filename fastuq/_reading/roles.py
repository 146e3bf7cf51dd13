"""Roles of coordinates, with the further spellings that files use for members and models."""

import re
from collections.abc import Hashable

import xarray as xr

from fastuq._labels import roles

TIME_ROLES = ("start", "lead", "time")
GRID_ROLES = ("latitude", "longitude", "x", "y")

_MEMBER = re.compile(
    r"reali[sz]ations?|samples|variant_label|perturbation(_?number)?"
    r"|(ens(emble)?_?)?(mem|mbr|members?)(_?(id|index|number))?|ens(emble)?(_?\d|_id|_index)"
)


def role(name: Hashable, variable: xr.Variable | None) -> str | None:
    """The role of a coordinate, or of a dimension without one."""
    if known := roles.role(name, variable):
        return known
    attrs = {} if variable is None else variable.attrs
    is_ensemble_axis = attrs.get("axis") == "E" or attrs.get("_CoordinateAxisType") == "Ensemble"
    if is_ensemble_axis or _MEMBER.fullmatch(str(name).lower()):
        return "member"
    return "model" if name in ("model", "source_id") else None


def role_in(data: xr.Dataset | xr.DataArray, name: Hashable) -> str | None:
    """The role of the coordinate or dimension `name` of `data`."""
    return role(name, data.coords.variables.get(name))


def names_with_role(data: xr.Dataset | xr.DataArray, wanted: str) -> list[Hashable]:
    """The dimensions, with labels or without, then the other coordinates, that have a role."""
    coords = dict(data.coords.variables)
    names = dict.fromkeys([*data.dims, *coords])
    return [name for name in names if role(name, coords.get(name)) == wanted]
