"""A gridded forecast at the positions of stations."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Literal, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._labels.description import WIND_FRAME, Description
from fastuq._labels.dropping import constant_along, with_fixed_positions
from fastuq._labels.frame import Frame, broadcast, describe_sizes, is_window
from fastuq._labels.matcher import PREDICTOR, align_like
from fastuq._labels.preparing.combination import TERM, Combination
from fastuq._labels.preparing.grid_search import bilinear, nearest_on_axes, scattered
from fastuq._labels.quantity_table import is_direction
from fastuq._labels.roles import (
    TIME_ROLES,
    is_grid_mapping,
    lists_cases,
    place_labels,
    role,
    role_in,
)
from fastuq._labels.sphere import last_positions, position_names, refuse_bare_radians
from fastuq._labels.times import time_names
from fastuq._labels.units import in_degrees
from fastuq._labels.unread import with_values
from fastuq._labels.windows import Fields
from fastuq._labels.wording import examples

Sites: TypeAlias = xr.DataArray | xr.Dataset | pd.DataFrame
_Labelled = TypeVar("_Labelled", bound=xr.DataArray | xr.Dataset)
_CORRECTION_KM = 1.0
_OF_A_GRID = ("grid_mapping", "coordinates", "cell_measures")


def at_sites(
    data: Fields, sites: Sites, method: Literal["nearest", "bilinear"] = "nearest"
) -> Fields:
    """A gridded forecast at the positions of stations, ready to be paired with their observations.

    Distances are on the sphere, so either side may count longitudes from 0° or from 180° W. Lazy
    data stays lazy.

    Args:
        data: A DataArray or Dataset on any grid that has latitudes and longitudes.
        sites: The observations, or any DataArray, Dataset or DataFrame with a latitude and a
            longitude for each site. Sites that move, such as ships, are followed by valid time.
            If none moves by over 1 km, each has its last position throughout.
        method: "nearest" takes the nearest grid point. "bilinear" interpolates between four, and
            needs a grid with one axis of latitudes and one of longitudes.

    Returns:
        The data with the dimension and the labels of the sites in place of the grid's. A site
        outside the grid is NaN, with a RuntimeWarning.

    Raises:
        ValueError: A side states no positions, or the grid does not suit the method.
    """
    if method not in ("nearest", "bilinear"):
        raise ValueError(f"method must be 'nearest' or 'bilinear', not {method!r}")
    grid = list(grid_of(data, "the forecast").values())
    grid_dims = list(dict.fromkeys(dim for coord in grid for dim in coord.dims))
    places = _site_labels(sites, Frame.of(data, grid_dims))
    combination = _combination(grid, grid_dims, places, method)
    return in_place_of_grid(data, grid_dims, places, combination.apply, method)


def grid_of(data: xr.DataArray | xr.Dataset, subject: str) -> dict[Hashable, xr.Variable]:
    """The latitudes and the longitudes of a grid that does not move, in degrees and by name."""
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"{subject} must be a DataArray or Dataset, not {type(data).__name__}")
    frame = with_fixed_positions(Frame.of(_with_positions(data)))
    grid = {name: frame.coords[name] for name in _positions(frame, subject)}
    if not all(coord.ndim and coord.size for coord in grid.values()):
        raise ValueError(f"{subject} has a single latitude or longitude, and so no grid")
    if moving := [dim for each in grid.values() for dim in each.dims if lists_cases(frame, dim)]:
        raise ValueError(
            f"the latitudes and longitudes of {subject} change along {moving[0]!r}; take one grid "
            "at a time"
        )
    return grid


def in_place_of_grid(
    data: Fields,
    grid_dims: list[Hashable],
    places: Frame,
    move: Callable[[xr.Variable], xr.Variable],
    method: str,
) -> Fields:
    """`data` with `places` for its grid. `move` takes a field from the one to the other."""
    data = _with_positions(data)
    whole, kept = Frame.of(data), Frame.of(data, grid_dims)
    if shared := [dim for dim in places.sizes if dim in kept.sizes]:
        raise ValueError(
            f"the new positions lie along {shared[0]!r}, which is another dimension of the data, "
            f"{describe_sizes(kept.sizes)}; rename one of them"
        )
    coords = {name: coord for name, coord in kept.coords.items() if not is_grid_mapping(coord)}
    labels = xr.Coordinates(places.coords | coords, places.indexes | kept.indexes)

    def moved(field: xr.Variable) -> xr.Variable:
        if method != "nearest" and is_direction(field):
            cure = advice("at_sites with method='nearest'", "--at-sites nearest")
            raise ValueError(
                "directions cannot be interpolated or averaged, as 355° and 5° would give 180°; "
                f"use their two components, or {cure}"
            )
        values = move(field)
        values.attrs = {key: value for key, value in field.attrs.items() if key not in _OF_A_GRID}
        # The grid mapping is dropped, but a wind is still along that grid's axes.
        if Description("", field.attrs, whole).wind_frame:
            values.attrs[WIND_FRAME] = 1
        return values

    if isinstance(data, xr.DataArray):
        return with_values(data, moved(data.variable), labels)
    fields = {
        name: moved(field) if set(grid_dims) <= set(field.dims) else field
        for name, field in data.data_vars.variables.items()
        if set(grid_dims) <= set(field.dims) or set(grid_dims).isdisjoint(field.dims)
        if not is_grid_mapping(field)
    }
    result = xr.Dataset(fields, labels, data.attrs)
    result.encoding = dict(data.encoding)
    return result


def _with_positions(data: _Labelled) -> _Labelled:
    if isinstance(data, xr.Dataset):
        return data.set_coords(place_labels(data.variables, data.data_vars, needed=True))
    return data


def _positions(frame: Frame, subject: str) -> tuple[Hashable, Hashable]:
    latitude, longitude = position_names(frame)
    if latitude is None or longitude is None:
        raise ValueError(
            f"found no latitude and longitude for {subject} among the coordinates "
            f"{list(frame.coords)}; add them, under those names or with CF's units"
        )
    if (np.abs(frame.coords[latitude].values) > 90.001).any():
        raise ValueError(
            f"{latitude!r} of {subject} holds values beyond 90°; latitudes must be in degrees, "
            "not swapped with the longitudes, and NaN where they are unknown"
        )
    refuse_bare_radians(frame)
    return latitude, longitude


def _site_labels(sites: Sites, forecast: Frame) -> Frame:
    """The dimensions of the sites, with their positions and their other labels."""
    if isinstance(sites, pd.DataFrame):
        sites = _from_table(sites)
    if not isinstance(sites, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"sites must be a DataArray, Dataset or DataFrame, not {type(sites).__name__}"
        )
    whole = Frame.of(_with_positions(sites))
    names = _positions(whole, "the sites")
    clocks = {
        dim for name in time_names(whole) if name is not None for dim in whole.coords[name].dims
    }
    clocks = {dim for dim in clocks if role_in(whole, dim) != "station"}
    near, last = (last_positions(whole, clocks, km) for km in (_CORRECTION_KM, np.inf))
    if all(near[name].equals(last[name]) for name in last):
        whole.coords |= last
    dims = dict.fromkeys(d for name in names for d in whole.coords[name].dims if d not in clocks)
    places = Frame()
    places.extend(whole, dims)
    for name, coord in whole.coords.items():
        if is_window(coord) or role(name, coord) in TIME_ROLES:
            places.discard(name)
        elif name in names:
            places.coords[name] = _followed(name, whole, clocks, places, forecast)
        elif not coord.ndim and role(name, coord) == "station":
            places.coords[name] = coord
        elif set(coord.dims) - clocks == dims.keys() != set(coord.dims) and dims:
            with contextlib.suppress(ValueError):  # It changes, and the forecast has no times.
                places.coords[name] = _followed(name, whole, clocks, places, forecast)
    return places


def _from_table(table: pd.DataFrame) -> xr.Dataset:
    """A row for each site. A column of identifiers labels them if the index does not."""
    named = [column for column in table if role(column) == "station"]
    if named and table.index.name is None:
        table = table.set_index(named[0])
    dim = table.index.name or "station"
    columns = {name: (dim, table[name].to_numpy()) for name in table if name != dim}
    return xr.Dataset(coords={dim: table.index.to_numpy(), **columns})


def _followed(
    name: Hashable, sites: Frame, clocks: set[Hashable], places: Frame, forecast: Frame
) -> xr.Variable:
    """A label of the sites: fixed if it is, or else at the forecast's times."""
    coord = sites.coords[name]
    if (fixed := constant_along(coord, *clocks)) is not None:
        return fixed
    times = {n: sites.coords[n] for n in time_names(sites) if n is not None}
    track = xr.DataArray(coord, {n: c for n, c in times.items() if set(c.dims) <= set(coord.dims)})
    aligned = align_like(
        track, forecast, own=places.sizes, names=("the sites", "the forecast"), policy=PREDICTOR
    )
    if extra := [dim for dim in aligned.dims if dim not in {**forecast.sizes, **places.sizes}]:
        raise ValueError(f"the sites move along {extra[0]!r}, but the forecast has no valid time")
    return aligned.variable


