"""Figures, labels and input handling that all pictures share."""

import math
from collections.abc import Hashable, Sequence
from typing import Literal

import matplotlib.dates as mdates
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fastuq._base.messages import advice
from fastuq._labels.areas import area_weights
from fastuq._labels.frame import Frame
from fastuq._labels.time_units import duration_text
from fastuq._labels.units import units_of
from fastuq._run.sums import Sums

BLUE, RED, GREY = "#2c6fad", "#c8372d", "#5c5c5c"
# Told apart with every common kind of colour vision.
SERIES_COLOURS = (BLUE, "#e08214", "#1b9e77", "#b35fa5", "#56b4e9", "#8c510a", "black", "#999999")

Plottable = xr.DataArray | ArrayLike
Results = xr.Dataset | tuple[object, ...]
"""A function's result: a Dataset for labelled input, and else a named tuple."""

# A mean over one of these would mix things that are meant to be compared.
_COMPARED = ("model", "region", "threshold", "threshold_below", "quantile", "alpha")
_MOST_SERIES = 16
_MOST_NAMES = 40


def new_axes(count: int = 1, size: tuple[float, float] = (6.4, 4.2)) -> list[Axes]:
    """Axes of `size` inches each, in rows of up to four, in a figure that pyplot can show."""
    import matplotlib.pyplot as plt

    rows = math.ceil(count / 4)
    columns = math.ceil(count / rows)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="compressed")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def compared_dims(array: xr.DataArray) -> list[Hashable]:
    """The dimensions, such as `model`, whose entries each get a line or a panel, while they fit."""
    found, count = [], 1
    for dim in _COMPARED:
        if array.sizes.get(dim, 1) > 1 and count * array.sizes[dim] <= _MOST_SERIES:
            found.append(dim)
            count *= array.sizes[dim]
    return [dim for dim in array.dims if dim in found]


def series(array: xr.DataArray, dims: Sequence[Hashable]) -> list[tuple[str, dict[Hashable, int]]]:
    """For each combination along `dims`: its name in a legend or a title, and its position."""
    shape = [array.sizes[dim] for dim in dims]
    if math.prod(shape) > _MOST_SERIES:
        raise ValueError(
            f"{math.prod(shape)} combinations of {' and '.join(map(str, dims))} are too many for "
            f"one picture; choose some with {advice('.sel', '--select')}"
        )
    places = (dict(zip(dims, index, strict=True)) for index in np.ndindex(*shape))
    return [(", ".join(label(array[d], at) for d, at in place.items()), place) for place in places]


def label(coord: xr.DataArray, position: int) -> str:
    """One label of a coordinate in words: a name as it is, and a number with its meaning."""
    value = coord.values[position]
    if coord.dtype.kind == "m":
        return duration_text(value / np.timedelta64(1, "s"))
    if coord.dtype.kind == "M":
        return str(np.datetime_as_string(value, "auto"))
    if coord.dtype.kind not in "fiu":
        return str(value)
    units = units_of(coord)
    name = "below" if coord.name == "threshold_below" else coord.name
    if coord.attrs.get("long_name") in ("quantile", "percentile"):  # Thresholds that are fields.
        name = coord.attrs["long_name"]
    return f"{name} {value:g}" + (f" {units}" if units and units != "1" else "")


def legend(
    ax: Axes, handles: Sequence[Artist], corner: Literal["best", "upper left"] = "best"
) -> None:
    """A legend that shows every label as it is, even one that starts with an underscore."""
    # Without a frame, the sample of a series of dots would pass for one of its points.
    framed = any(isinstance(each, Line2D) and each.get_linestyle() == "None" for each in handles)
    box = ax.legend(handles, ["-"] * len(handles), frameon=framed, fontsize="small", loc=corner)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set(text=str(handle.get_label()), parse_math=False)


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure  # The root, also where the axes lie in a subfigure.
    assert isinstance(figure, Figure)
    return figure


def as_field(values: object, name: str) -> xr.DataArray:
    """`values` as a numeric DataArray."""
    if isinstance(values, xr.Dataset):
        raise TypeError(f"{name} must be one array; choose among {list(values.data_vars)}")
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(values)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be numeric, not {array.dtype}")
    if not array.size:
        raise ValueError(f"{name} is empty, with sizes {dict(array.sizes)}")
    return array


