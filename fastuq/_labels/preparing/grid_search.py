"""Find the grid points that give the value at a site or in a cell, and their weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._labels.sphere import SAME_PLACE_KM, distance_km, grid_lines, nearest, unit_vectors

_ROUNDING = 1e-4
"""Degrees by which a site may miss a grid line through the rounding of either."""
_NEIGHBOURS = 33
"""So many points of a square grid lie within about three steps of one."""
_SAMPLE = 101


class Stencil(NamedTuple):
    """The grid points around each site."""

    positions: tuple[Array, ...]
    """For each dimension of the grid, positions along it, of the shape (terms, sites)."""
    weights: Array
    """(terms, sites). They sum to 1 for each site."""
    outside: Array
    """(sites,). True where the grid does not cover a site, or the site has no position."""


class Terms(NamedTuple):
    """Along one axis of a grid, what gives each of some values. Both arrays are (terms, values)."""

    positions: Array
    weights: Array
    """They sum to the share of a value that the grid covers."""


class _Bracket(NamedTuple):
    """For each site, the positions of the two grid lines around it along one axis."""

    below: Array
    above: Array
    share: Array
    """How far the site lies from one to the other. Beyond the last line it is outside 0 to 1."""
    wraps: bool

    @property
    def nearest(self) -> Array:
        return np.where(self.share > 0.5, self.above, self.below)

    def beyond(self, steps: float) -> Array:
        """True for sites more than this many grid steps past either end, and for NaN."""
        return ~((self.share >= -steps) & (self.share <= 1 + steps))

    def terms(self, outside: Array) -> Terms:
        """A site on a grid line does not need the points beyond it, which may be missing."""
        share = np.nan_to_num(np.clip(self.share, 0, 1))
        weights = np.stack([1 - share, share]) * ~outside
        return Terms(np.where(weights > 0, [self.below, self.above], self.nearest), weights)


def _bracket(axis: Array, sites: Array, kind: str) -> _Bracket:
    lines, index, wraps = grid_lines(axis, kind)
    positions = np.unique(index, return_index=True)[1]
    if wraps:
        lines, positions = np.r_[lines, lines[0] + 360], np.r_[positions, positions[0]]
    if kind == "longitude":
        sites = sites - 360 * np.round((sites - (lines[0] + lines[-1]) / 2) / 360)
    low = np.clip(np.searchsorted(lines, sites) - 1, 0, max(lines.size - 2, 0))
    high = np.minimum(low + 1, lines.size - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (sites - lines[low]) / (lines[high] - lines[low])
    for side, exact in ((high, 1.0), (low, 0.0)):
        share[np.abs(sites - lines[side]) <= _ROUNDING] = exact
    return _Bracket(positions[low], positions[high], share, wraps)


def _past_the_rows(latitudes: Array, north: Array, steps: float, is_global: bool) -> Array:
    """Sites over `steps` past a grid's last latitude. A global grid's serves up to the pole."""
    rows = _bracket(latitudes, north, "latitude")
    step = np.abs(latitudes[rows.above] - latitudes[rows.below])
    return rows.beyond(steps) & ~(is_global & ~rows.beyond(1.0) & (np.abs(north) > 90 - step))


def nearest_on_axes(latitudes: Array, longitudes: Array, north: Array, east: Array) -> Stencil:
    """The nearest point of a grid with two axes. It serves up to half a step past the edge."""
    columns = _bracket(longitudes, east, "longitude")
    outside = _past_the_rows(latitudes, north, 0.5, columns.wraps) | columns.beyond(0.5)
    # A meridian passes closest to a site a little nearer to the pole than the site is.
    across = np.cos(np.radians(east - longitudes[columns.nearest]))
    abeam = np.arctan2(np.sin(np.radians(north)), np.cos(np.radians(north)) * across)
    row = _bracket(latitudes, np.degrees(abeam), "latitude").nearest
    return Stencil((row[None], columns.nearest[None]), np.ones((1, north.size)), outside)


def interpolation(latitudes: Array, longitudes: Array, north: Array, east: Array) -> list[Terms]:
    """The terms of linear interpolation along each of a grid's two axes."""
    rows, columns = _bracket(latitudes, north, "latitude"), _bracket(longitudes, east, "longitude")
    outside = _past_the_rows(latitudes, north, 0, columns.wraps)
    return [rows.terms(outside), columns.terms(columns.beyond(0))]


