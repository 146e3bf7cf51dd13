"""Maps of uncertainty, width, coverage and any other field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.units import units_of
from fastuq.plot import _common
from fastuq.plot._grids import MapGrid, find_grid, paint

_MISSING = "0.88"
_NOT_POSITIVE = "#a9c4d9"
# A few wild points should not take the whole colour scale.
_PERCENTILES = (0.5, 99.5)
_MOST_DECADES = 6


def field(
    values: Any,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    log: bool = False,
    limits: tuple[float, float] | None = None,
    cmap: str = "viridis",
) -> Figure:
    """Map one field; without a grid, draw it as a line along time or its longest dimension.

    Missing values are grey. `limits` are the ends of the colour scale, by default the 0.5th and
    99.5th percentiles. With `log`, values of 0 or less are pale blue and their share is stated.
    """
    array = _common.as_field(values, "values")
    if limits is not None and not (limits[0] < limits[1] and (limits[0] > 0 or not log)):
        raise ValueError(f"limits must rise, and be positive on a log scale, not {limits}")
    title = str(array.attrs.get("long_name") or array.name or "") if title is None else title
    grid = find_grid(array)
    ax = ax or _map_axes(grid, 1)[0]
    if grid is None:
        return _line(ax, array, title, log, limits)
    array, note = _common.averaged(array, grid.dims)
    numbers = array.values
    log = log and bool(((numbers > 0) & np.isfinite(numbers)).any())
    low, high = limits or _limits(numbers, log)
    colours = colormaps[cmap].with_extremes(bad=_MISSING)
    # Matplotlib would draw infinities, and on a log scale zeros, as missing.
    shown = np.where(np.isinf(numbers), np.where(numbers > 0, high, low), numbers)
    notes = [note, _share(np.isinf(numbers), numbers, "infinite")]
    if log:
        shown = np.where(numbers <= 0, low / 10, np.maximum(shown, low))
        colours = colours.with_extremes(under=_NOT_POSITIVE)
        notes.append(_share(numbers <= 0, numbers, "≤ 0, in pale blue"))
    artist = paint(ax, grid, shown, cmap=colours, norm=(LogNorm if log else Normalize)(low, high))
    beyond = int((shown < low).any()) + 2 * int((numbers > high).any())
    _colour_bar(ax, artist, ("neither", "min", "max", "both")[beyond], units_of(array))
    _set_titles(ax, title, notes)
    return _common.figure_of(ax)


def uncertainty(result: Any, *, axes: Sequence[Axes] | None = None) -> Figure:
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
        log = name == "epistemic"
        title = f"{name.capitalize()} uncertainty"
        field(array, ax=ax, title=title, log=log, cmap="magma" if log else "viridis")
    return _common.figure_of(axes[0])


def width(intervals: Any, *, ax: Axes | None = None) -> Figure:
    """Map the width of intervals from `predict`, or the `width` from `evaluate`."""
    if hasattr(intervals, "lower"):
        lower, upper = _common.ends(intervals)
        widths = upper - lower
        if "piece" in widths.dims:
            widths = widths.sum("piece", min_count=1)
        widths.attrs = {"units": units_of(lower)}
    else:
        widths = getattr(intervals, "width", intervals)
    return field(widths, ax=ax, title="Interval width", cmap="cividis")


def coverage(result: Any, *, alpha: float | None = None, ax: Axes | None = None) -> Figure:
    """Map the `coverage` from `evaluate`: white at 1 − alpha, red below and blue above.

    `alpha` is needed where the result's attributes do not give it.
    """
    covered = _common.as_field(getattr(result, "coverage", result), "coverage")
    if alpha is None:
        alpha = covered.attrs.get("alpha", getattr(result, "attrs", {}).get("alpha"))
    if alpha is None or not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.1 for 90 % intervals), not {alpha}")
    target, reach = 1 - alpha, min(2 * alpha, 1 - alpha, 0.3)
    ax = ax or _map_axes(find_grid(covered), 1)[0]
    title = f"Coverage, target {target:g}"
    if find_grid(covered) is None:
        ax.axhline(target, color=_common.GREY, linestyle="--", linewidth=1)
        return field(covered, ax=ax, title=title)
    figure = field(
        covered, ax=ax, title=title, limits=(target - reach, target + reach), cmap="RdBu"
    )
    bar = [*ax.collections, *ax.images][-1].colorbar
    assert bar is not None
    bar.ax.set_ylim(top=min(target + reach, 1))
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


def _colour_bar(ax: Axes, artist: Any, extend: str, units: str | None) -> None:
    bar = ax.figure.colorbar(artist, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend=extend)
    bar.ax.tick_params(labelsize="small")
    bar.set_label("" if units in (None, "1") else str(units), fontsize="small")
    if isinstance(artist.norm, LogNorm):
        decades = np.ptp(np.log10(artist.get_clim()))
        bar.locator = ticker.LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5))
        bar.formatter = ticker.FormatStrFormatter("%g")
        bar.ax.yaxis.set_minor_formatter(ticker.NullFormatter())


def _set_titles(ax: Axes, title: str, notes: Sequence[str]) -> None:
    """The title, and below it in small print what the picture would otherwise hide."""
    note = "; ".join(filter(None, notes))
    ax.set_title(title, loc="left", fontsize="medium", pad=15 if note else 6)
    ax.annotate(
        note, (0, 1), (0, 4), "axes fraction", "offset points", size="x-small", color="0.35"
    )


def _line(
    ax: Axes, array: xr.DataArray, title: str, log: bool, limits: tuple[float, float] | None
) -> Figure:
    long = [dim for dim in array.dims if array.sizes[dim] > 1]
    if not long:
        raise ValueError(f"{array.name or 'the field'} is a single value, so there is no picture")
    timed = [dim for dim in long if role(dim, array.coords.get(dim)) in TIME_ROLES]
    dim = max(timed or long, key=lambda dim: array.sizes[dim])
    array, note = _common.averaged(array, [dim])
    numbers = array.values
    marker = "." if numbers.size < 60 else ""
    ax.plot(_common.axis_values(ax, array[dim]), numbers, color=_common.BLUE, marker=marker)
    notes = [note]
    if log and (numbers > 0).any():
        ax.set_yscale("log", nonpositive="mask")
        notes.append(_share(numbers <= 0, numbers, "≤ 0, not drawn"))
    if limits:
        ax.set_ylim(limits)
    ax.set_ylabel(units_of(array) or "")
    figure = _common.tidy(ax, "")
    _set_titles(ax, title, notes)
    return figure
