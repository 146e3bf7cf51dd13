"""Find the grid points that give the value at each site, and their weights.

All functions take the sites as flat arrays of degrees, and return a `Stencil`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._labels.sphere import SAME_PLACE_KM, distance_km, nearest, unit_vectors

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


class _Bracket(NamedTuple):
    """For each site, the positions of the two grid lines around it along one axis."""

    below: Array
    above: Array
    share: Array
    """How far the site lies from one to the other. Beyond the last line it is outside 0 to 1."""
    wraps: bool = False

    @property
    def nearest(self) -> Array:
        return np.where(self.share > 0.5, self.above, self.below)

    def beyond(self, steps: float) -> Array:
        """True for sites more than this many grid steps past either end, and for NaN."""
        return ~((self.share >= -steps) & (self.share <= 1 + steps))


def rectilinear(
    latitudes: Array, longitudes: Array, north: Array, east: Array, *, bilinear: bool
) -> Stencil:
    """For a grid with an axis of latitudes and one of longitudes, in any order and range.

    The nearest point serves up to half a step past the grid's edge. Interpolation stops at the
    edge, but for the caps between a global grid and the poles.
    """
    rows, columns = _bracket(latitudes, north), _bracket_around(longitudes, east)
    step = np.abs(latitudes[rows.above] - latitudes[rows.below])
    polar = columns.wraps & ~rows.beyond(1.0) & (np.abs(north) > 90 - step)
    slack = 0.0 if bilinear else 0.5
    outside = (rows.beyond(slack) & ~polar) | columns.beyond(slack)
    if not bilinear:
        # A meridian passes closest to a site a little nearer to the pole than the site is.
        across = np.cos(np.radians(east - longitudes[columns.nearest]))
        abeam = np.arctan2(np.sin(np.radians(north)), np.cos(np.radians(north)) * across)
        row = _bracket(latitudes, np.degrees(abeam)).nearest
        return Stencil((row[None], columns.nearest[None]), np.ones((1, north.size)), outside)
    up, right = (np.nan_to_num(np.clip(axis.share, 0, 1)) for axis in (rows, columns))
    positions = (
        np.stack([rows.below, rows.below, rows.above, rows.above]),
        np.stack([columns.below, columns.above, columns.below, columns.above]),
    )
    weights = np.stack([(1 - up) * (1 - right), (1 - up) * right, up * (1 - right), up * right])
    # A site on a grid line does not need the points beyond it, which may be missing.
    heaviest = weights.argmax(axis=0)[None]
    needed = (np.where(weights > 0, at, np.take_along_axis(at, heaviest, 0)) for at in positions)
    return Stencil(tuple(needed), weights, outside)


def _bracket(axis: Array, sites: Array) -> _Bracket:
    lines, positions = np.unique(axis, return_index=True)
    return _between(lines, positions, sites)


def _bracket_around(axis: Array, sites: Array) -> _Bracket:
    """For longitudes. A regional grid begins after its widest gap, wherever 0° or 180° lies."""
    lines, positions = np.unique(axis % 360, return_index=True)
    distinct = np.diff(lines, append=lines[0] + 360) > _ROUNDING
    lines, positions = lines[distinct], positions[distinct]
    gaps = np.diff(lines, append=lines[0] + 360)
    first = int(gaps.argmax()) + 1
    lines, positions = np.r_[lines[first:], lines[:first] + 360], np.roll(positions, -first)
    wraps = lines.size > 2 and bool(gaps.max() < 1.5 * np.sort(gaps)[-2])
    if wraps:
        lines, positions = np.r_[lines, lines[0] + 360], np.r_[positions, positions[0]]
    middle = (lines[0] + lines[-1]) / 2
    return _between(lines, positions, (sites - middle + 180) % 360 + middle - 180)._replace(
        wraps=wraps
    )


def _between(lines: Array, positions: Array, sites: Array) -> _Bracket:
    """`lines` ascend, and `positions` say where each lies along the grid's axis."""
    low = np.clip(np.searchsorted(lines, sites) - 1, 0, max(lines.size - 2, 0))
    high = np.minimum(low + 1, lines.size - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (sites - lines[low]) / (lines[high] - lines[low])
    for side, exact in ((high, 1.0), (low, 0.0)):
        share[np.abs(sites - lines[side]) <= _ROUNDING] = exact
    return _Bracket(positions[low], positions[high], share)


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