def _combination(
    grid: list[xr.Variable], grid_dims: list[Hashable], places: Frame, method: str
) -> Combination:
    coords = broadcast(*(in_degrees(places.coords[name]) for name in position_names(places)))
    sizes = coords[0].sizes
    north, east = (coord.values.astype(np.float64).ravel() for coord in coords)
    if grid[0].ndim == grid[1].ndim == 1 and len(grid_dims) == 2:
        search = bilinear if method == "bilinear" else nearest_on_axes
        latitudes, longitudes = (coord.values.astype(np.float64) for coord in grid)
        stencil = search(latitudes, longitudes, north, east)
    elif method == "bilinear":
        raise ValueError(
            "bilinear interpolation needs one axis of latitudes and one of longitudes, but they "
            f"lie on {describe_sizes(grid[0].sizes)}; use "
            + advice('method="nearest"', "--at-sites nearest")
        )
    else:
        latitudes, longitudes = (coord.values for coord in broadcast(*grid))
        stencil = scattered(latitudes, longitudes, north, east)
    placed = np.isfinite(north + east)
    # A ship has no position when it does not report, and then no observation either.
    lost = stencil.outside & (placed | (sizes.keys() <= places.sizes.keys()))
    if lost.any():
        warn(
            f"{lost.sum()} of the {lost.size} site(s) lie outside the forecast's grid or have no "
            f"position, and are NaN: {examples(north[lost] + 1j * east[lost])}"
        )
    inside = int(np.argmin(stencil.outside)) if north.size else 0

    def laid_out(table: np.ndarray) -> xr.Variable:
        # Any grid point will do under the mask. One that is read anyway keeps the reads together.
        table = np.where(stencil.outside, table[:, inside : inside + 1], table)
        return xr.Variable((TERM, *sizes), table.reshape(len(table), *sizes.values()))

    return Combination(
        dict(zip(grid_dims, map(laid_out, stencil.positions), strict=True)),
        laid_out(stencil.weights),
        xr.Variable(tuple(sizes), stencil.outside.reshape(tuple(sizes.values()))),
    )
