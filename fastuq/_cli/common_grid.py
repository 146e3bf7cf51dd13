"""--regrid: the one latitude-longitude grid on which a command's inputs meet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Literal

import xarray as xr

from fastuq._labels.areas import stated_bounds
from fastuq._labels.locating import locate
from fastuq._labels.preparing.regridding import is_finer, regridded
from fastuq._labels.preparing.sites import grid_of

_KINDS = ("latitude", "longitude")


def coarsest(datasets: Iterable[xr.Dataset]) -> xr.Dataset:
    """The axes and cell bounds of the coarsest grid, or of the first among equals."""
    chosen, *others = datasets
    for other in others:
        chosen = other if is_finer(chosen, other) else chosen
    grid = xr.Dataset()
    for kind, (name, axis) in zip(_KINDS, grid_of(chosen, "the forecast").items(), strict=True):
        units = "degrees_north" if kind == "latitude" else "degrees_east"
        grid.coords[name] = axis.dims, axis.values, {"standard_name": kind, "units": units}
        if (bounds := stated_bounds(name, axis, chosen)) is not None:
            grid[name].attrs["bounds"] = f"{name}_bounds"
            grid.coords[f"{name}_bounds"] = (*axis.dims, "cell_edge"), bounds
    return grid


def lies_on(data: xr.Dataset, grid: xr.Dataset) -> bool:
    """Whether the points of `data` are those of `grid`, or a part of them."""
    axes = (grid_of(each, "the input").values() for each in (data, grid))
    return not is_finer(data, grid) and all(
        (locate(own, theirs, periodic=kind == "longitude") >= 0).all()
        for kind, own, theirs in zip(_KINDS, *axes, strict=True)
    )


def on_grid(data: xr.Dataset, grid: xr.Dataset, method: Literal["mean", "bilinear"]) -> xr.Dataset:
    if lies_on(data, grid):
        return data
    moved = regridded(data, grid, method)
    moved.encoding = data.encoding
    return moved


def has_finer_grid(obs: xr.Dataset, forecast: xr.Dataset) -> bool:
    """`is_finer`, but False for what is no latitude-longitude grid."""
    with contextlib.suppress(ValueError):
        return is_finer(obs, forecast)
    return False
