"""Maps of uncertainty, width, coverage and any other field."""

import itertools
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.units import units_of
from fastuq.plot import _common
from fastuq.plot._coastlines import draw_coastlines
from fastuq.plot._common import Plottable, Results
from fastuq.plot._grids import MapGrid, find_grid, paint

_MISSING, _MISSING_BESIDE_WHITE = "0.88", "0.55"
_NOT_POSITIVE = "#a9c4d9"
# A few wild points should not take the whole colour scale.
_PERCENTILES = (0.5, 99.5)
_MOST_DECADES = 6


def field(
    values: Plottable,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    log: bool = False,
    limits: tuple[float, float] | None = None,
    cmap: str = "viridis",
    coastlines: bool = True,
) -> Figure:
    """Map one field; without a grid, draw it as a line along time or its longest dimension.

    Models, thresholds, quantiles and levels of alpha each get a line, or without `ax` a map, up to
    16 in all. Other dimensions are averaged, and a note names them.

    Missing values are grey, and missing stations are crosses. `limits` are the ends of the colour
    scale, by default the 0.5th and 99.5th percentiles. With `log`, values of 0 or less are pale
    blue and their share is stated. Coastlines need cartopy, and are left out without it.
    """
    array = _common.as_field(values, "values")
    if limits is not None and not (limits[0] < limits[1] and (limits[0] > 0 or not log)):
        raise ValueError(f"limits must rise, and be positive on a log scale, not {limits}")
    title = str(array.attrs.get("long_name") or array.name or "") if title is None else title
    grid = find_grid(array)
    if grid is None:
        return _lines(ax or _map_axes(grid, 1)[0], array, title, log, limits)
    compared = _common.compared_dims(array) if ax is None else []
    panels = _common.series(array, compared)
    array, note = _common.averaged(array, [*compared, *grid.dims])
    log = log and bool(((array > 0) & np.isfinite(array)).any())
    scale = (LogNorm if log else Normalize)(*(limits or _limits(array.values, log)))
    axes = [ax] if ax else _map_axes(grid, len(panels))
    for each, (name, place) in zip(axes, panels, strict=True):
        notes = _map(each, grid, array.isel(place), cmap, scale)
        _common.set_titles(each, name or title, [note, *notes])
        if coastlines:
            draw_coastlines(each, grid)
    figure = _common.figure_of(axes[0])
    if compared:
        figure.suptitle(title, parse_math=False)
    return figure


def _map(ax: Axes, grid: MapGrid, array: xr.DataArray, cmap: str, scale: Normalize) -> list[str]:
    """Paint one map with its colour bar, and return what must be said of its odd values."""
    numbers, low, high = array.values, float(scale.vmin or 0), float(scale.vmax or 0)
    colours = colormaps[cmap]
    has_white = min(colours(0.5)[:3]) > 0.9
    colours = colours.with_extremes(bad=_MISSING_BESIDE_WHITE if has_white else _MISSING)
    # Matplotlib would draw infinities, and on a log scale zeros, as missing.
    shown = np.where(np.isinf(numbers), np.where(numbers > 0, high, low), numbers)
    notes = [_share(np.isinf(numbers), numbers, "infinite")]
    if isinstance(scale, LogNorm):
        shown = np.where(numbers <= 0, low / 10, np.maximum(shown, low))
        colours = colours.with_extremes(under=_NOT_POSITIVE)
        notes.append(_share(numbers <= 0, numbers, "≤ 0, in pale blue"))
    if grid.kind == "stations" and (absent := np.count_nonzero(np.isnan(numbers))):
        notes.append(f"× marks {absent:,} with no value")
    artist = paint(ax, grid, shown, cmap=colours, norm=scale)
    beyond = int((shown < low).any()) + 2 * int((numbers > high).any())
    _colour_bar(ax, artist, ("neither", "min", "max", "both")[beyond], units_of(array))
    return notes


def uncertainty(
    result: Results, *, axes: Sequence[Axes] | None = None, coastlines: bool = True
) -> Figure:
    """Map the total, aleatoric and epistemic parts from `decompose`, the last on a log scale.

    The epistemic part is 0 where models agree, and its fair estimate can be negative. Such points
    are pale blue; if no point is positive, the scale is linear.
    """
    names = ("total", "aleatoric", "epistemic")
    arrays = _common.parts(result, names, "decompose")
    axes = _map_axes(find_grid(arrays[0]), 3) if axes is None else list(axes)
    if len(axes) != 3:
        raise ValueError(f"axes must hold three matplotlib axes, not {len(axes)}")
    for ax, name, array in zip(axes, names, arrays, strict=True):
        log, title = name == "epistemic", f"{name.capitalize()} uncertainty"
        cmap = "magma" if log else "viridis"
        field(array, ax=ax, title=title, log=log, cmap=cmap, coastlines=coastlines)
    return _common.figure_of(axes[0])


def probability(
    values: Plottable, *, ax: Axes | None = None, title: str | None = None, coastlines: bool = True
) -> Figure:
    """Map the result of `probability` on a scale from 0 to 1, with a map for each threshold."""
    array = _common.as_field(values, "values")
    limit = array.coords.get("threshold", array.coords.get("threshold_below"))
    if title is None and limit is not None and limit.size == 1:
        named = _common.label(
            xr.DataArray(limit.values.ravel(), name=limit.name, attrs=limit.attrs), 0
        )
        title = f"{array.attrs.get('long_name') or 'Probability'}, {named}"
    return field(array, ax=ax, title=title, limits=(0, 1), cmap="YlGnBu", coastlines=coastlines)


