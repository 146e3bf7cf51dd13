"""Find the member dimension of a file, and mark it so that `Samples` finds it too."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._reading.roles import role_in


def _candidates(array: xr.DataArray) -> list[Hashable]:
    """The dimensions that could hold members, by the strongest kind of evidence there is."""
    named = [dim for dim in array.dims if role_in(array, dim) == "member"]
    labelled = [
        coord.dims[0]
        for name, coord in array.coords.variables.items()
        if coord.ndim == 1
        and coord.attrs.get("standard_name") == "realization"
        and role_in(array, coord.dims[0]) is None
        and name not in array.dims
    ]
    described = (dim for dim in array.dims if role_in(array, dim) is None and _hinted(array[dim]))
    found = named or labelled or list(described)
    return [dim for dim in found if array.sizes[dim] > 1] or found[:1]


def _hinted(coord: xr.DataArray) -> bool:
    if coord.dtype.kind == "M" or isinstance(coord.to_index(), xr.CFTimeIndex):
        return False  # A "run" may also be a start time.
    if re.search(r"ensemble.?member|reali[sz]ation", str(coord.attrs.get("long_name")).lower()):
        return True
    variants = all(re.fullmatch(r"r\d+i\d+p\d+(f\d+)?", str(label)) for label in coord.values)
    return variants or str(coord.name).lower() in ("run", "runs")


def _marked(array: xr.DataArray) -> list[Hashable]:
    coords = array.coords.variables
    return [name for name, c in coords.items() if c.attrs.get("standard_name") == "realization"]


def mark_members(array: xr.DataArray, member_dim: str | None, path: str) -> xr.DataArray:
    """Give the member dimension, and nothing else, the standard name "realization"."""
    chosen: Hashable
    if member_dim is not None and (member_dim in array.dims or member_dim in array.coords):
        chosen = member_dim
    elif len(found := _candidates(array)) == 1:
        chosen = found[0]
    elif found:
        raise ValueError(
            f"{path}: the members of {array.name!r} could lie along "
            f"{' or '.join(map(repr, found))}; choose with --member-dim (member_dim= in Python)"
        )
    else:
        return array
    marked = _marked(array)
    if marked == [chosen]:
        return array
    if chosen in array.coords:
        array = array.copy(deep=False)
    else:
        array = array.assign_coords({chosen: np.arange(array.sizes[chosen])})
    coords = array.coords.variables
    for name in marked:
        del coords[name].attrs["standard_name"]
    coords[chosen].attrs["standard_name"] = "realization"
    return array


def member_name(array: xr.DataArray) -> Hashable | None:
    """The marked member dimension, else a scalar coordinate that labels a single member."""
    coords = array.coords.variables
    scalars = [
        name for name, c in coords.items() if not c.ndim and role_in(array, name) == "member"
    ]
    return next(iter(_marked(array) + scalars), None)
