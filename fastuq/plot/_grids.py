"""Find where a field's values lie, and paint them there, under Natural Earth's coastlines.

Maps stay ordinary axes, in degrees or in the kilometres of the data's own projection, so users can
draw on them alike whether or not cartopy is installed.
"""

import functools
import importlib.util
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fastuq._base.messages import warn
from fastuq._labels.frame import Frame
from fastuq._labels.roles import role, with_role
from fastuq._labels.sphere import unit_vectors
from fastuq._labels.units import in_degrees, symbol, units_of
from fastuq.plot._captions import degrees, with_units
from fastuq.plot._charts import GREY

# Unnamed points are taken for a grid, not for stations, from this number up.
_FEWEST_GRID_POINTS = 3000
_RASTER_WIDTH = 720
_KM_PER_DEGREE = 111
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
    lon, lat = (c if c is None else xr.DataArray(in_degrees(c.variable)) for c in (lon, lat))
    if lon is not None and lat is not None and lon.ndim == lat.ndim == 1 and lon.dims != lat.dims:
        return MapGrid("mesh", lat.dims + lon.dims, _unwrapped(lon.values), lat.values, None)
    if x is not None and y is not None and x.ndim == y.ndim == 1 and x.dims != y.dims:
        (x_values, x_label), (y_values, y_label) = _axis(x, "x"), _axis(y, "y")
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


def _axis(coord: xr.DataArray, axis: str) -> tuple[np.ndarray, str]:
    """The values and the title of a projected grid's axis, in kilometres if it is in metres."""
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
        ax.set_xlabel(grid.labels[0], parse_math=False)
        ax.set_ylabel(grid.labels[1], parse_math=False)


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
    tree = KDTree(unit_vectors(y, x))
    reach = 0.8 * tree.query(tree.data, k=[min(4, x.size)])[0][:, 0]
    columns = np.linspace(x.min(), x.max(), _RASTER_WIDTH)
    rows = np.linspace(y.min(), y.max(), int(_RASTER_WIDTH * grid.proportions))
    pixels = unit_vectors(rows[:, None], columns)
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


def draw_coastlines(ax: Axes, grid: MapGrid) -> None:
    """Add the coasts, if cartopy is installed and the grid's place on the globe is known."""
    is_placed = grid.labels is None or grid.projection is not None
    if not is_placed or importlib.util.find_spec("cartopy") is None:
        return
    (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    degrees = max(right - left, top - bottom) / (1 if grid.unit == 1 else _KM_PER_DEGREE)
    points = _coast_points("110m" if degrees > 100 else "50m" if degrees > 8 else "10m")
    middle = (left + right) / 2
    x, y = points.T if grid.projection is None else _in_projection(points, grid)
    if grid.unit == 1:
        x = (x - middle + 180) % 360 + middle - 180
    with np.errstate(invalid="ignore"):
        near = (abs(x - middle) < right - left) & (abs(y - (bottom + top) / 2) < top - bottom)
        near[1:] &= ~(abs(np.diff(x)) > (right - left) / 2)  # A jump across the map's seam.
    path = np.where(near[:, None], np.stack([x, y], axis=1), np.nan)[near | np.roll(near, 1)]
    halo = withStroke(linewidth=1.2, foreground="white", alpha=0.5)
    coast = Line2D(*path.T, linewidth=0.5, color="0.1", zorder=1.5, path_effects=[halo])
    ax.add_artist(coast)  # Unlike a plotted line, it leaves the map's limits alone.


@functools.cache
def _coast_points(scale: str) -> np.ndarray:
    """The (point, 2) longitudes and latitudes of all coasts, with a row of NaN after each."""
    import shapely
    from cartopy.feature import COASTLINE

    try:
        coasts = shapely.get_parts(list(COASTLINE.with_scale(scale).geometries()))
    except OSError as error:
        warn(
            f"the map has no coastlines, since cartopy could not fetch them ({error}); "
            "CARTOPY_DATA_DIR names a folder that holds them"
        )
        return np.empty((0, 2))
    points, coast = shapely.get_coordinates(coasts, return_index=True)
    return np.insert(points, np.flatnonzero(np.diff(coast)) + 1, np.nan, axis=0)


def _in_projection(points: np.ndarray, grid: MapGrid) -> tuple[np.ndarray, np.ndarray]:
    import pyproj

    try:
        target = pyproj.CRS.from_cf(dict(grid.projection or {}))
    except (pyproj.exceptions.CRSError, KeyError) as error:
        warn(f"the map has no coastlines, since its grid mapping is not understood ({error})")
        return np.empty(0), np.empty(0)
    to_grid = pyproj.Transformer.from_crs(target.source_crs or target, target, always_xy=True)
    x, y = to_grid.transform(points[:, 0], points[:, 1])
    return x / grid.unit, y / grid.unit
