"""The one definition of area weights: each point of a grid weighs as much as its cell."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._labels.dropping import with_fixed_positions
from fastuq._labels.frame import Frame
from fastuq._labels.roles import is_station_dim, lists_cases, role, with_role
from fastuq._labels.sphere import (
    EARTH_RADIUS_KM,
    grid_lines,
    nearest,
    refuse_bare_radians,
    unit_vectors,
    wrapped,
)

Weights = Literal["area"] | xr.DataArray | ArrayLike | None
"""The `weights` of a mean, as users give them."""

# Steps that differ by less than this share are equal. Files round their coordinates.
_SAME_STEP = 1e-3
# A step this many times longer than both of its neighbours is a hole in the grid, not a cell.
_HOLE = 4
_MOST_VORONOI_POINTS = 500_000


class AreaWeights(NamedTuple):
    """Weights on the dimensions along which they vary, and the words that describe them."""

    values: xr.Variable
    method: str


_EQUAL = AreaWeights(xr.Variable((), np.ones(()), fastpath=True), "equal")


def named_weights(
    name: str | None, frame: Frame, dims: Collection[Hashable], source: xr.Dataset | None = None
) -> AreaWeights:
    """The weights that a user asks for by name: "area", or None for equal ones."""
    if name not in ("area", None):
        raise ValueError(f"weights must be 'area', None or an array, not {name!r}")
    return _EQUAL if name is None else area_weights(frame, dims, source)


def area_weights(
    frame: Frame, dims: Collection[Hashable], source: xr.Dataset | None = None
) -> AreaWeights:
    """Weights for a mean over `dims`, in proportion to the areas of the cells on the sphere.

    Stations, and points whose positions are not given, weigh alike. `source` is the Dataset that
    the frame came from, if there is one: only a Dataset can hold cell bounds.
    """
    for coord in frame.coords.values():
        if coord.attrs.get("standard_name") == "cell_area" and set(coord.dims) & set(dims):
            return _as_cells(coord.dims, coord.values)
    frame = with_fixed_positions(frame)
    refuse_bare_radians(frame)
    if _axis(frame, "latitude") is not None:
        return _rectilinear(frame, dims, source)
    for latitude in (frame.coords[name] for name in with_role(frame, "latitude")):
        for longitude in (frame.coords[name] for name in with_role(frame, "longitude")):
            if set(latitude.dims) == set(longitude.dims) and set(latitude.dims) & set(dims):
                return _pointwise(frame, latitude, longitude.transpose(*latitude.dims))
    # One circle of latitude. Longitudes that are not an axis's own labels may be those of stations.
    return _rectilinear(frame, dims, source) if _axis(frame, "longitude") in frame.sizes else _EQUAL


def _as_cells(dims: tuple[Hashable, ...], areas: Array) -> AreaWeights:
    areas = np.nan_to_num(areas.astype(np.float64), nan=0.0)
    return AreaWeights(xr.Variable(dims, areas), "cell area")


def _axis(frame: Frame, kind: str) -> Hashable | None:
    """The coordinate of a "latitude" or "longitude" axis, plain or rotated."""
    for name, coord in frame.coords.items():
        rotated = name == f"r{kind[:3]}" or coord.attrs.get("standard_name") == f"grid_{kind}"
        on_axis = coord.ndim == 1 and not is_station_dim(frame, coord.dims[0])
        if on_axis and (rotated or role(name, coord) == kind) and _holds_angles(coord, kind):
            return None if lists_cases(frame, coord.dims[0]) else name
    return None


def _holds_angles(coord: xr.Variable, kind: str) -> bool:
    """Whether the labels can be degrees. Names and row numbers beyond the pole are none."""
    if coord.dtype.kind not in "iuf" or not coord.size:
        return False
    return bool(np.abs(coord.values).max() < (90.01 if kind == "latitude" else np.inf))


def _rectilinear(
    frame: Frame, dims: Collection[Hashable], source: xr.Dataset | None
) -> AreaWeights:
    weights = _EQUAL
    for kind, measure in (("latitude", _band_areas), ("longitude", _arc_lengths)):
        name = _axis(frame, kind)
        if name is None or frame.coords[name].dims[0] not in dims:
            continue
        coord = frame.coords[name]
        centres = coord.values.astype(np.float64)
        sizes = measure(centres, stated_bounds(name, coord, source))
        if sizes is not None:
            weights = AreaWeights(weights.values * xr.Variable(coord.dims, sizes), "cell area")
        elif kind == "latitude":
            cosine = np.maximum(np.cos(np.deg2rad(centres)), 0)
            weights = AreaWeights(xr.Variable(coord.dims, cosine), "cosine of latitude")
    return weights


def stated_bounds(name: Hashable, coord: xr.Variable, source: xr.Dataset | None) -> Array | None:
    """The (cell, 2) bounds of `coord`, which may be a part of the axis `name` of `source`."""
    if source is None or name not in source.variables:
        return None
    whole = source.variables[name]
    bounds = source.variables.get(whole.encoding.get("bounds") or whole.attrs.get("bounds"))
    if bounds is None or bounds.ndim != 2 or whole.dims[0] not in bounds.dims:
        return None
    position = {value: index for index, value in enumerate(whole.values.tolist())}
    if not position.keys() >= set(coord.values.tolist()):
        return None
    ends = bounds.transpose(whole.dims[0], ...).values.astype(np.float64)
    return ends[[position[value] for value in coord.values.tolist()]]


def cell_edges(kind: str, centres: Array, bounds: Array | None) -> Array:
    """The lower and upper edge of each cell of a "latitude" or "longitude" axis, as (cell, 2)."""
    if bounds is None:
        lines = grid_lines(centres, kind)
        if lines.wraps:
            padded = np.r_[lines.values[-1] - 360, lines.values, lines.values[0] + 360]
            return _edges(padded)[1:-1][lines.numbers]
        bounds = _edges(lines.values)[lines.numbers]
    elif kind == "longitude":  # The bounds of the cell at 0° may be 359.5 and 0.5.
        bounds = bounds - 360 * np.round((bounds - centres[:, None]) / 360)
    return np.clip(np.sort(bounds), -90, 90) if kind == "latitude" else np.sort(bounds)


def _band_areas(latitudes: Array, bounds: Array | None) -> Array | None:
    """The area of each latitude's band, or None if the bands are even."""
    lines, edges = grid_lines(latitudes, "latitude"), cell_edges("latitude", latitudes, bounds)
    halfway = _edges(lines.values)[lines.numbers]
    slack = _SAME_STEP * np.diff(halfway).max()
    even = _alike(np.diff(halfway), latitudes) and lines.repeats.max() == 1
    if even and np.allclose(edges, np.clip(halfway, -90, 90), rtol=0, atol=slack):
        return None
    return np.asarray(np.diff(np.sin(np.deg2rad(edges)))[:, 0] / lines.repeats)


