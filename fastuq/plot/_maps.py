"""Maps of uncertainty, chances, width, coverage and any other field."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.units import units_of
from fastuq.plot import _arrays, _captions, _charts
from fastuq.plot._arrays import Plottable, Results, as_field, averaged, compared_dims, grouped
from fastuq.plot._charts import GREY, add_titles, new_axes
from fastuq.plot._grids import Colouring, MapGrid, draw_coastlines, find_grid, paint

_MISSING, _MISSING_BESIDE_WHITE = "0.88", "0.68"
_NOT_POSITIVE = "#a9c4d9"
_PERCENTILES = (0.5, 99.5)
_MOST_DECADES = 6
_MOST_TIMES_TYPICAL = 3


def _colouring(cmap: Colormap, norm: Normalize) -> Colouring:
    """With colours for missing values and, on a logarithmic scale, for those of 0 or less."""
    has_white = any(min(cmap(at)[:3]) > 0.8 for at in (0.0, 0.5))
    bad = _MISSING_BESIDE_WHITE if has_white else _MISSING
    under = _NOT_POSITIVE if isinstance(norm, LogNorm) else None
    return {"cmap": cmap.with_extremes(bad=bad, under=under), "norm": norm}


def _in_steps(edges: Sequence[float], cmap: str) -> Colouring:
    """One colour between each two edges, up to 1. Values beyond them take the end colours."""
    colours = colormaps[cmap](np.linspace(0.04, 0.96, len(edges) - 1))
    edges = [edge for edge in edges if round(edge, 6) <= 1]
    steps = len(edges) - 1
    return _colouring(ListedColormap(colours[:steps]), BoundaryNorm(edges, steps))


_CHANCES = _in_steps([0, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 1], "YlGnBu")
SKILL_EDGES = (-1, -0.5, -0.25, -0.1, -0.05, -0.02, 0.02, 0.05, 0.1, 0.25, 0.5, 1)
SKILLS = _in_steps(SKILL_EDGES, "RdBu")
"""Fixed steps, so that one bad model changes no other's colours, and any two reports compare."""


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

    Regular and projected grids are drawn cell by cell, reduced and curvilinear grids by nearest
    point, and stations as dots. Missing values are grey, and missing stations are crosses. Infinite
    values take the end colour. The small print gives their share, and the init, lead and valid
    times that the coordinates state.

    Models, regions, thresholds, quantiles and values of alpha each get a line, or a map on one
    colour scale, up to 16 in all. Other dimensions are averaged, and the small print names them.

    Args:
        values: Any field, such as a score.
        ax: The axes to draw on. They hold one map, so models are then averaged.
        title: By default the field's long name, which otherwise goes into the small print.
        log: A logarithmic scale. Values of 0 or less are pale blue, and their share is stated.
        limits: The ends of the scale. By default they are the 0.5th and 99.5th percentiles, but
            at most 3 times as far from 0 as those of the median model, so that one bad model does
            not take all the colours.
        cmap: The name of a colour map of matplotlib.
        coastlines: Natural Earth's, if cartopy is installed. It fetches them once, or reads them
            from the folder that CARTOPY_DATA_DIR names.

    Raises:
        ValueError: There are more regions and thresholds than panels. They are never averaged.
    """
    array = as_field(values, "values")
    return draw_field(array, cmap, ax, title, log=log, limits=limits, coastlines=coastlines)


def draw_field(
    array: xr.DataArray,
    colours: str | Colouring,
    ax: Axes | None = None,
    title: str | None = None,
    *,
    log: bool = False,
    limits: tuple[float, float] | None = None,
    centred: bool = False,
    note: str = "",
    coastlines: bool = True,
) -> Figure:
    """As `field`. `colours` may be fixed steps; a smooth scale may be `centred` on 0."""
    if limits is not None and not (limits[0] < limits[1] and (limits[0] > 0 or not log)):
        raise ValueError(f"limits must rise, and be positive on a log scale, not {limits}")
    if (grid := find_grid(array)) is None:
        return _lines(array, ax, title, log, limits)
    compared = compared_dims(array, one_panel=ax is not None)
    maps, notes = averaged(array, [*compared, *grid.dims])
    if centred and limits is None:
        reach = max(map(abs, _usual_range(maps, log)))
        limits = -reach, reach
    style = _smooth_colours(maps, colours, log, limits) if isinstance(colours, str) else colours
    names = _captions.combinations(maps, compared)
    axes = new_axes(len(names), _panel_size(grid, len(names)), ax)
    for each, at in zip(axes, np.ndindex(maps.shape[: len(compared)]), strict=True):
        _paint(each, grid, maps[at], style, coastlines)
        if each is axes[-1] or each.get_subplotspec().is_last_col():  # type: ignore[union-attr]
            _colour_bar(each, maps, style)
    notes = [*notes, note, *_oddities(maps, style, grid)]
    return add_titles(axes, names, *_titled(maps, title, notes))


def uncertainty(
    result: Results, *, axes: Sequence[Axes] | None = None, coastlines: bool = True
) -> Figure:
    """Map the total, aleatoric and epistemic parts from `decompose`.

    The first two share a scale. The epistemic part is often far smaller, and has a logarithmic one.
    It is 0 where models agree, and its fair estimate can be negative. Such points are pale blue; if
    no point is positive, the scale is linear.
    """
    arrays = _arrays.parts(result, ("total", "aleatoric", "epistemic"), "decompose")
    titles = "Total uncertainty", "Aleatoric uncertainty", "Epistemic uncertainty"
    if axes is not None and len(axes) != 3:
        raise ValueError(f"axes must hold three matplotlib axes, not {len(axes)}")
    grid = find_grid(arrays[0])
    panels = new_axes(3, _panel_size(grid, 3)) if axes is None else list(axes)
    if grid is None:
        for ax, title, array in zip(panels, titles, arrays, strict=True):
            figure = _lines(array, ax, title, array is arrays[2], None)
        panels[1].sharey(panels[0])
        return figure
    kept = [*compared_dims(arrays[0], one_panel=True), *grid.dims]
    means, notes = zip(*(averaged(array, kept) for array in arrays), strict=True)
    shared = _smooth_colours(xr.concat(means[:2], "part"), "viridis")
    styles = shared, shared, _smooth_colours(means[2], "magma", log=True)
    odd = [_oddities(array, style, grid) for array, style in zip(means, styles, strict=True)]
    for ax, array, style in zip(panels, means, styles, strict=True):
        _paint(ax, grid, array, style, coastlines)
        _colour_bar(ax, array, style)
    subject = _long_name(arrays[0]).removeprefix("total").strip()
    if axes is not None:
        for ax, title, own in zip(panels, titles, odd, strict=True):
            figure = add_titles([ax], [], title, [subject, *notes[0], *own])
        return figure
    names = ["; ".join([t, *own]) for t, own in zip(titles, odd, strict=True)]
    return add_titles(panels, names, _captions.sentence(subject), notes[0])


def probability(
    values: Plottable, *, ax: Axes | None = None, title: str | None = None, coastlines: bool = True
) -> Figure:
    """Map chances in steps at 5, 10, 30, 50, 70 and 90 %, with a map for each threshold."""
    array = as_field(values, "values")
    return draw_field(array, _CHANCES, ax, title, limits=(0, 1), coastlines=coastlines)


def width(
    intervals: Results | Plottable, *, ax: Axes | None = None, coastlines: bool = True
) -> Figure:
    """Map the width of intervals from `predict`, or the `width` from `evaluate`."""
    if isinstance(intervals, xr.Dataset | tuple) and hasattr(intervals, "lower"):
        lower, upper = _arrays.ends(intervals)
        widths = upper - lower
        widths = widths.sum("piece", min_count=1) if "piece" in widths.dims else widths
        widths.attrs = lower.attrs | {"long_name": f"width of the {_arrays.interval_name(lower)}"}
    else:
        widths = as_field(getattr(intervals, "width", intervals), "intervals")
    return field(widths, ax=ax, cmap="cividis", coastlines=coastlines)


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
    covered = as_field(getattr(result, "coverage", result), "coverage")
    if alpha is not None and "alpha" in covered.dims:
        covered = covered.sel(alpha=alpha, method="nearest", tolerance=1e-6)
    alpha = _arrays.stated_alpha(result, covered) if alpha is None else alpha
    if alpha is None or not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.1 for 90 % intervals), not {alpha}")
    target = 1 - alpha
    title = f"Coverage, target {100 * target:g} %"
    covered = covered.drop_vars("alpha", errors="ignore")
    if find_grid(covered) is None:
        (ax,) = new_axes(1, _panel_size(None, 1), ax)
        ax.axhline(target, color=GREY, linestyle="--", linewidth=1)
    edges = [target + min(alpha, target / 2) * step / 2 for step in (-4, -3, -2, -1, 1, 2, 3, 4)]
    return draw_field(covered, _in_steps(edges, "RdBu"), ax, title, coastlines=coastlines)


def _smooth_colours(
    array: xr.DataArray, cmap: str, log: bool = False, limits: tuple[float, float] | None = None
) -> Colouring:
    """A continuous colour scale, with the ends that `field` describes."""
    log = log and bool(((array > 0) & np.isfinite(array)).any())
    norm = (LogNorm if log else Normalize)(*(limits or _usual_range(array, log)))
    return _colouring(colormaps[cmap], norm)


def _usual_range(array: xr.DataArray, log: bool) -> tuple[float, float]:
    """A range that neither a few wild points nor one bad model can stretch."""
    models = ["model"] if "model" in array.dims else []
    rows = grouped(array, models, [dim for dim in array.dims if dim not in models])
    usable = [row[np.isfinite(row) & ((row > 0) | (not log))] for row in rows]
    ranges = [np.percentile(row, _PERCENTILES, method="nearest") for row in usable if row.size]
    if not ranges:
        return 0.0, 1.0
    typical = np.percentile(np.abs(ranges).max(axis=1), 50, method="lower")
    reach = _MOST_TIMES_TYPICAL * typical if typical and not log else np.inf
    low, high = np.clip([np.min(ranges), np.max(ranges)], -reach, reach)
    if low == high:
        low, high = np.concatenate(usable).min(), np.concatenate(usable).max()
    if log:
        return (low / 3, high * 3) if low == high else (max(low, high / 10**_MOST_DECADES), high)
    margin = 0 if low < high else abs(low) / 10 or 1
    return low - margin, high + margin


def _long_name(array: xr.DataArray) -> str:
    return str(array.attrs.get("long_name") or array.name or "")


def _titled(array: xr.DataArray, title: str | None, notes: Sequence[str]) -> tuple[str, list[str]]:
    """The title and the small print, one of which names the variable."""
    if title is not None:
        return title, [_long_name(array), *notes]
    return _captions.sentence(array.attrs.get("long_name", "")) or _long_name(array), [*notes]


def _panel_size(grid: MapGrid | None, count: int) -> tuple[float, float]:
    across = 7.0 if count == 1 else 4.6
    return across, 3.8 if grid is None else (across - 1.3) * grid.proportions + 0.9


def _paint(ax: Axes, grid: MapGrid, array: xr.DataArray, style: Colouring, coasts: bool) -> None:
    numbers, norm = array.values, style["norm"]
    low, high = float(norm.vmin or 0), float(norm.vmax or 0)
    # Matplotlib would draw infinities, and on a log scale zeros, as missing.
    shown = np.where(np.isinf(numbers), np.where(numbers > 0, high, low), numbers)
    if isinstance(norm, LogNorm):
        shown = np.where(numbers <= 0, low / 10, np.maximum(shown, low))
    paint(ax, grid, shown, style)
    if coasts:
        draw_coastlines(ax, grid)


def _oddities(array: xr.DataArray, style: Colouring, grid: MapGrid) -> list[str]:
    """What the small print must say of values that the colour bar does not explain."""
    numbers = array.values
    notes = [_share(np.isinf(numbers), numbers, "infinite")]
    if isinstance(style["norm"], LogNorm):
        notes.append(_share(numbers <= 0, numbers, "≤ 0, in pale blue"))
    if np.isnan(numbers).any():
        notes.append(f"{'×' if grid.kind == 'stations' else 'grey'} marks no value")
    return [note for note in notes if note]


def _share(marked: np.ndarray, numbers: np.ndarray, meaning: str) -> str:
    if not marked.any():
        return ""
    return f"{100 * marked.sum() / (~np.isnan(numbers)).sum():.3g} % {meaning}"


def _colour_bar(ax: Axes, array: xr.DataArray, style: Colouring) -> None:
    norm = style["norm"]
    is_below = array <= 0 if isinstance(norm, LogNorm) else array < (norm.vmin or 0)
    beyond = int(is_below.any()) + 2 * int((array > (norm.vmax or 0)).any())
    bar = ax.figure.colorbar(
        ScalarMappable(**style),
        cax=ax.inset_axes((1.03, 0, 0.04, 1)),
        extend=("neither", "min", "max", "both")[beyond],
    )
    bar.ax.tick_params(labelsize="small")
    bar.set_label(_captions.typeset(units_of(array)), fontsize="small", parse_math=False)
    if isinstance(norm, BoundaryNorm):
        bar.set_ticks([*norm.boundaries], labels=[f"{100 * at:.4g} %" for at in norm.boundaries])
    elif isinstance(norm, LogNorm):
        decades = np.ptp(np.log10(bar.mappable.get_clim()))
        bar.locator = ticker.LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5))
        bar.formatter = ticker.FormatStrFormatter("%g")
        bar.ax.yaxis.set_minor_formatter(ticker.NullFormatter())


def _lines(
    array: xr.DataArray,
    ax: Axes | None,
    title: str | None,
    log: bool,
    limits: tuple[float, float] | None,
) -> Figure:
    """Draw a field that has no grid along time, or else along its longest dimension."""
    long = [dim for dim in array.dims if array.sizes[dim] > 1]
    if not long:
        raise ValueError(f"{array.name or 'the field'} is a single value, so there is no picture")
    long = [dim for dim in long if dim not in compared_dims(array)] or long
    timed = [dim for dim in long if role(dim, array.coords.get(dim)) in TIME_ROLES]
    along = max(timed or long, key=array.sizes.__getitem__)
    compared = compared_dims(array.isel({along: 0}))
    means, notes = averaged(array, [*compared, along])
    x, x_scale = _charts.coordinate_scale(means[along])
    names, rows = _captions.combinations(means, compared), grouped(means, compared, [along])
    lines = [
        _charts.Series(name, x, row, *look)
        for name, row, look in zip(names, rows, _charts.looks(), strict=False)
    ]
    y_scale = _charts.value_scale(_captions.typeset(units_of(means)), rows)
    (ax,) = new_axes(1, _panel_size(None, 1), ax)
    if log and (rows > 0).any():
        ax.set_yscale("log", nonpositive="mask")
        notes.append(_share(rows <= 0, rows, "≤ 0, not drawn"))
        limits = limits or (rows[rows > 0].min() / 1.2, y_scale.limits[1])
    panel = _charts.Panel("", lines, x_scale, y_scale._replace(limits=limits or y_scale.limits))
    return _charts.draw(_charts.Chart(*_titled(means, title, notes), [panel]), ax)
