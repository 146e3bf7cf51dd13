"""Take the arrays out of a result, and lay them out for panels and lines."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._labels.areas import area_weights
from fastuq._labels.frame import Frame
from fastuq._run.sums import Sums
from fastuq.plot._captions import fixed_labels, listed, times

Plottable = xr.DataArray | ArrayLike
Results = xr.Dataset | tuple[object, ...]
"""A function's result: a Dataset for labelled input, and else a named tuple."""

MOST_PANELS = 16
# Regions may overlap, so a mean over them would count cases twice. One over events means nothing.
NEVER_POOLED = ("region", "reference", "threshold", "threshold_below")
_COMPARED = ("model", "quantile", "alpha")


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


def ends(intervals: object) -> list[xr.DataArray]:
    """The lower and upper ends. Without labels, only their type tells of a last axis of pieces."""
    from fastuq.conformal import Unions

    arrays = parts(intervals, ("lower", "upper"), "predict")
    if isinstance(intervals, Unions):
        return [end.rename({end.dims[-1]: "piece"}) for end in arrays]
    return arrays


def interval_name(lower: xr.DataArray) -> str:
    """What intervals are called, such as "90 % conformal interval of rain"."""
    return str(lower.attrs.get("long_name", "interval")).removeprefix("lower end of the ")


def stated_alpha(result: object, array: xr.DataArray) -> float | None:
    """The one miscoverage that a result, or one of its arrays, says that it is for."""
    stated = {**getattr(result, "attrs", {}), **array.attrs, **array.coords}.get("alpha")
    return None if stated is None or np.size(stated) != 1 else float(np.squeeze(stated))


def compared_dims(array: xr.DataArray, *, one_panel: bool = False) -> list[Hashable]:
    """The dimensions whose entries each get a line or a panel. Models do, if there is room."""
    found, count, room = [], 1, 1 if one_panel else MOST_PANELS
    for dim in (*NEVER_POOLED, *_COMPARED):
        size = array.sizes.get(dim, 1)
        if size > 1 and (dim in NEVER_POOLED or count * size <= room):
            found.append(dim)
            count *= size
    return [dim for dim in array.dims if dim in found]


def averaged(array: xr.DataArray, keep: Sequence[Hashable]) -> tuple[xr.DataArray, list[str]]:
    """The mean over all but `keep`, in memory, and the small print that says what it is of."""
    array = array.squeeze([d for d in array.dims if d not in keep and array.sizes[d] == 1])
    others = [dim for dim in array.dims if dim not in keep]
    weights = area_weights(Frame.of(array), others).values.set_dims(array.dims)
    means = Sums.of(array.data, weights.values, array.get_axis_num(others)).mean()
    kept = [dim for dim in array.dims if dim in keep]
    coords = Frame.of(array, others).coordinates()
    with np.errstate(invalid="ignore"):
        mean = xr.DataArray(np.asarray(means), coords, kept, array.name, array.attrs)
    note = f"mean over {listed(array, others)}" if others else ""
    return mean.transpose(*keep), [*fixed_labels(mean), note, *times(array)]


def grouped(array: xr.DataArray, *groups: Sequence[Hashable]) -> np.ndarray:
    """The values with one axis for each group of dimensions, such as (panel, line, lead time)."""
    shape = [math.prod(array.sizes[dim] for dim in group) for group in groups]
    order = [dim for group in groups for dim in group]
    return array.variable.transpose(*order, ...).values.reshape(shape)
