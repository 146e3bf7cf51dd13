"""Natural Earth's coastlines, through cartopy, in the coordinates in which a map was painted.

Maps stay ordinary axes, in degrees or in the kilometres of the data's own projection, so users can
draw on them alike whether or not cartopy is installed.
"""

import functools
import importlib.util

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from fastuq._base.messages import warn
from fastuq.plot._grids import MapGrid

_KM_PER_DEGREE = 111


def draw_coastlines(ax: Axes, grid: MapGrid) -> None:
    """Add the coasts, if cartopy is installed and the grid's place on the globe is known."""
    is_placed = grid.labels is None or grid.projection is not None
    if not is_placed or importlib.util.find_spec("cartopy") is None:
        return
    (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    degrees = max(right - left, top - bottom) / (1 if grid.unit == 1 else _KM_PER_DEGREE)
    points = _coast_points("110m" if degrees > 100 else "50m" if degrees > 8 else "10m")
    middle = (left + right) / 2
    x, y = points.T if grid.projection is None else _projected(points, grid)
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


def _projected(points: np.ndarray, grid: MapGrid) -> tuple[np.ndarray, np.ndarray]:
    import pyproj

    try:
        target = pyproj.CRS.from_cf(dict(grid.projection or {}))
    except (pyproj.exceptions.CRSError, KeyError) as error:
        warn(f"the map has no coastlines, since its grid mapping is not understood ({error})")
        return np.empty(0), np.empty(0)
    to_grid = pyproj.Transformer.from_crs(target.source_crs or target, target, always_xy=True)
    x, y = to_grid.transform(points[:, 0], points[:, 1])
    return x / grid.unit, y / grid.unit
