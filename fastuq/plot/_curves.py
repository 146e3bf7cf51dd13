"""A place's interval plume, and the charts of `fastuq.diagnostics`."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from fastuq._base.messages import advice
from fastuq._labels.align import align_like, align_obs
from fastuq._labels.roles import TIME_ROLES, member_dims, role
from fastuq._labels.times import valid_time
from fastuq._labels.units import units_of
from fastuq.plot import _common
from fastuq.plot._common import BLUE, GREY, RED, Plottable, Results


def plume(
    intervals: Results,
    obs: Plottable | None = None,
    *,
    forecast: Plottable | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw one place's intervals against time, with observations outside them in red.

    Select the place first: `intervals` may vary along one dimension only, besides `piece`, and
    `alpha`, whose levels are drawn within each other. Outside then means outside the widest.
    Labelled `obs` and `forecast` may cover more, and are matched by label. `forecast` is a point
    forecast or an array of members (last, if it has no labels). An infinite end runs off the chart.
    """
    bands = _by_level(intervals)
    _, lower, upper = bands[0]
    frame = lower.isel(piece=0, drop=True)
    ax = ax or _common.new_axes(1, (8, 3.8))[0]
    valid = valid_time(frame)
    timed = valid is not None and valid.dims == frame.dims
    x = _common.axis_values(
        ax, xr.DataArray(valid, name="valid time") if timed else frame[frame.dims[0]]
    )
    if forecast is not None:
        members = _beside(forecast, frame, "forecast")
        count = members.shape[1]  # Members lie faintly under the band, however many they are.
        width, opacity = (0.5, min(0.5, 4 / count)) if count > 1 else (1.2, 1)
        lines = ax.plot(x, members, color=GREY, linewidth=width, alpha=opacity, zorder=0)
        lines[0].set_label("forecast")
    if obs is not None:
        y = _beside(obs, frame, "obs")[:, 0]
        inside = ((lower.values <= y[:, None]) & (y[:, None] <= upper.values)).any(axis=1)
        outside = ~inside & lower.notnull().any("piece").values & ~np.isnan(y)
        ax.plot(x[~outside], y[~outside], "o", color="black", markersize=2.5, label="observed")
        ax.plot(x[outside], y[outside], "o", color=RED, markersize=4, label="outside")
    limits = _value_limits(ax, lower.values, upper.values)
    for name, *band in bands:
        _draw_band(ax, x, *(end.values.clip(*limits) for end in band), label=name)
    ax.set_ylim(limits)
    ax.set_ylabel(units_of(lower) or "")
    box = ax.legend(frameon=False, fontsize="small", ncols=4, loc="upper left", columnspacing=1)
    for line in box.get_lines():
        line.set_alpha(1)
    return _common.tidy(ax, _place(frame))


def _series(end: xr.DataArray) -> xr.DataArray:
    """One end of the intervals as (case, piece)."""
    along = [dim for dim in end.dims if dim != "piece" and end.sizes[dim] > 1]
    if len(along) != 1:
        raise ValueError(
            f"a plume needs intervals along one dimension, but these have {dict(end.sizes)}; "
            f"pick one place with {advice('.sel', '--select')}"
        )
    end = end.squeeze([dim for dim in end.dims if dim not in (*along, "piece")])
    return (
        (end if "piece" in end.dims else end.expand_dims("piece")).transpose(..., "piece").compute()
    )


def _beside(values: Plottable, frame: xr.DataArray, name: str) -> np.ndarray:
    """Values on the cases of `frame`, as (case, series)."""
    if isinstance(values, xr.DataArray):
        if name == "obs":
            values = align_obs(values, frame)
        else:
            values = align_like(values, frame, own=member_dims(values), names=(name, "intervals"))
        values = values.broadcast_like(frame).transpose(*frame.dims, ...)
    values = np.asarray(values, np.float64)
    if values.shape[:1] != frame.shape or (name == "obs" and values.size != frame.size):
        raise ValueError(f"{name} has shape {values.shape}, but there are {frame.size} intervals")
    return values.reshape(frame.size, -1)


def _value_limits(ax: Axes, lower: np.ndarray, upper: np.ndarray) -> tuple[float, float]:
    drawn = [np.asarray(line.get_ydata(), float) for line in ax.lines]
    values = np.concatenate([lower.ravel(), upper.ravel(), *drawn])
    values = values[np.isfinite(values)]
    bottom, top = (values.min(), values.max()) if values.size else (0, 1)
    span = top - bottom or 1
    return bottom - 0.05 * span, top + 0.18 * span  # The legend lies above the data.


def _draw_band(
    ax: Axes, x: np.ndarray, lower: np.ndarray, upper: np.ndarray, *, label: str
) -> None:
    tint = to_rgba(BLUE, 0.3)
    if lower.shape[1] == 1:
        edges = lower[:, 0], upper[:, 0]
        ax.fill_between(x, *edges, facecolor=tint, edgecolor=BLUE, linewidth=0.6, label=label)
    else:  # Pieces of neighbouring cases need not correspond, so they are not joined.
        x = np.repeat(x, lower.shape[1])
        ax.vlines(x, lower.ravel(), upper.ravel(), [tint], linewidth=3, label=label, zorder=1)


