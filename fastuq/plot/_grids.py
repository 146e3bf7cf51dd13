"""Find where a field's values lie, and paint them there."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fastuq._labels.frame import Frame
from fastuq._labels.roles import role, with_role
from fastuq._labels.units import symbol, units_of
from fastuq.plot._captions import degrees, with_units
from fastuq.plot._figures import GREY, label_axes

# Unnamed points are taken for a grid, not for stations, from this number up.
_FEWEST_GRID_POINTS = 3000
_RASTER_WIDTH = 720
MOST_NAMED_STATIONS = 16


class Colouring(TypedDict):
    """How values become colours."""

    cmap: Colormap
    norm: Normalize


@dataclass(frozen=True)
class MapGrid:
    """The horizontal layout: rows and columns, cells with their own positions, or stations."""

    kind: Literal["mesh", "cells", "stations"]
    dims: tuple[Hashable, ...]
    x: np.ndarray
    y: np.ndarray
    labels: tuple[str, str] | None  # None for longitude and latitude.
    projection: Mapping[str, object] | None = None
    """For a projected grid, the attributes of its CF grid mapping."""
    unit: float = 1.0
    """One unit of x and y, in the projection's metres or degrees."""
    names: Sequence[str] = ()
    """Those of the stations, if they are few enough to be written on the map."""

    @property
    def aspect(self) -> float:
        """The length of a unit of y over that of x."""
        if self.labels is not None:
            return 1.0
        middle = (np.nanmin(self.y) + np.nanmax(self.y)) / 2
        return 1 / max(float(np.cos(np.radians(middle))), 0.3)

    @property
    def proportions(self) -> float:
        """Height over width as drawn, kept to what a page can hold."""
        width, height = (np.nanmax(v) - np.nanmin(v) for v in (self.x, self.y))
        return float(np.clip(self.aspect * height / width if width else 1, 0.35, 1.4))


def find_grid(field: xr.DataArray) -> MapGrid | None:
    """The field's horizontal layout, or None if it covers a single place or a line."""
    frame = Frame.of(field)
    x, y, lon, lat = (
        next((field[name] for name in with_role(frame, kind) if field[name].size > 1), None)
        for kind in ("x", "y", "longitude", "latitude")
    )
    if lon is not None and lat is not None and lon.ndim == lat.ndim == 1 and lon.dims != lat.dims:
        return MapGrid("mesh", lat.dims + lon.dims, _unwrapped(lon.values), lat.values, None)
    if x is not None and y is not None and x.ndim == y.ndim == 1 and x.dims != y.dims:
        (x_values, x_label), (y_values, y_label) = _projected(x, "x"), _projected(y, "y")
        mappings = (c.attrs for c in field.coords.values() if "grid_mapping_name" in c.attrs)
        unit = 1000.0 if symbol(units_of(x) or "") in ("m", "km") else 1.0
        labels, projection = (x_label, y_label), next(mappings, None)
        return MapGrid("mesh", y.dims + x.dims, x_values, y_values, labels, projection, unit)
    if lon is not None and lat is not None and set(lon.dims) == set(lat.dims):
        named = role(lon.dims[0]) == "station" or with_role(frame, "station")
        sparse = lon.ndim == 1 and (named or lon.size < _FEWEST_GRID_POINTS)
        places = _unwrapped(lon.values.ravel()), lat.transpose(*lon.dims).values.ravel()
        is_few = lon.size <= MOST_NAMED_STATIONS and lon.dims[0] in field.coords
        names = list(map(str, field[lon.dims[0]].values)) if sparse and is_few else []
        return MapGrid("stations" if sparse else "cells", lon.dims, *places, None, names=names)
    bare = [d for d in field.dims if field.sizes[d] > 1 and role(d) in (None, "x", "y")]
    bare = [dim for dim in bare if dim not in field.coords]
    if len(bare) >= 2:
        rows, columns = (np.arange(field.sizes[dim]) for dim in bare[-2:])
        return MapGrid("mesh", tuple(bare[-2:]), columns, rows, ("", ""))
    return None


