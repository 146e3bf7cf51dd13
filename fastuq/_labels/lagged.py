"""Lagged ensembles: successive starts, lined up by the time that they are for."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matching import AMBIGUOUS, locate
from fastuq._labels.times import date_keys, decoded, holds_dates, time_names, valid_time


def lagged(data: Any, starts: int) -> Any:
    """Line up each start with the ones before it, by valid time, along a new `lag` dimension.

    Lag 0 is the forecast itself. Lag k is the forecast for the same valid time from k starts
    earlier, and so at a longer lead. `decompose(Samples(lagged(data, 3)), dim="lag")` then measures
    how much successive runs disagree. Lazy data stays lazy.

    Args:
        data: A DataArray or Dataset with a start and a lead dimension.
        starts: How many starts to line up, the newest included.

    Returns:
        The data on (lag, start, lead, ...), labelled by the newest start and its lead. The first
        `starts - 1` starts have too few before them and are left out. Where an earlier start does
        not reach a valid time, its values are NaN.

    Raises:
        ValueError: A dimension is missing, there are too few starts, or they share no valid time.
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or Dataset, not {type(data).__name__}")
    if isinstance(starts, bool) or not hasattr(starts, "__index__"):
        raise TypeError(f"starts must be the number of starts to line up, not {starts!r}")
    start, lead = _time_dims(data)
    count = operator.index(starts)
    if not 1 <= count <= data.sizes[start]:
        raise ValueError(f"starts must be from 1 to the {data.sizes[start]} in data, not {count}")
    times = valid_time(data)
    assert times is not None
    times = times.transpose(start, lead)
    order = _chronological(data.coords.variables[time_names(data).start])
    rows = np.stack([order[count - 1 - lag : order.size - lag] for lag in range(count)])
    columns = _matching_leads(times, rows)
    labels = Frame.of(data.isel({start: rows[0]}))
    labels.coords.setdefault("valid_time", times[rows[0]])

    def shifted(values: xr.Variable) -> xr.Variable:
        if not {start, lead} <= set(values.dims):
            return values.isel({start: rows[0]}, missing_dims="ignore")
        return _gathered(values, (start, lead), rows, columns)

    coords = labels.coordinates().assign(
        lag=("lag", np.arange(count), {"long_name": "starts before the newest"})
    )
    if isinstance(data, xr.DataArray):
        return xr.DataArray(shifted(data.variable), coords, name=data.name)
    fields = {name: shifted(field.variable) for name, field in data.data_vars.items()}
    return xr.Dataset(fields, coords, data.attrs)


def _time_dims(data: xr.DataArray | xr.Dataset) -> tuple[Hashable, Hashable]:
    names = time_names(data)
    dims = [data.coords[name].dims if name is not None else () for name in names[1:]]
    if len(dims[0]) != 1 or len(dims[1]) != 1 or dims[0] == dims[1]:
        raise ValueError(
            f"lagged needs a start and a lead dimension with coordinates, such as time and step, "
            f"but data is on {describe_sizes(data.sizes)}"
        )
    if "lag" in data.dims:
        raise ValueError("data already has a 'lag' dimension; rename it")
    return dims[0][0], dims[1][0]


def _chronological(starts: xr.Variable) -> Array:
    starts = decoded(starts)
    keys = date_keys(starts) if holds_dates(starts) else starts.values
    if np.unique(keys).size < keys.size:
        raise ValueError("data holds a start more than once; use .drop_duplicates")
    return np.argsort(keys)


def _matching_leads(times: xr.Variable, rows: Array) -> Array:
    """For (lag, start, lead), the position of the earlier start's lead, or a negative number."""
    columns = np.array(
        [
            [locate(times[new], times[old]) for new, old in zip(rows[0], earlier, strict=True)]
            for earlier in rows
        ]
    )
    if (columns == AMBIGUOUS).any():
        raise ValueError("data holds a lead more than once; use .drop_duplicates")
    if len(rows) > 1 and (columns[1:] < 0).all():
        raise ValueError(
            "no two starts share a valid time; the leads must reach from one start past the next"
        )
    return columns


def _gathered(
    values: xr.Variable, dims: tuple[Hashable, Hashable], rows: Array, columns: Array
) -> xr.Variable:
    others = [dim for dim in values.dims if dim not in dims]
    table = values.transpose(*dims, *others).data
    flat = table.reshape(table.shape[0] * table.shape[1], *table.shape[2:])
    positions = rows[..., None] * table.shape[1] + np.maximum(columns, 0)
    taken = flat[positions.ravel()].reshape(*positions.shape, *table.shape[2:])
    result = xr.Variable(("lag", *dims, *others), taken)
    if (columns < 0).any():
        result = result if result.dtype.kind not in "iub" else result.astype(np.float64)
        result = result.where(xr.Variable(("lag", *dims), columns >= 0))
    result.attrs = dict(values.attrs)
    if "grid_mapping" in values.encoding:
        result.encoding["grid_mapping"] = values.encoding["grid_mapping"]
    return result.transpose("lag", *values.dims)
