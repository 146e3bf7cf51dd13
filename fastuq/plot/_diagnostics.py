"""The charts of `fastuq.diagnostics`."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastuq.plot import _captions
from fastuq.plot._arrays import (
    Plottable,
    Results,
    as_field,
    averaged,
    compared_dims,
    grouped,
    parts,
)
from fastuq.plot._charts import GREY, Chart, Panel, Scale, Series, draw, guide, value_scale


def rank_histogram(frequencies: Plottable, *, ax: Axes | None = None) -> Figure:
    """Draw `diagnostics.rank_histogram`. A ∪ shape means too little spread, a slope bias.

    Without `ax`, each model and region gets a panel, on one scale. Other dimensions are averaged.
    """
    return _draw_histograms(frequencies, "rank", ax)


def pit_histogram(frequencies: Plottable, *, ax: Axes | None = None) -> Figure:
    """Draw `diagnostics.pit_histogram`, in panels as for ranks. Flat means calibrated."""
    return _draw_histograms(frequencies, "pit", ax)


def _draw_histograms(frequencies: Plottable, kind: str, ax: Axes | None) -> Figure:
    array = as_field(frequencies, "frequencies")
    return draw(histogram_chart(array, kind, compared_dims(array, one_panel=ax is not None)), ax)


def histogram_chart(array: xr.DataArray, kind: str, panel_dims: Sequence[Hashable]) -> Chart:
    """Histograms of the `kind` "rank" or "pit". The other dimensions are averaged."""
    bins = next(dim for dim in (f"{kind}_bin", kind, array.dims[-1]) if dim in array.dims)
    array, notes = averaged(array, [*panel_dims, bins])
    y = Scale("relative frequency", (0, value_scale("", array.values, 0).limits[1] * 1.1))
    panels = []
    for name, heights in zip(
        _captions.combinations(array, panel_dims), grouped(array, panel_dims, [bins]), strict=True
    ):
        if not np.isnan(heights).all():  # A report pads the ranks of its smaller ensembles.
            heights = heights[~np.isnan(heights)]
        count = heights.size
        if kind == "rank":
            at = np.arange(1, count + 1)
            ticks = {rank: str(rank) for rank in at[:: count // 13 + 1]}
            x = Scale("rank of the observation", (0.5, count + 0.5), ticks)
        else:
            at = (np.arange(count) + 0.5) / count
            x = Scale("forecast probability below the observation", (0, 1))
        flat = guide("ideal", x.limits, [1 / count] * 2)
        panels.append(Panel(name, [Series("", at, heights, kind="bars"), flat], x, y))
    title = "Rank histogram" if kind == "rank" else "PIT histogram"
    return Chart(title, notes, panels)


def retention_curve(curve: Results, *, ax: Axes | None = None, label: str | None = None) -> Figure:
    """Draw `diagnostics.retention_curve` between its oracle and random choice.

    To compare measures of uncertainty, call it again with the same `ax` and another `label`.
    """
    names = ("retained", "loss", "oracle", "random")
    retained, *arrays = parts(curve, names, "diagnostics.retention_curve")
    along = "retained" if "retained" in arrays[0].dims else arrays[0].dims[-1]
    loss, oracle, random = (averaged(array, [along])[0] for array in arrays)
    earlier = [] if ax is None else ax.lines
    x, colour = retained.values, f"C{max(len(earlier) - 2, 0)}"
    series = [Series(label or "by uncertainty", x, loss.values, colour)]
    if not earlier:
        series.append(Series("random", x, random.values, GREY, "--", "guide"))
        series.append(Series("oracle", x, oracle.values, "black", ":", "guide"))
    y = value_scale(_captions.with_units("mean loss", loss), *(each.y for each in series))
    panel = Panel("", series, Scale("share of cases kept, most certain first", (0, 1)), y)
    return draw(Chart("Retention curve", [], [panel]), ax)


def spread_skill(result: Results, *, ax: Axes | None = None) -> Figure:
    """Draw `diagnostics.spread_skill`, a point for each bin or lead time. The diagonal is ideal."""
    spread, rmse = parts(result, ("spread", "rmse"), "diagnostics.spread_skill")
    x, y = spread.values.ravel(), rmse.transpose(*spread.dims).values.ravel()
    limits = 0, value_scale("", x, y, 0).limits[1]
    points = Series("", x, y, kind="line" if spread.dims == ("bin",) else "dots")
    panel = Panel(
        "",
        [guide("ideal", limits, limits), points],
        Scale(_captions.with_units("spread", spread), limits),
        Scale(_captions.with_units("root mean squared error", rmse), limits),
    )
    return draw(Chart("Spread and skill", [], [panel], is_square=True), ax)