def _arc_lengths(longitudes: Array, bounds: Array | None) -> Array | None:
    """The width of each longitude's cell, or None if all are alike. 0° and 360° share one."""
    widths = np.diff(cell_edges("longitude", longitudes, bounds))[:, 0]
    widths /= grid_lines(longitudes, "longitude").repeats
    return None if _alike(widths, longitudes) else widths


def _edges(centres: Array) -> Array:
    """The (cell, 2) edges of sorted, distinct centres, halfway between neighbours."""
    if centres.size < 2:
        return centres[:, None] + np.array([-0.5, 0.5])
    steps = np.diff(centres)
    neighbour = np.maximum(np.r_[np.inf, steps[:-1]], np.r_[steps[1:], np.inf])
    steps = np.r_[np.nan, np.where(steps > _HOLE * neighbour, np.nan, steps), np.nan]
    before, after = steps[:-1], steps[1:]
    below, above = np.where(before > 0, before, after), np.where(after > 0, after, before)
    return np.stack([centres - below / 2, centres + above / 2], axis=-1)


def _alike(steps: Array, coordinates: Array) -> bool:
    """Whether steps are equal but for rounding, to float32 or to GRIB 1's thousandths."""
    if not steps.size:
        return True
    rounding = 4 * np.spacing(np.float32(np.abs(coordinates).max()))
    rounding += min(1e-3, 0.05 * steps.max())
    return bool(np.ptp(steps) <= _SAME_STEP * steps.max() + rounding)


def _pointwise(frame: Frame, latitude: xr.Variable, longitude: xr.Variable) -> AreaWeights:
    """Weights where each point states its own position."""
    if not {latitude.dtype.kind, longitude.dtype.kind} <= set("iuf"):
        return _EQUAL
    lat, lon = (coord.values.astype(np.float64) for coord in (latitude, longitude))
    named = [name for name, coord in frame.coords.items() if coord.dims == latitude.dims]
    if any(role(name, frame.coords.get(name)) == "station" for name in (*latitude.dims, *named)):
        return _EQUAL
    if lat.ndim == 2 and min(lat.shape) > 1:
        areas = _mesh_areas(lat, lon)
    else:
        areas = _ring_areas(lat, lon) if lat.ndim == 1 else None
    if areas is None or not np.nansum(areas) > 0:
        return _EQUAL
    return _as_cells(latitude.dims, areas)