def width(
    intervals: Results | Plottable, *, ax: Axes | None = None, coastlines: bool = True
) -> Figure:
    """Map the width of intervals from `predict`, or the `width` from `evaluate`."""
    if isinstance(intervals, xr.Dataset | tuple) and hasattr(intervals, "lower"):
        lower, upper = _common.ends(intervals)
        widths = upper - lower
        if "piece" in widths.dims:
            widths = widths.sum("piece", min_count=1)
        widths.attrs = {"units": units_of(lower)}
    else:
        widths = _common.as_field(getattr(intervals, "width", intervals), "intervals")
    return field(widths, ax=ax, title="Interval width", cmap="cividis", coastlines=coastlines)


def coverage(
    result: Results | Plottable,
    *,
    alpha: float | None = None,
    ax: Axes | None = None,
    coastlines: bool = True,
) -> Figure:
    """Map the `coverage` from `evaluate`: white at 1 − alpha, red below and blue above.

    `alpha` is needed where the result does not state it, or has several.
    """
    covered = _common.as_field(getattr(result, "coverage", result), "coverage")
    if alpha is not None and "alpha" in covered.dims:
        covered = covered.sel(alpha=alpha, method="nearest", tolerance=1e-6)
    alpha = _common.stated_alpha(result, covered) if alpha is None else alpha
    if alpha is None or not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.1 for 90 % intervals), not {alpha}")
    target, reach = 1 - alpha, min(2 * alpha, 1 - alpha, 0.3)
    title = f"Coverage, target {target:g}"
    if find_grid(covered) is None:
        ax = ax or _map_axes(None, 1)[0]
        ax.axhline(target, color=_common.GREY, linestyle="--", linewidth=1)
        return field(covered, ax=ax, title=title)
    limits = target - reach, target + reach
    figure = field(covered, ax=ax, title=title, limits=limits, cmap="RdBu", coastlines=coastlines)
    for each in [ax] if ax else figure.axes:
        each.child_axes[-1].set_ylim(top=min(target + reach, 1))  # Its colour bar.
    return figure


def _map_axes(grid: MapGrid | None, count: int) -> list[Axes]:
    across = 7.0 if count == 1 else 4.8
    height = 3.8 if grid is None else (across - 1.4) * grid.proportions + 0.9
    return _common.new_axes(count, (across, height))


def _limits(numbers: np.ndarray, log: bool) -> tuple[float, float]:
    usable = numbers[np.isfinite(numbers) & ((numbers > 0) | (not log))]
    if not usable.size:
        return 0.0, 1.0
    low, high = np.percentile(usable, _PERCENTILES, method="nearest")
    if low == high:
        low, high = usable.min(), usable.max()
    if log:
        return (low / 3, high * 3) if low == high else (max(low, high / 10**_MOST_DECADES), high)
    margin = 0 if low < high else abs(low) / 10 or 1
    return low - margin, high + margin


def _share(marked: np.ndarray, numbers: np.ndarray, meaning: str) -> str:
    if not marked.any():
        return ""
    return f"{100 * marked.sum() / (~np.isnan(numbers)).sum():.3g} % {meaning}"


def _colour_bar(ax: Axes, artist: ScalarMappable, extend: str, units: str | None) -> None:
    bar = ax.figure.colorbar(artist, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend=extend)
    bar.ax.tick_params(labelsize="small")
    bar.set_label("" if units in (None, "1") else str(units), fontsize="small", parse_math=False)
    if isinstance(artist.norm, LogNorm):
        decades = np.ptp(np.log10(artist.get_clim()))
        bar.locator = ticker.LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5))
        bar.formatter = ticker.FormatStrFormatter("%g")
        bar.ax.yaxis.set_minor_formatter(ticker.NullFormatter())


def _lines(
    ax: Axes, array: xr.DataArray, title: str, log: bool, limits: tuple[float, float] | None
) -> Figure:
    long = [dim for dim in array.dims if array.sizes[dim] > 1]
    if not long:
        raise ValueError(f"{array.name or 'the field'} is a single value, so there is no picture")
    long = [dim for dim in long if dim not in _common.compared_dims(array)] or long
    timed = [dim for dim in long if role(dim, array.coords.get(dim)) in TIME_ROLES]
    dim = max(timed or long, key=lambda dim: array.sizes[dim])
    compared = [each for each in _common.compared_dims(array) if each != dim]
    named = _common.series(array, compared)
    array, note = _common.averaged(array, [*compared, dim])
    numbers, x = array.values, _common.axis_values(ax, array[dim])
    marker, colours = "." if x.size < 60 else "", itertools.cycle(_common.SERIES_COLOURS)
    lines = [
        ax.plot(x, array.isel(place), color=next(colours), marker=marker, label=name)[0]
        for name, place in named
    ]
    if compared:
        _common.legend(ax, lines)
    notes = [note]
    if log and (numbers > 0).any():
        ax.set_yscale("log", nonpositive="mask")
        notes.append(_share(numbers <= 0, numbers, "≤ 0, not drawn"))
    if limits:
        ax.set_ylim(limits)
    ax.set_ylabel(units_of(array) or "")
    return _common.tidy(ax, title, notes)