def _projected(coord: xr.DataArray, axis: str) -> tuple[np.ndarray, str]:
    if symbol(units_of(coord) or "") == "m":
        return coord.values / 1000, f"{axis} (km)"
    return coord.values, with_units(str(coord.name), coord)


def _unwrapped(longitudes: np.ndarray) -> np.ndarray:
    """Longitudes with no jump inside the region, whichever meridian it straddles."""
    known = np.unique(longitudes[np.isfinite(longitudes)]).astype(np.float64)
    gaps = np.diff(known)
    if not gaps.size or gaps.max() <= 2 * (360 - np.ptp(known)) or gaps.max() < 45:
        return longitudes
    return np.where(longitudes > known[gaps.argmax()], longitudes - 360, longitudes)


def paint(ax: Axes, grid: MapGrid, values: np.ndarray, style: Colouring) -> None:
    """Draw values that are laid out along `grid.dims`, and dress the axes as a map."""
    painter = {"mesh": _paint_mesh, "cells": _paint_cells, "stations": _paint_stations}[grid.kind]
    painter(ax, grid, values, style)
    ax.set_aspect(grid.aspect)
    ax.tick_params(labelsize="small")
    if grid.labels is None:
        for axis, signs in ((ax.xaxis, "EW"), (ax.yaxis, "NS")):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 3, 5, 6, 10]))
            axis.set_major_formatter(FuncFormatter(lambda v, _, signs=signs: degrees(v, signs)))
    else:
        ax.locator_params(nbins=5)
        label_axes(ax, *grid.labels)


def _paint_mesh(ax: Axes, grid: MapGrid, values: np.ndarray, style: Colouring) -> None:
    rows, columns = np.argsort(grid.y), np.argsort(grid.x)
    ordered = values[np.ix_(rows, columns)]
    ax.pcolormesh(grid.x[columns], grid.y[rows], ordered, rasterized=True, **style)


def _paint_stations(ax: Axes, grid: MapGrid, values: np.ndarray, style: Colouring) -> None:
    """Dots, and small crosses for stations with no value, which a colour would not set apart."""
    size, known = np.clip(12000 / values.size, 5, 130), ~np.isnan(values)
    x, y = grid.x, grid.y
    ax.scatter(
        x[known], y[known], size, values[known], edgecolors="0.3", linewidths=0.2, zorder=3, **style
    )
    if not known.all():
        ax.scatter(x[~known], y[~known], size / 2, GREY, marker="x", linewidths=0.5, zorder=2)
    halo = [withStroke(linewidth=3, foreground="white")]
    for name, *place in zip(grid.names, x, y, strict=False):
        above = tuple(place), (0, 7), "data", "offset points"
        ax.annotate(name, *above, ha="center", size="small", path_effects=halo, parse_math=False)
    ax.margins(0.15 if grid.names else 0.05)


def _paint_cells(ax: Axes, grid: MapGrid, values: np.ndarray, style: Colouring) -> None:
    """Give each pixel the value of its nearest point on the sphere, if that point is near."""
    from scipy.spatial import KDTree

    placed = np.isfinite(grid.x) & np.isfinite(grid.y)
    x, y, values = grid.x[placed], grid.y[placed], values.ravel()[placed]
    tree = KDTree(_on_sphere(x, y))
    reach = 0.8 * tree.query(tree.data, k=[min(4, x.size)])[0][:, 0]
    columns = np.linspace(x.min(), x.max(), _RASTER_WIDTH)
    rows = np.linspace(y.min(), y.max(), int(_RASTER_WIDTH * grid.proportions))
    pixels = _on_sphere(*np.meshgrid(columns, rows))
    distance, nearest = tree.query(pixels, distance_upper_bound=reach.max())
    nearest = nearest.clip(max=x.size - 1)
    ax.imshow(
        values[nearest],
        alpha=(distance <= reach[nearest]).astype(float),
        extent=(x.min(), x.max(), y.min(), y.max()),
        origin="lower",
        interpolation="nearest",
        **style,
    )


def _on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