def _mesh_areas(lat: Array, lon: Array) -> Array | None:
    """Cell areas of a projected or curvilinear grid, from the steps between its points."""
    if np.isnan(lat + lon).any():
        return None
    unit = unit_vectors(lat, lon)
    steps = [np.gradient(unit, axis=k, edge_order=2 if lat.shape[k] > 2 else 1) for k in (0, 1)]
    areas = np.linalg.norm(np.cross(steps[0], steps[1]), axis=-1)
    for points, own in ((unit, areas), (unit.swapaxes(0, 1), areas.T)):
        # Where the last row repeats the first, as 360° does 0°, the two share one cell.
        seam, step = (np.linalg.norm(points[k] - points[0], axis=-1) for k in (-1, 1))
        own[[0, -1]] /= 1 + (seam < 0.01 * step)
    return areas


def _ring_areas(lat: Array, lon: Array) -> Array | None:
    """Cell areas of a list of points that lie evenly on circles of latitude, as reduced grids do.

    None for any other list, such as stations, and for HEALPix, whose cells are equal.
    """
    rings, ring, counts = np.unique(lat, return_inverse=True, return_counts=True)
    is_healpix = rings.size == 4 * math.sqrt(lat.size / 12) - 1
    if rings.size < 2 or np.median(counts) < 4 or is_healpix or np.isnan(lat + lon).any():
        return None
    order = np.lexsort((wrapped(lon), ring))
    same_ring, gaps = np.diff(ring[order]) == 0, np.diff(wrapped(lon)[order])
    # One place under two longitudes, such as 0° and 360°, has one cell.
    repeated = same_ring & (gaps == 0) & (np.abs(np.diff(lon[order])) > 180)
    shares = np.empty(lat.size)
    shares[order] = 1 / (1 + (np.r_[False, repeated] | np.r_[repeated, False]))
    gaps, ring_of_gap = gaps[same_ring & ~repeated], ring[order][1:][same_ring & ~repeated]
    spacing = np.full(rings.size, np.inf)
    np.minimum.at(spacing, ring_of_gap, gaps)
    if not (gaps.size and spacing.min() > 0):
        return None
    multiples = gaps / spacing[ring_of_gap]
    if np.mean(np.abs(multiples - np.round(multiples)) < 0.02) < 0.9:
        return None
    if coarse_step := _coarser_step(rings):
        return _voronoi_areas(lat, lon, coarse_step)
    # A ring of a few islands does not show its spacing, which is then that of its neighbours.
    shown = np.bincount(ring_of_gap[multiples < 1.02], minlength=rings.size)
    known = shown >= min(2, shown.max())
    spacing = np.interp(rings, rings[known], spacing[known])
    bands = _band_areas(rings, None)
    if bands is None:
        bands = np.maximum(np.cos(np.deg2rad(rings)), 0)
    return (bands * spacing)[ring] * shares


def _coarser_step(rings: Array) -> float | None:
    """The degrees between the rings of a grid that has a finer part. None for any other grid.

    Rings that a mask has taken out leave longer steps too, but not one length again and again.
    """
    steps = np.diff(rings)
    longer, counts = np.unique(steps[steps > 1.4 * steps.min()].round(3), return_counts=True)
    usual = longer[(counts > 2) & (longer * counts > steps.sum() / 10)]
    return float(usual.max()) if usual.size else None


def _voronoi_areas(lat: Array, lon: Array, step: float) -> Array:
    """The area that lies nearest to each point of a global grid, shared by those at one place."""
    from scipy.spatial import SphericalVoronoi

    points, index = np.unique(unit_vectors(lat, lon).round(7) + 0.0, axis=0, return_inverse=True)
    if len(points) <= _MOST_VORONOI_POINTS:
        cells = SphericalVoronoi(points / np.linalg.norm(points, axis=1)[:, None], threshold=1e-6)
        if nearest(cells.vertices, points)[1].max() < 2 * EARTH_RADIUS_KM * np.deg2rad(step):
            return np.asarray((cells.calculate_areas() / np.bincount(index.ravel()))[index.ravel()])
    raise ValueError(
        "the points are closer together in one part of the grid, and the areas of such cells are "
        f"worked out only for a whole globe of up to {_MOST_VORONOI_POINTS:,} points; add them as "
        "a coordinate with the standard_name cell_area"
    )