def parts(result: object, names: Sequence[str], source: str) -> list[xr.DataArray]:
    """The named arrays of a Dataset or named tuple that `source` gave."""
    if missing := [name for name in names if not hasattr(result, name)]:
        held = list(getattr(result, "data_vars", getattr(result, "_fields", ())))
        raise ValueError(f"expected the result of {source}, but {held} lacks {', '.join(missing)}")
    return [as_field(getattr(result, name), name) for name in names]


def ends(intervals: Results) -> list[xr.DataArray]:
    """The lower and upper ends. Without labels, only their type tells of a last axis of pieces."""
    arrays = parts(intervals, ("lower", "upper"), "predict")
    if isinstance(intervals, tuple):
        from fastuq.conformal import Unions

        if isinstance(intervals, Unions):
            return [end.rename({end.dims[-1]: "piece"}) for end in arrays]
    return arrays


def averaged(array: xr.DataArray, keep: Sequence[Hashable]) -> tuple[xr.DataArray, str]:
    """The mean over all but `keep`, in memory, and a note that says what was averaged."""
    array = array.squeeze([d for d in array.dims if d not in keep and array.sizes[d] == 1])
    others = [dim for dim in array.dims if dim not in keep]
    weights = (
        area_weights(Frame.of(array), others).values.set_dims(array.dims).transpose(*array.dims)
    )
    means = Sums.of(array.data, weights.values, array.get_axis_num(others)).mean()
    kept = [dim for dim in array.dims if dim in keep]
    coords = Frame.of(array, others).coordinates()
    with np.errstate(invalid="ignore"):
        array = xr.DataArray(np.asarray(means), coords, kept, array.name, array.attrs)
    return array.transpose(*keep), f"mean over {', '.join(map(str, others))}" if others else ""


def with_units(title: str, array: xr.DataArray) -> str:
    units = units_of(array)
    return f"{title} ({units})" if units and units != "1" else title


def axis_values(ax: Axes, coord: xr.DataArray) -> np.ndarray:
    """Positions for a coordinate on the x axis, which is labelled to suit."""
    values, title = coord.values, with_units(str(coord.name), coord)
    if values.dtype.kind == "M":
        locator = mdates.AutoDateLocator(maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator))
        title = ""
    elif values.dtype.kind == "m":
        unit = "days" if np.nanmax(values) > np.timedelta64(10, "D") else "h"
        values, title = (
            values / np.timedelta64(24 if unit == "days" else 1, "h"),
            f"{coord.name} ({unit})",
        )
        steps = [1, 1.2, 2.4, 4.8, 6, 10] if unit == "h" else None
        ax.xaxis.set_major_locator(MaxNLocator(7, steps=steps, integer=True))
    elif values.dtype.kind not in "fiu":  # Names, or dates of a calendar that matplotlib lacks.
        shown = 5 if values.size > _MOST_NAMES or hasattr(values[0], "calendar") else values.size
        ticks = np.unique(np.linspace(0, values.size - 1, shown).round().astype(int))
        names = [str(value).removesuffix(" 00:00:00") for value in values[ticks]]
        ax.set_xticks(ticks, names, rotation=90 if shown > 5 else 0, parse_math=False)
        values = np.arange(values.size)
    ax.set_xlabel("" if str(coord.name).startswith("dim_") else title)
    return values


def set_titles(ax: Axes, title: str, notes: Sequence[str] = ()) -> None:
    """The title, and below it in small print what the picture would otherwise hide."""
    note = "; ".join(filter(None, notes))
    ax.set_title(title, loc="left", fontsize="medium", pad=15 if note else 6, parse_math=False)
    place = (0, 1), (0, 4), "axes fraction", "offset points"
    ax.annotate(note, *place, size="x-small", color="0.35", parse_math=False)


def tidy(ax: Axes, title: str, notes: Sequence[str] = ()) -> Figure:
    """Finish a chart that is not a map."""
    set_titles(ax, title, notes)
    plain_labels(ax)
    ax.spines[["top", "right"]].set_visible(False)
    return figure_of(ax)


def plain_labels(ax: Axes) -> None:
    """Keep matplotlib from reading the axes' labels, which hold users' text, as formulas."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_parse_math(False)


def stated_alpha(result: object, array: xr.DataArray) -> float | None:
    """The one miscoverage that a result, or one of its arrays, says that it is for."""
    stated = {**getattr(result, "attrs", {}), **array.attrs, **array.coords}.get("alpha")
    return None if stated is None or np.size(stated) != 1 else float(np.squeeze(stated))
