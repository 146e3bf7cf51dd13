"""Figures, labels and input handling that all pictures share."""

from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.dates as mdates
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastuq._labels.units import units_of

BLUE, RED, GREY = "#2c6fad", "#c8372d", "#5c5c5c"


def new_axes(count: int = 1, size: tuple[float, float] = (6.4, 4.2)) -> list[Axes]:
    """A row of axes, each of `size` inches, in a figure that pyplot can show."""
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(size[0] * count, size[1]), layout="compressed")
    return list(figure.subplots(1, count, squeeze=False)[0])


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure  # The root, also where the axes lie in a subfigure.
    assert isinstance(figure, Figure)
    return figure


def as_field(values: Any, name: str) -> xr.DataArray:
    """`values` as a numeric DataArray."""
    if isinstance(values, xr.Dataset):
        raise TypeError(f"{name} must be one array; choose among {list(values.data_vars)}")
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(values)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be numeric, not {array.dtype}")
    if not array.size:
        raise ValueError(f"{name} is empty, with sizes {dict(array.sizes)}")
    return array


def parts(result: Any, names: Sequence[str], source: str) -> list[xr.DataArray]:
    """The named arrays of a Dataset or named tuple that `source` gave."""
    if missing := [name for name in names if not hasattr(result, name)]:
        held = list(getattr(result, "data_vars", getattr(result, "_fields", ())))
        raise ValueError(f"expected the result of {source}, but {held} lacks {', '.join(missing)}")
    return [as_field(getattr(result, name), name) for name in names]


def ends(intervals: Any) -> list[xr.DataArray]:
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
    array = array.astype(np.float64, keep_attrs=True)
    with np.errstate(invalid="ignore"):
        if others:
            count = array.notnull().sum(others)
            array = (array.sum(others) / count.where(count > 0)).assign_attrs(array.attrs)
        array = array.transpose(*keep).compute()
    return array, f"mean over {', '.join(map(str, others))}" if others else ""


def with_units(label: str, array: Any) -> str:
    units = units_of(array)
    return f"{label} ({units})" if units and units != "1" else label


def axis_values(ax: Axes, coord: xr.DataArray) -> np.ndarray:
    """Positions for a coordinate on the x axis, which is labelled to suit."""
    values, label = coord.values, with_units(str(coord.name), coord)
    if values.dtype.kind == "M":
        locator = mdates.AutoDateLocator(maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator))
        label = ""
    elif values.dtype.kind == "m":
        values, label = values / np.timedelta64(1, "h"), f"{coord.name} (h)"
    elif values.dtype.kind not in "fiu":  # Names, or dates of a calendar that matplotlib lacks.
        ticks = np.unique(np.linspace(0, values.size - 1, 5).round().astype(int))
        ax.set_xticks(ticks, [str(value).removesuffix(" 00:00:00") for value in values[ticks]])
        values = np.arange(values.size)
    ax.set_xlabel("" if str(coord.name).startswith("dim_") else label)
    return values


def tidy(ax: Axes, title: str) -> Figure:
    """Finish a chart that is not a map."""
    ax.set_title(title, loc="left", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return figure_of(ax)
