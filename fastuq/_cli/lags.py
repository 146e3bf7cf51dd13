"""Lagged starts of an input that is not read yet."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._labels.frame import describe_sizes
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.lagged import lagged
from fastuq._labels.times import time_names
from fastuq._labels.unread import with_values


def lagged_input(array: xr.DataArray, starts: int) -> xr.DataArray:
    """`lagged(array, starts)`, unread. Lagging a table of positions says where to read it."""
    named = [name for name in time_names(array)[1:] if name is not None]
    dims = tuple(dict.fromkeys(dim for name in named for dim in array[name].dims))
    shape = tuple(array.sizes[dim] for dim in dims)
    if len(dims) != 2:
        raise ValueError(
            f"--lagged needs a dimension of starts and one of leads, such as time and step, but "
            f"{array.name} is on {describe_sizes(array.sizes)}"
        )
    if starts > shape[0]:
        raise ValueError(f"--lagged {starts}: {array.name} has only {shape[0]} starts")
    coords = array.coords.variables
    timed = {name: coord for name, coord in coords.items() if set(coord.dims) <= set(dims)}
    table = xr.DataArray(
        np.arange(np.prod(shape), dtype=float).reshape(shape), timed, dims, array.name, array.attrs
    )
    positions = lagged(table, starts)
    absent = positions.isnull().variable
    # Any position will do under the mask. The newest start's is read in any case.
    along = np.unravel_index(positions.fillna(positions[0]).values.astype(int), shape)
    sources: dict[Hashable, Hashable] = {dim: f"{dim} (source)" for dim in dims}
    gathers = {
        sources[dim]: xr.Variable(positions.dims, at) for dim, at in zip(dims, along, strict=True)
    }
    selection = Gather(renamed(array.variable, sources), gathers, [absent] if absent.any() else [])
    order = [new for dim in array.dims for new in (positions.dims if dim in dims else [dim])]
    values = selection.unread(tuple(dict.fromkeys(order)))
    values.attrs = dict(array.attrs)
    # A region's lags reach back over `starts` times its own starts, and are then gathered.
    values.encoding = array.encoding | {"overread": starts * array.encoding.get("overread", 1) + 1}
    others = {name: coord for name, coord in coords.items() if set(coord.dims).isdisjoint(dims)}
    return with_values(array, values, xr.Coordinates({**others, **positions.coords.variables}))
