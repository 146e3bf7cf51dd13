"""Area-weighted means over any dimensions, accumulated region by region in float64.

A mean is Σ w·x / Σ w over the values that are not NaN, and NaN where there are none.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from fastuq._labels.frame import Frame
from fastuq._labels.roles import is_station_dim, role

Fields = dict[str, xr.Variable]

_PAIR = "sum and weight"


def weights(fields: xr.Dataset, dims: Sequence[str]) -> xr.Variable:
    """The cosine of latitude where `dims` has a latitude axis, plain or rotated, and else 1.

    Stations, reduced grids and map projections have no such axis, and their points count alike.
    """
    frame = Frame.of(fields)
    for name, coord in frame.coords.items():
        rotated = name == "rlat" or coord.attrs.get("standard_name") == "grid_latitude"
        on_axis = coord.ndim == 1 and coord.dims[0] in dims
        on_axis = on_axis and not is_station_dim(frame, coord.dims[0])
        if on_axis and (rotated or role(name, coord) == "latitude"):
            return xr.Variable(coord.dims, np.cos(np.deg2rad(coord.values.astype(float))))
    return xr.Variable((), 1.0)


def template(fields: xr.Dataset, dims: Sequence[str]) -> xr.Dataset:
    """The labels and attributes of the means."""
    varying = [name for name, coord in fields.coords.items() if set(coord.dims) & set(dims)]
    result = fields.drop_vars(varying).isel(dict.fromkeys(dims, 0)).astype(np.float64)
    by_area = weights(fields, dims).ndim > 0
    for field in result.data_vars.values():
        field.attrs["long_name"] = f"mean {field.attrs['long_name']}"
        field.attrs["mean_over"] = " ".join(dims)
        field.attrs["mean_weights"] = "cosine of latitude" if by_area else "equal"
        if any(role(dim, fields.variables.get(dim)) in ("x", "y") for dim in dims):
            field.attrs.pop("grid_mapping", None)
    return result


def sums(fields: Mapping[str, xr.Variable], dims: Sequence[str], weight: xr.Variable) -> Fields:
    """Each field's weighted sum and its sum of weights, along a new first dimension."""
    found = {}
    for name, field in fields.items():
        axes = field.get_axis_num(dims)
        known = ~np.isnan(field.values)
        spread = weight.set_dims(dict(field.sizes)).values
        with np.errstate(invalid="ignore"):
            pair = [np.sum(part, axes, where=known) for part in (field.values * spread, spread)]
        kept = [dim for dim in field.dims if dim not in dims]
        found[name] = xr.Variable([_PAIR, *kept], np.stack(pair))
    return found


def add(first: Fields, second: Fields) -> Fields:
    return {name: first[name] + second[name] for name in first}


def finish(fields: Fields) -> Fields:
    """The means, from the total of `sums`."""
    with np.errstate(invalid="ignore"):
        return {
            name: xr.Variable(pair.dims[1:], pair.values[0] / pair.values[1])
            for name, pair in fields.items()
        }
