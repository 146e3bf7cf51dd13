"""Totals over one time window, from totals since the start, buckets or shorter sums."""

from __future__ import annotations

from typing import Literal

import numpy as np
import xarray as xr

from fastuq._base.messages import warn
from fastuq._labels.preparing.assumed_windows import assumed_window
from fastuq._labels.preparing.window_terms import FOLDS, frame_with_lead, title, window_combination
from fastuq._labels.time_units import Duration, duration_seconds, duration_text
from fastuq._labels.times import time_names
from fastuq._labels.unread import with_values
from fastuq._labels.windows import (
    Fields,
    end_offsets,
    is_loose,
    parsed,
    window_coordinate,
    window_name,
    window_of,
    with_cf_windows,
    with_window,
)
from fastuq._labels.wording import if_stale


def accumulated(
    data: Fields, window: Duration, *, since: Literal["start", "previous"] | None = None
) -> Fields:
    """Totals over one time window, from totals since the start, buckets or shorter sums.

    The window of each value is read from its GRIB step range or its CF time bounds, so open the
    file with `open_forecast`, or pass a whole Dataset. Means, maxima and minima are put over the
    window too. Lazy data stays lazy.

    Args:
        data: A DataArray or Dataset, of forecasts or of observations.
        window: The length, as a timedelta or as text such as "6h" or "1d".
        since: What values that state no window hold: totals since the "start" of the forecast, or
            since the "previous" lead or time. Without it, such observations are taken to cover
            `window` already, and such forecasts are refused. Values at an instant, such as
            temperatures, are returned as they are.

    Returns:
        The data with the same labels. Each new window ends where the old one did. One that cannot
        be made, as when it would reach back before the start, is NaN. A difference that packing
        has made slightly negative is 0.

    Raises:
        ValueError: `window` is no positive duration, or a forecast does not say what it holds.
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or Dataset, not {type(data).__name__}")
    if since not in (None, "start", "previous"):
        raise ValueError(f"since must be 'start' or 'previous', not {since!r}")
    if not (seconds := duration_seconds(window)) > 0:
        raise ValueError(f"the window must be longer than 0, not {window!r}")
    if isinstance(data, xr.DataArray):
        return _without_time_bounds(_field(data, seconds, since))
    result = _without_time_bounds(with_cf_windows(data))
    fields = {name: field for name, field in result.data_vars.items() if field.dtype.kind in "iuf"}
    # A file that states some fields' windows would state the others', if they had any.
    windowed = {name: field for name, field in fields.items() if window_of(field) is not None}
    for name, field in (windowed if windowed and since is None else fields).items():
        if (made := _field(field, seconds, since)) is not field:
            stated = window_of(made)
            assert stated is not None
            result = with_window(result.assign({name: made.variable}), stated, name)
    return result


def _without_time_bounds(data: Fields) -> Fields:
    """The bounds are those of the old windows, which the window coordinates have replaced."""
    data = data.copy(deep=False)
    for name in filter(None, time_names(data)):
        coord = data.coords.variables[name]
        for bounds in (coord.attrs.pop("bounds", None), coord.encoding.pop("bounds", None)):
            data = data if bounds is None else data.drop_vars(bounds, errors="ignore")
    return data


def _field(field: xr.DataArray, seconds: float, since: str | None) -> xr.DataArray:
    frame = frame_with_lead(field)
    stated = window_of(frame)
    if stated is None or not any(parsed(stated)[0]):
        stated = assumed_window(field, frame, seconds, since)
    if stated is None or not field.size:
        return field
    windows, numbers = parsed(stated)
    methods = {each.method for each in windows if each}
    if len(methods) != 1 or not methods <= FOLDS.keys():
        raise ValueError(
            f"{title(field)} holds a {' and a '.join(sorted(methods))} over time, and only one "
            f"of {', '.join(FOLDS)} can be put over another window"
        )
    (method,) = methods
    seconds_of = np.array([w.seconds if w and not w.months else np.nan for w in windows])
    lengths, ends = xr.Variable(stated.dims, seconds_of[numbers]), end_offsets(stated)
    values = field.variable
    if not (lengths == seconds).all():
        combination = window_combination(field, frame, lengths, ends, method, seconds)
        held = ", ".join(list(dict.fromkeys(each.extent for each in windows if each))[:3])
        if is_loose(stated):
            warn(
                f"{title(field)} states its time windows loosely, and is taken to hold them "
                f"({held}); {if_stale(window_name(frame))}"
            )
        if combination.absent.all():
            warn(
                f"no {method} over {duration_text(seconds)} can be made from {title(field)} "
                f"({held}); it is all NaN"
            )
        values = combination.apply(values)
        values.attrs = dict(field.attrs)
        if "grid_mapping" in field.encoding:
            values.encoding["grid_mapping"] = field.encoding["grid_mapping"]
    result = with_values(field, values, field.coords)
    return with_window(result, window_coordinate(method, ends.dims, seconds, 0, ends.values))
