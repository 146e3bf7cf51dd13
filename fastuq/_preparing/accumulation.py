"""Totals over one time window, from totals since the start, buckets or shorter sums."""

from __future__ import annotations

from typing import Literal

import numpy as np
import xarray as xr

from fastuq._core.advice import advice
from fastuq._core.arrays import Array
from fastuq._core.report import warn
from fastuq._labels.frame import Frame
from fastuq._labels.time_units import Duration, duration_seconds, duration_text
from fastuq._labels.times import (
    time_names,
    time_step,
)
from fastuq._labels.units import same_units, units_of
from fastuq._labels.windows import (
    Fields,
    end_offsets,
    parsed,
    time_method,
    window_coordinate,
    window_ending,
    window_of,
    with_cf_windows,
    with_window,
)
from fastuq._preparing.combination import with_values
from fastuq._preparing.window_terms import FOLDS, fixed_leads, title, window_combination

_NEVER_TOTALS = ("K", "degC", "degF", "Pa", "hPa", "m s-1", "knot", "%", "degree")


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
    frame = Frame.of(field)
    stated = window_of(frame)
    if stated is None or not any(parsed(stated)[0]):
        stated = _assumed_window(field, frame, seconds, since)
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
        if combination.absent.all():
            held = ", ".join(list(dict.fromkeys(each.extent for each in windows if each))[:3])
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


def _assumed_window(
    field: xr.DataArray, frame: Frame, seconds: float, since: str | None
) -> xr.Variable | None:
    """The window of a field that states none, or None if it is no total, mean or extreme."""
    method, units = time_method(field, frame), units_of(field) or ""
    names = time_names(frame)
    if method == "point" or names == (None, None, None):
        return None
    if method is None and any(same_units(units, other) for other in _NEVER_TOTALS):
        return None
    clock = frame.coords[next(name for name in (names.lead, *names) if name is not None)]
    leads = np.zeros(()) if names.lead is None else fixed_leads(frame)
    step = time_step(frame)
    lengths = np.full(clock.shape, seconds)
    if (leads > 0).any() and not (leads == seconds).all():
        lengths = _assumed_lengths(field, leads, since)
    elif since == "previous" and step is not None and not (leads > 0).any():
        lengths[...] = step
    elif step is not None and step < seconds:
        warn(
            f"{title(field)} states no time window and is taken to hold totals over "
            f"{duration_text(seconds)}, though its values lie {duration_text(step)} apart; if "
            f"each runs from the one before, give {_since_advice('previous')}"
        )
    return window_ending(method or "sum", xr.Variable(clock.dims, lengths, {"units": "s"}))


def _assumed_lengths(field: xr.DataArray, leads: Array, since: str | None) -> Array:
    if since == "start":
        return leads
    distinct = np.unique(leads)
    if since == "previous" and distinct.size > 1:
        steps = np.diff(distinct)
        # The leads may have been selected from some way into the forecast.
        return np.asarray(
            np.r_[min(distinct[0], steps[0]), steps][np.searchsorted(distinct, leads)]
        )
    if since == "previous":
        raise ValueError(f"{title(field)} has one lead, so the one before is unknown")
    lost = advice(
        " (open_forecast keeps the time bounds and GRIB step ranges that a DataArray lacks)",
        "",
    )
    raise ValueError(
        f"{title(field)} does not state what time its values cover{lost}; give "
        f"{_since_advice('start')} for totals since the start, or {_since_advice('previous')} for "
        "totals since the lead before"
    )


def _since_advice(value: str) -> str:
    return advice(f'since="{value}"', f"--window-from {value}")
