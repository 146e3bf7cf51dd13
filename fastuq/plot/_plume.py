"""One place's intervals against time."""

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from fastuq._base.messages import advice
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.quantity_table import PRECIPITATION, quantity_of
from fastuq._labels.roles import member_dims
from fastuq._labels.times import valid_dates
from fastuq._labels.units import units_of
from fastuq._labels.windows import window_of
from fastuq._run.bind import Bound
from fastuq._run.job import realized
from fastuq._scores.forecasts import Forecast
from fastuq._scores.verbs.probabilities import quantile
from fastuq.plot import _arrays, _captions, _charts
from fastuq.plot._arrays import Plottable, Results
from fastuq.plot._charts import BLUE, GREY, RED, add_titles, new_axes

_DARK_BLUE = "#12395e"


def plume(
    intervals: Results | Forecast,
    obs: Plottable | None = None,
    *,
    forecast: Plottable | Forecast | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw one place's intervals against time, with observations outside them in red.

    Amounts of water, and any other values over a window, get a box for each time. The rest get a
    band. An infinite end runs off the chart.

    Args:
        intervals: The result of a calibrator's `predict`, or a forecast, whose 90 % and 50 %
            intervals and median are then drawn. Select the place first: it may vary along one
            dimension only, besides `piece` and `alpha`. Several values of alpha are drawn within
            each other, and outside then means outside the widest.
        obs: Matched by label, so it may cover more.
        forecast: Matched likewise. A point forecast is drawn as it is, and a forecast type by its
            median. An array of members (last, if it has no labels) is drawn as faint lines under a
            band, and by its median in boxes.
        ax: The axes to draw on, by default those of a new figure.
    """
    if isinstance(intervals, Forecast):
        forecast = intervals if forecast is None else forecast
        intervals = _central_intervals(intervals)
    lower, upper = map(_at_one_place, _arrays.ends(intervals))
    cases = lower.isel(alpha=0, piece=0, drop=True)
    bound = Bound(Frame.of(cases), title="the intervals")
    bound.describe(cases, "the intervals")
    valid = valid_dates(bound.frame)
    is_timed = valid is not None and valid.dims == cases.dims
    x, x_scale = _charts.coordinate_scale(
        xr.DataArray(valid, name="valid time") if is_timed else cases[cases.dims[0]]
    )
    y = np.full(x.size, np.nan) if obs is None else np.asarray(realized(bound.observed(obs)))
    y = np.broadcast_to(y, x.shape)
    members = np.empty((x.size, 0)) if forecast is None else _members(forecast, bound)
    kind = quantity_of(cases.attrs)
    is_total = window_of(cases) is not None or kind == PRECIPITATION or "mm" in kind.units
    has_boxes = is_total or lower.sizes["piece"] > 1  # Neighbours' pieces need not correspond.
    is_median = isinstance(forecast, Forecast) or (has_boxes and members.shape[1] > 1)
    if is_median:
        members = np.ma.median(np.ma.masked_invalid(members), 1, keepdims=True).filled(np.nan)

    (ax,) = new_axes(1, (8, 4), ax)
    bottom, top = _charts.value_scale("", lower.values, upper.values, y, members).limits
    top += 0.15 * (top - bottom)  # The legend lies above the data.
    _charts.set_scales(
        ax, x_scale, _charts.Scale(_captions.typeset(units_of(cases)), (bottom, top))
    )
    width = 0.8 * np.median(np.diff(np.unique(x))) if has_boxes else None
    alphas = lower.indexes.get("alpha", [_arrays.stated_alpha(intervals, lower)])
    for at, alpha in enumerate(alphas):
        name = "interval" if alpha is None else f"{100 * (1 - alpha):g} % interval"
        low, high = np.clip([lower.values[at], upper.values[at]], bottom, top)
        tint = to_rgba(BLUE, 0.3 + 0.4 * at / len(alphas))
        _draw_intervals(ax, x, low, high, width, tint).set_label(name)
    if members.size:
        _draw_members(ax, x, members, width).set_label("median" if is_median else "forecast")
    if obs is not None:
        low, high = lower.values[0], upper.values[0]
        inside = ((low <= y[:, None]) & (y[:, None] <= high)).any(axis=1)
        outside = ~inside & ~np.isnan(low).all(axis=1) & ~np.isnan(y)
        ax.plot(x[~outside], y[~outside], "o", color="black", markersize=2.5, label="observed")
        ax.plot(x[outside], y[outside], "o", color=RED, markersize=4, label="outside")
    ax.legend(frameon=False, fontsize="small", ncols=5, loc="upper left", columnspacing=1)
    notes = [*_captions.fixed_labels(cases), *_captions.times(cases)]
    return add_titles([ax], [], _captions.sentence(_arrays.interval_name(lower)), notes)


def _central_intervals(forecast: Forecast) -> xr.Dataset:
    """A forecast's 90 % and 50 % intervals."""
    found = _arrays.as_field(quantile(forecast, [0.05, 0.25, 0.95, 0.75]), "the forecast")
    found = found.drop_vars("quantile", errors="ignore").rename({found.dims[0]: "alpha"})
    title = str(found.attrs.get("long_name", "forecast")).replace("quantile", "forecast", 1)
    found = found.assign_attrs(long_name=title)
    return xr.Dataset({"lower": found[:2], "upper": found[2:]}, {"alpha": [0.1, 0.5]})


def _at_one_place(end: xr.DataArray) -> xr.DataArray:
    """One end of the intervals as (alpha, case, piece), the widest first."""
    own = ("alpha", "piece")
    along = [dim for dim in end.dims if dim not in own and end.sizes[dim] > 1]
    if len(along) != 1:
        raise ValueError(
            f"a plume needs intervals along one dimension, but these have "
            f"{describe_sizes(end.sizes)}; pick one place with {advice('.sel', '--select')}"
        )
    end = end.squeeze([dim for dim in end.dims if dim not in (*along, *own)])
    end = end.expand_dims([dim for dim in own if dim not in end.dims]).sortby("alpha")
    return end.transpose("alpha", *along, "piece").compute()


def _members(forecast: Plottable | Forecast, bound: Bound) -> np.ndarray:
    """The values to draw of a forecast, as (case, member)."""
    values = quantile(forecast, 0.5) if isinstance(forecast, Forecast) else forecast
    if not isinstance(values, xr.DataArray):
        values = np.asarray(values, float)
        values = xr.DataArray(values, dims=(*bound.dims, "member")[: values.ndim])
    bound.describe(values, "forecast")
    own = next(iter(member_dims(values)), None)
    placed = np.asarray(realized(bound.extra(values, "forecast", dated=True, own=own)), float)
    return np.broadcast_to(placed.T, (*placed.shape[1:], *bound.shape)).T.reshape(*bound.shape, -1)


def _draw_intervals(
    ax: Axes,
    x: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    width: float | None,
    tint: ColorType,
) -> Artist:
    """Ends as (case, piece), as boxes of this width, or else as a band."""
    if width is None:
        return ax.fill_between(x, lower[:, 0], upper[:, 0], fc=tint, ec=BLUE, linewidth=0.6)
    left, right, low, high = np.broadcast_arrays(
        x[:, None] - width / 2, x[:, None] + width / 2, lower, upper
    )
    corners = np.stack([left, low, right, low, right, high, left, high], axis=-1)
    return ax.add_collection(PolyCollection(list(corners.reshape(-1, 4, 2)), fc=tint, ec="none"))


def _draw_members(ax: Axes, x: np.ndarray, members: np.ndarray, width: float | None) -> Artist:
    count = members.shape[1]
    if width is not None:
        return ax.hlines(members[:, 0], x - width / 2, x + width / 2, _DARK_BLUE, linewidth=1.5)
    if count == 1:
        return ax.plot(x, members, color=_DARK_BLUE, linewidth=1.2)[0]
    return ax.plot(x, members, color=to_rgba(GREY, min(0.5, 4 / count)), lw=0.5, zorder=0)[0]
