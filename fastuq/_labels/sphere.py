"""Positions on the Earth: where a frame states them, how far apart they lie, which is nearest."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.locating import ABSENT, AMBIGUOUS
from fastuq._labels.roles import with_role
from fastuq._labels.units import in_degrees, units_of

EARTH_RADIUS_KM = 6371.0
SAME_PLACE_KM = 0.01
"""Covers the rounding of a longitude to float32, or to four decimals."""
FAR_KM = 100.0
"""No site is this far from the nearest point of a 1° grid."""


def position_names(frame: Frame) -> tuple[Hashable | None, Hashable | None]:
    """The coordinates that hold the latitudes and the longitudes, or None."""
    latitude, longitude = (
        next((n for n in with_role(frame, kind) if _is_position(frame, n)), None)
        for kind in ("latitude", "longitude")
    )
    return latitude, longitude


def _is_position(frame: Frame, name: Hashable) -> bool:
    """Cell bounds have the units of the positions, and so their role."""
    bounds = (c.attrs.get("bounds") or c.encoding.get("bounds") for c in frame.coords.values())
    return frame.coords[name].dtype.kind in "iuf" and name not in bounds


def cover_the_globe_as_radians(latitudes: Array, longitudes: Array) -> bool:
    """Whether positions span nearly all of ±π/2 and of 2π, and no more."""
    north, east = (angles[np.isfinite(angles)] for angles in (latitudes, longitudes))
    if not (north.size and east.size) or abs(north).max() > 1.571 or abs(east).max() > 6.284:
        return False
    return bool(np.ptp(north) > 0.8 * np.pi and 1.6 * np.pi < np.ptp(east) < 6.284)


def refuse_bare_radians(frame: Frame) -> None:
    """Positions without units are taken for degrees, unless they are plainly radians."""
    names = [name for name in position_names(frame) if name is not None]
    bare = [frame.coords[name].values for name in names if not units_of(frame.coords[name])]
    if len(bare) == 2 and cover_the_globe_as_radians(*bare):
        raise ValueError(
            f"{names[0]!r} and {names[1]!r} have no units, and would just cover the globe if they "
            "were radians; give both the attribute units, 'radians' or 'degrees'"
        )


def last_positions(
    frame: Frame, cases: Collection[Hashable], within_km: float = FAR_KM
) -> dict[Hashable, xr.Variable]:
    """By name, each site's last latitude and longitude along `cases`, if they are stated there.

    A station's position gets corrected now and then. A site that has been farther away than
    `within_km`, such as a ship, is NaN.
    """
    coords = {n: in_degrees(frame.coords[n]) for n in position_names(frame) if n is not None}
    sizes = {dim: size for coord in coords.values() for dim, size in coord.sizes.items()}
    along = {dim: size for dim, size in sizes.items() if dim in cases}
    if len(coords) < 2 or not along or 0 in sizes.values():
        return {}
    sites = {dim: size for dim, size in sizes.items() if dim not in along}
    spread = [coord.to_base_variable().set_dims(along | sites) for coord in coords.values()]
    track = np.stack([each.values.reshape(-1, *sites.values())[::-1] for each in spread])
    last = np.take_along_axis(track, np.isfinite(track).all(axis=0).argmax(axis=0)[None, None], 1)
    travels = (distance_km(unit_vectors(*track), unit_vectors(*last)) > within_km).any(axis=0)
    return {
        name: xr.Variable(tuple(sites), np.where(travels, np.nan, values[0]), coord.attrs)
        for (name, coord), values in zip(coords.items(), last, strict=True)
    }


def wrapped(longitudes: Array) -> Array:
    """Longitudes from 0 up to 360, rounded so that those of one place are equal."""
    return np.round(longitudes % 360, 4) % 360


class GridLines(NamedTuple):
    """The distinct latitudes or longitudes of an axis."""

    values: Array
    """They ascend. Longitudes begin after their widest gap, and so may go on past 360."""
    numbers: Array
    """For each entry of the axis, the number of its line."""
    wraps: bool = False
    """Whether they go round the globe."""

    @property
    def repeats(self) -> Array:
        """For each entry of the axis, how many lie on its line, as 0° and 360° do."""
        return np.bincount(self.numbers)[self.numbers]


def grid_lines(axis: Array, kind: str) -> GridLines:
    """The lines of a "latitude" or "longitude" axis in any order and range."""
    if kind == "latitude":
        return GridLines(*np.unique(axis, return_inverse=True))
    rounded, first, index = np.unique(wrapped(axis), return_index=True, return_inverse=True)
    lines = axis[first] - 360 * np.round((axis[first] - rounded) / 360)
    gaps = np.diff(lines, append=lines[0] + 360)
    start = (int(gaps.argmax()) + 1) % lines.size
    wraps = lines.size > 1 and bool(gaps.max() < 1.5 * np.sort(gaps)[-2])
    return GridLines(np.r_[lines[start:], lines[:start] + 360], (index - start) % lines.size, wraps)


def unit_vectors(latitude: Array, longitude: Array) -> Array:
    """Points on the unit sphere, with the shape (..., 3), from degrees that broadcast."""
    north, east = (np.radians(np.asarray(angle, np.float64)) for angle in (latitude, longitude))
    parts = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def distance_km(first: Array, second: Array) -> Array:
    """The great-circle distance between unit vectors. NaN where a position is missing."""
    chord = np.linalg.norm(first - second, axis=-1)
    return np.asarray(2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / 2, 1)))


def nearest(points: Array, among: Array, count: int = 1) -> tuple[Array, Array]:
    """For each of the (n, 3) `points`, the `count` nearest rows of `among`, and their km away.

    Both results have the shape (n, count). Where there is no such row the distance is infinite.
    """
    from scipy.spatial import KDTree

    rows, km = np.zeros((len(points), count), np.intp), np.full((len(points), count), np.inf)
    asked, known = np.isfinite(points).all(axis=1), np.flatnonzero(np.isfinite(among).all(axis=1))
    if known.size and asked.any():
        reach = min(count, known.size)
        tree = KDTree(among[known], balanced_tree=False, compact_nodes=False)
        rows[asked, :reach] = known[tree.query(points[asked], k=list(range(1, reach + 1)))[1]]
        km[asked, :reach] = distance_km(points[asked, None], among[rows[asked, :reach]])
    return rows, km


def locate_places(wanted: Array, offered: Array) -> Array:
    """For each wanted unit vector, the offered row at that very place, or ABSENT, or AMBIGUOUS."""
    rows, km = nearest(wanted, offered, 2)
    there = km <= SAME_PLACE_KM
    return np.where(there[:, 1], AMBIGUOUS, np.where(there[:, 0], rows[:, 0], ABSENT))
