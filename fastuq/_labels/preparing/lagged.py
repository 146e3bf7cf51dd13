"""Lagged ensembles: successive starts, lined up by the time that they are for."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.frame import Frame, describe_sizes, is_window
from fastuq._labels.gather import Gather
from fastuq._labels.times import date_keys, decoded, holds_dates, time_names, valid_time
from fastuq._labels.unread import Wanted, as_indexers, computed, is_unread, with_values
from fastuq._labels.windows import Fields, extents, totals_advice, with_cf_windows
from fastuq._labels.wording import if_stale


def lagged(data: Fields, starts: int) -> Fields:
    """Line up each run with the ones before it, by valid time, along a new `lag` dimension.

    Lag 0 is the forecast itself. Lag k is the forecast for the same valid time from k init times
    earlier, and so at a longer lead time. `decompose(Samples(lagged(data, 3)), dim="lag")` then
    measures how much successive runs disagree. Lazy data stays lazy.

    Args:
        data: A DataArray or Dataset with a dimension of init times and one of lead times.
        starts: How many runs to line up, the newest included.

    Returns:
        The data with `lag` as its first dimension, labelled by the newest run. The first
        `starts - 1` init times have too few before them and are left out. Where an earlier run does
        not reach a valid time, its values are NaN.

    Raises:
        ValueError: A dimension is missing, there are too few runs, they share no valid time, or
            their windows differ, as those of totals since the init time do (see `accumulated`).
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or Dataset, not {type(data).__name__}")
    if isinstance(starts, bool) or not hasattr(starts, "__index__"):
        raise TypeError(f"starts must be the number of starts to line up, not {starts!r}")
    if isinstance(data, xr.Dataset):
        data = with_cf_windows(data)
    start, lead = _time_dims(data)
    count = operator.index(starts)
    if not 1 <= count <= data.sizes[start]:
        raise ValueError(
            f"{advice('starts', '--lagged')} must be from 1 to the {data.sizes[start]} starts in "
            f"the data, not {count}"
        )
    times = valid_time(data)
    assert times is not None
    times = times.squeeze([dim for dim in times.dims if dim not in (start, lead)])
    times = times.transpose(start, lead)
    order = _chronological(data.coords.variables[time_names(data).start])
    rows = np.stack([order[count - 1 - lag : order.size - lag] for lag in range(count)])
    columns = _matching_leads(times, rows)
    for name, window in Frame.of(data).coords.items():
        if is_window(window):
            table = extents(window).set_dims({**times.sizes, **window.sizes})
            _check_windows(name, _gathered(table.astype(object), (start, lead), rows, columns))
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
        return with_values(data, shifted(data.variable), coords)
    fields = {name: shifted(field.variable) for name, field in data.data_vars.items()}
    return xr.Dataset(fields, coords, data.attrs)


def _time_dims(data: xr.DataArray | xr.Dataset) -> tuple[Hashable, Hashable]:
    names = time_names(data)
    dims = [data.coords[name].dims if name is not None else () for name in names[1:]]
    if len(dims[0]) != 1 or len(dims[1]) != 1 or dims[0] == dims[1]:
        raise ValueError(
            f"{advice('lagged', '--lagged')} needs a start and a lead dimension with coordinates, "
            f"such as time and step, but the data is on {describe_sizes(data.sizes)}"
        )
    if "lag" in data.dims:
        raise ValueError("data already has a 'lag' dimension; rename it")
    return dims[0][0], dims[1][0]


def _repeated(label: str) -> str:
    return (
        f"data holds a {label} more than once; {advice('use .drop_duplicates', 'keep one of each')}"
    )


def _keys(times: xr.Variable) -> Array:
    """Numbers that order the times, and are equal where they are."""
    times = decoded(times)
    if times.dtype.kind == "f":  # Sums of fractions of a day differ in their last digits.
        return times.values.round(6)
    return date_keys(times) if times.dtype.kind == "O" and holds_dates(times) else times.values


def _chronological(starts: xr.Variable) -> Array:
    keys = _keys(starts)
    if np.unique(keys).size < keys.size:
        raise ValueError(_repeated("start"))
    return np.argsort(keys)


def _matching_leads(times: xr.Variable, rows: Array) -> Array:
    """For (lag, start, lead), the position of the earlier start's lead, or a negative number."""
    keys = _keys(times)
    numbers, distinct = pd.factorize(keys.ravel())
    numbers = numbers.reshape(keys.shape)
    # One number for each pair of a start and a valid time.
    held = pd.Index((np.arange(len(keys))[:, None] * distinct.size + numbers).ravel())
    if not held.is_unique:
        raise ValueError(_repeated("lead"))
    wanted = rows[..., None] * distinct.size + numbers[rows[0]]
    found = held.get_indexer(pd.Index(wanted.ravel())).reshape(wanted.shape)
    columns = np.where(found < 0, found, found % keys.shape[1])
    if len(rows) > 1 and (columns[1:] < 0).all():
        raise ValueError(
            "no two starts share a valid time; the leads must reach from one start past the next"
        )
    return columns


def _check_windows(name: Hashable, windows: xr.Variable) -> None:
    """Refuse totals from the start: an earlier start's total for one valid time is a longer one."""
    lags = windows.fillna("").values
    newest = np.broadcast_to(lags[0], lags.shape)
    if (differ := (lags != newest) & (lags != "") & (newest != "")).any():
        raise ValueError(
            f"the time windows of successive starts differ: a {newest[differ][0]} would be lined "
            f"up with a {lags[differ][0]}; first put them over one, as with {totals_advice()}, "
            f"or {if_stale(name)}"
        )


def _gathered(
    values: xr.Variable, dims: tuple[Hashable, Hashable], rows: Array, columns: Array
) -> xr.Variable:
    """The values at these positions of the start and the lead, as lazy as they were."""
    new = ("lag", *dims)
    gaps = [xr.Variable(new, columns < 0)] if (columns < 0).any() else []
    # Any position will do in a gap. The newest start's is read in any case.
    along = [np.where(columns < 0, at[0], at) for at in (rows[..., None], columns)]
    if is_unread(values):
        positions = {dim: xr.Variable(new, at) for dim, at in zip(dims, along, strict=True)}
        selection = Gather.at(values, positions)
        selection.gaps = gaps
        sizes = {dim: selection.sizes[dim] for dim in ("lag", *values.dims)}
        # A batch's lags reach back over as many times its own init times, and are then gathered.
        overread = {"overread": len(rows) * values.encoding.get("overread", 1) + 1}
        read = partial(_read, selection)
        result = computed(read, sizes, selection.dtype, values.encoding | overread)
    else:  # Dask takes along one axis far faster than along two.
        others = [dim for dim in values.dims if dim not in dims]
        table = values.transpose(*dims, *others).data
        flat = xr.Variable(
            ("(run)", *others), table.reshape(table.shape[0] * table.shape[1], *table.shape[2:])
        )
        at = xr.Variable(new, np.ravel_multi_index(along, table.shape[:2]))
        result = Gather(flat, {"(run)": at}, gaps).take().transpose("lag", *values.dims)
        result.encoding = {k: v for k, v in values.encoding.items() if k == "grid_mapping"}
    result.attrs = dict(values.attrs)
    return result


def _read(selection: Gather, wanted: Wanted) -> Array:
    return selection.cut(as_indexers(wanted)).loaded().take().transpose(*wanted).values