def _by_level(intervals: Results) -> list[tuple[str, xr.DataArray, xr.DataArray]]:
    """The name and the two ends of each level's intervals, the widest first."""
    lower, upper = _common.ends(intervals)
    if "alpha" in lower.dims:
        levels = [(a, lower.sel(alpha=a), upper.sel(alpha=a)) for a in np.sort(lower.alpha.values)]
    else:
        levels = [(_common.stated_alpha(intervals, lower), lower, upper)]
    return [
        (
            "interval" if alpha is None else f"{100 * (1 - alpha):g} % interval",
            _series(a),
            _series(b),
        )
        for alpha, a, b in levels
    ]


def _place(frame: xr.DataArray) -> str:
    labels = [
        f"{name} {coord.item():g}" if coord.dtype.kind == "f" else f"{name} {coord.item()}"
        for name, coord in frame.coords.items()
        if not coord.ndim and role(name, coord) not in (None, "member", *TIME_ROLES)
    ]
    return f"Intervals at {', '.join(labels)}" if labels else "Intervals"


def rank_histogram(frequencies: Plottable, *, ax: Axes | None = None) -> Figure:
    """Draw `diagnostics.rank_histogram`. A ∪ shape means too little spread, a slope bias.

    Without `ax`, each model and region gets a panel. Other dimensions are averaged.
    """
    for each, heights in _histograms(frequencies, "rank", "Rank histogram", ax):
        each.bar(np.arange(1, heights.size + 1), heights, width=0.9, color=BLUE)
        each.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        each.set_xlabel("rank of the observation")
    return _common.figure_of(each)


def pit_histogram(frequencies: Plottable, *, ax: Axes | None = None) -> Figure:
    """Draw `diagnostics.pit_histogram`, in panels as for ranks. Flat means calibrated."""
    for each, heights in _histograms(frequencies, "pit", "PIT histogram", ax):
        centres = (np.arange(heights.size) + 0.5) / heights.size
        each.bar(centres, heights, width=0.94 / heights.size, color=BLUE)
        each.set(xlabel="forecast probability below the observation", xlim=(0, 1))
    return _common.figure_of(each)


def _along(values: xr.DataArray, dim: str) -> xr.DataArray:
    """The mean along `dim`, which is the last axis of an array without labels."""
    return _common.averaged(values, [dim if dim in values.dims else values.dims[-1]])[0]


def _histograms(
    frequencies: Plottable, dim: str, title: str, ax: Axes | None
) -> list[tuple[Axes, np.ndarray]]:
    """For each panel, its dressed axes and the heights of its bars."""
    array = _common.as_field(frequencies, "frequencies")
    array = array.rename({f"{dim}_bin": dim}) if f"{dim}_bin" in array.dims else array
    compared = _common.compared_dims(array) if ax is None else []
    panels = _common.series(array, compared)
    array, note = _common.averaged(array, [*compared, dim if dim in array.dims else array.dims[-1]])
    axes = [ax] if ax else _common.new_axes(len(panels), (4.4, 3.2) if compared else (6.4, 4.2))
    found = []
    for each, (name, place) in zip(axes, panels, strict=True):
        heights = array.isel(place).values
        if not np.isnan(heights).all():  # A report pads the ranks of its smaller ensembles.
            heights = heights[~np.isnan(heights)]
        each.axhline(1 / heights.size, color="black", ls="--", linewidth=1, label="calibrated")
        each.set(ylabel="relative frequency", ymargin=0.15)
        each.legend(frameon=False, loc="upper center")
        _common.tidy(each, ", ".join(filter(None, [title, name])), [note])
        found.append((each, heights))
    return found


def retention_curve(curve: Results, *, ax: Axes | None = None, label: str | None = None) -> Figure:
    """Draw `diagnostics.retention_curve` between its oracle and random choice.

    To compare measures of uncertainty, call it again with the same `ax` and another `label`.
    """
    arrays = _common.parts(curve, ("loss", "oracle", "random"), "diagnostics.retention_curve")
    loss, oracle, random = (_along(a.broadcast_like(arrays[0]), "retained") for a in arrays)
    retained = _common.parts(curve, ("retained",), "diagnostics.retention_curve")[0].values
    ax = ax or _common.new_axes()[0]
    if not ax.lines:
        ax.plot(retained, random, color=GREY, linestyle="--", linewidth=1, label="random")
        ax.plot(retained, oracle, color="black", linestyle=":", linewidth=1.2, label="oracle")
    ax.plot(retained, loss, label=label or "by uncertainty")
    ax.set(xlabel="share of cases kept, most certain first", xlim=(0, 1))
    ax.set_ylabel(_common.with_units("mean loss", loss))
    _common.legend(ax, ax.lines)
    return _common.tidy(ax, "Retention curve")


def spread_skill(result: Results, *, ax: Axes | None = None) -> Figure:
    """Draw `diagnostics.spread_skill`, a point for each bin or lead. The diagonal is ideal."""
    spread, rmse = _common.parts(result, ("spread", "rmse"), "diagnostics.spread_skill")
    x, y = spread.values.ravel(), rmse.transpose(*spread.dims).values.ravel()
    ax = ax or _common.new_axes(1, (4.8, 4.6))[0]
    ax.axline((0, 0), slope=1, color="black", linestyle="--", linewidth=1, label="calibrated")
    ax.plot(x, y, "o-" if spread.dims == ("bin",) else "o", color=BLUE, markersize=4)
    top = 1.05 * max(values[np.isfinite(values)].max(initial=0) for values in (x, y)) or 1
    ax.set(xlim=(0, top), ylim=(0, top), aspect=1)
    ax.set_xlabel(_common.with_units("spread", spread))
    ax.set_ylabel(_common.with_units("root mean squared error", rmse))
    ax.legend(frameon=False, loc="lower right")
    return _common.tidy(ax, "Spread and skill")