def bilinear(latitudes: Array, longitudes: Array, north: Array, east: Array) -> Stencil:
    """The four points around each site, on a grid with two axes."""
    rows, columns = interpolation(latitudes, longitudes, north, east)
    row, column = [0, 0, 1, 1], [0, 1, 0, 1]
    weights = rows.weights[row] * columns.weights[column]
    return Stencil(
        (rows.positions[row], columns.positions[column]), weights, weights.sum(axis=0) == 0
    )


def overlaps(old: Array, new: Array, kind: str) -> Terms:
    """The share of the area of each `new` cell that the `old` ones cover, from (cell, 2) edges."""
    # Of two cells at one place, such as 0° and 360°, the first serves.
    cells = np.unique(grid_lines(old.mean(axis=1), kind).numbers, return_index=True)[1]
    old = old[cells]
    if kind == "longitude":
        old, new = (edges - 360 * (edges[:, :1] // 360) for edges in (old, new))
        old, cells = np.concatenate([old - 360, old, old + 360]), np.tile(cells, 3)
    order = np.argsort(old[:, 0])
    old, cells = old[order], cells[order]
    first = np.searchsorted(np.maximum.accumulate(old[:, 1]), new[:, 0] + _ROUNDING)
    count = np.searchsorted(old[:, 0], new[:, 1] - _ROUNDING) - first
    term = np.arange(count.max(initial=1))[:, None]
    at = np.clip(first + np.minimum(term, count - 1), 0, len(old) - 1)
    if kind == "latitude":
        old, new = np.sin(np.radians(old)), np.sin(np.radians(new))
    shared = np.minimum(old[at, 1], new[:, 1]) - np.maximum(old[at, 0], new[:, 0])
    counts = (term < count) & (shared > 0)
    return Terms(cells[at], np.divide(shared, np.diff(new).T, np.zeros(at.shape), where=counts))


def scattered(latitudes: Array, longitudes: Array, north: Array, east: Array) -> Stencil:
    """The nearest point of a curvilinear grid, or of a list of points, with arrays of one shape."""
    grid = unit_vectors(latitudes, longitudes)
    points, sites = grid.reshape(-1, 3), unit_vectors(north, east)
    rows, km = nearest(sites, points)
    at = np.unravel_index(rows[:, 0], latitudes.shape)
    has_cells = latitudes.ndim == 2 and min(latitudes.shape) > 1
    reach = 0.55 * (_cell_diagonal(grid, *at) if has_cells else _spacing(points, rows[:, 0]))
    outside = ~(km[:, 0] <= np.fmax(reach, SAME_PLACE_KM))
    return Stencil(tuple(each[None] for each in at), np.ones((1, north.size)), outside)


def _spacing(points: Array, rows: Array) -> Array:
    """About three grid steps, in km, at some rows of a list of (n, 3) points.

    It is never less than is usual in the list, since points crowd along their circles near a pole.
    """
    usual = np.linspace(0, len(points) - 1, _SAMPLE).astype(int)
    km = nearest(points[np.r_[rows, usual]], points, _NEIGHBOURS)[1]
    radius = np.where(np.isfinite(km), km, 0).max(axis=1)
    return np.asarray(np.maximum(radius[:-_SAMPLE], np.median(radius[-_SAMPLE:])))


def _cell_diagonal(grid: Array, row: Array, column: Array) -> Array:
    """The km from some points of a (rows, columns, 3) grid to the farthest of their neighbours."""
    around = [
        grid[np.clip(row + i, 0, len(grid) - 1), np.clip(column + j, 0, grid.shape[1] - 1)]
        for i in (-1, 1)
        for j in (-1, 1)
    ]
    return np.asarray(np.fmax.reduce(distance_km(np.stack(around), grid[row, column]), axis=0))
