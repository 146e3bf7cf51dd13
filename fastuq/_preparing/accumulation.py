"""Totals over one time window, from totals since the start, buckets or shorter sums."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._core.report import warn
from fastuq._labels.advice import advice
from fastuq._labels.frame import Frame
from fastuq._labels.roles import member_dims
from fastuq._labels.time_units import Duration, duration_seconds, duration_text
from fastuq._labels.times import (
    lead_of,
    lead_seconds,
    seconds_since_first,
    time_names,
    time_step,
    valid_dates,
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
from fastuq._preparing.combination import TERM, Combination, with_values

_FOLDS = {"sum": np.add, "mean": np.add, "maximum": np.maximum, "minimum": np.minimum}
# Producers round totals of water to as much as a tenth of a millimetre.
_ROUNDING = {"mm": 0.101, "kg m-2": 0.101, "m": 0.101e-3}
_NEVER_TOTALS = ("K", "degC", "degF", "Pa", "hPa", "m s-1", "knot", "%", "degree")
_TICKS = 1000
"""Times are compared as whole milliseconds."""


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
    if len(methods) != 1 or not methods <= _FOLDS.keys():
        raise ValueError(
            f"{_title(field)} holds a {' and a '.join(sorted(methods))} over time, and only one "
            f"of {', '.join(_FOLDS)} can be put over another window"
        )
    (method,) = methods
    seconds_of = np.array([w.seconds if w and not w.months else np.nan for w in windows])
    lengths, ends = xr.Variable(stated.dims, seconds_of[numbers]), end_offsets(stated)
    values = field.variable
    if not (lengths == seconds).all():
        combination = _combination(field, frame, lengths, ends, method, seconds)
        if combination.absent.all():
            held = ", ".join(list(dict.fromkeys(each.extent for each in windows if each))[:3])
            warn(
                f"no {method} over {duration_text(seconds)} can be made from {_title(field)} "
                f"({held}); it is all NaN"
            )
        values = combination.apply(values)
        values.attrs = dict(field.attrs)
        if "grid_mapping" in field.encoding:
            values.encoding["grid_mapping"] = field.encoding["grid_mapping"]
    result = with_values(field, values, field.coords)
    return with_window(result, window_coordinate(method, ends.dims, seconds, 0, ends.values))


def _title(field: xr.DataArray) -> str:
    return "the data" if field.name is None else repr(field.name)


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
    leads = np.zeros(()) if names.lead is None else _lead_seconds(frame)
    step = time_step(frame)
    lengths = np.full(clock.shape, seconds)
    if (leads > 0).any() and not (leads == seconds).all():
        lengths = _assumed_lengths(field, leads, since)
    elif since == "previous" and step is not None and not (leads > 0).any():
        lengths[...] = step
    elif step is not None and step < seconds:
        warn(
            f"{_title(field)} states no time window and is taken to hold totals over "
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
        raise ValueError(f"{_title(field)} has one lead, so the one before is unknown")
    lost = advice(
        " (open_forecast keeps the time bounds and GRIB step ranges that a DataArray lacks)",
        "",
    )
    raise ValueError(
        f"{_title(field)} does not state what time its values cover{lost}; give "
        f"{_since_advice('start')} for totals since the start, or {_since_advice('previous')} for "
        "totals since the lead before"
    )


def _since_advice(value: str) -> str:
    return advice(f'since="{value}"', f"--window-from {value}")


def _lead_seconds(frame: Frame) -> Array:
    seconds = lead_seconds(lead_of(frame))
    if seconds is None:
        raise ValueError(
            f"the lead {time_names(frame).lead!r} has no fixed unit of time; give it a 'units' "
            "attribute such as 'hours'"
        )
    return seconds


def _clock(frame: Frame, lengths: xr.Variable) -> tuple[Hashable | None, xr.Variable]:
    """The dimension along which values may be joined, if any, and the seconds of their stamps.

    Values of different runs are never joined, unless each covers the whole of a run that has no
    members, as the hourly totals of an analysis do.
    """
    names, valid = time_names(frame), valid_dates(frame)
    if names.lead is not None:
        lead = frame.coords[names.lead]
        leads = xr.Variable(lead.dims, _lead_seconds(frame))
        start = frame.coords.get(names.start, xr.Variable((), 0))
        own = [
            dim for dim in lead.dims if dim not in start.dims or np.unique(start.values).size == 1
        ]
        if own:
            return own[-1], leads
        if (leads > lengths).any() or ((leads > 0).any() and member_dims(frame)):
            return None, leads
    if valid is None or not valid.ndim:
        return None, xr.Variable((), 0.0)
    return valid.dims[-1], xr.Variable(valid.dims, seconds_since_first(valid))


def _combination(
    field: xr.DataArray,
    frame: Frame,
    lengths: xr.Variable,
    offsets: xr.Variable,
    method: str,
    seconds: float,
) -> Combination:
    dim, stamps = _clock(frame, lengths)
    if dim is None:
        return Combination({}, xr.Variable(TERM, [1.0]), lengths != seconds)
    ends = stamps + offsets
    sizes = {**{d: n for d, n in ends.sizes.items() if d != dim}, dim: frame.sizes[dim]}
    ends, lengths = ends.set_dims(sizes), lengths.set_dims(sizes)
    rows = np.stack([v.values.reshape(-1, v.sizes[dim]) for v in (ends, lengths)], axis=1)
    if all(np.array_equal(row, rows[0], equal_nan=True) for row in rows):  # As for every start.
        rows, ends = rows[:1], ends[(0,) * (ends.ndim - 1)]
    found = [_terms(row[0], row[1], seconds, f"{_title(field)} along {dim!r}") for row in rows]
    count = max(len(at) for at, _ in found)
    dims, shape = (TERM, *ends.dims), (count, *ends.shape)
    at = np.stack([np.pad(at, ((0, count - len(at)), (0, 0)), "edge") for at, _ in found], axis=1)
    signs = np.stack([np.pad(s, ((0, count - len(s)), (0, 0))) for _, s in found], axis=1)
    absent = ~signs.any(axis=0)
    weights = signs
    if method == "mean":
        spans = np.take_along_axis(np.nan_to_num(rows[None, :, 1]), at, axis=2)
        weights = signs * spans / seconds
    elif method != "sum":  # An extreme cannot be taken out of a longer one.
        absent |= (signs < 0).any(axis=0)
    return Combination(
        {dim: xr.Variable(dims, at.reshape(shape))},
        xr.Variable(dims, weights.reshape(shape)),
        xr.Variable(ends.dims, absent.reshape(ends.shape)),
        _FOLDS[method],
        noise=_noise(field) if method in ("sum", "mean") and (signs < 0).any() else None,
    )


def _terms(ends: Array, lengths: Array, seconds: float, subject: str) -> tuple[Array, Array]:
    """Which values of a series to add and subtract for a window of `seconds` at each of its `ends`.

    Each value leads back from its window's end to its beginning. Two walks set out from the two
    sides of the wanted window, the later one stepping back each time, until they meet. What the
    upper one passes is added, and what the lower one passes is subtracted.

    Returns positions and signs of the shape (terms, values). Unused terms have the sign 0 and
    repeat a used position. A window that cannot be made has no terms.
    """
    usable = np.flatnonzero(np.isfinite(ends) & (lengths > 0))
    ticks, spans = (np.round(np.nan_to_num(v) * _TICKS).astype(np.int64) for v in (ends, lengths))
    order = usable[np.argsort(ticks[usable], kind="stable")]
    ordered = ticks[order]
    if (np.diff(ordered) == 0).any():
        raise ValueError(f"two windows of {subject} end at one time; keep one of each")
    own = np.arange(ends.size, dtype=np.int32)
    upper, lower = ticks.copy(), ticks - round(seconds * _TICKS)
    walking, failed = usable, np.zeros(ends.size, bool)
    positions: list[Array] = []
    signs: list[Array] = []
    while walking.size or not positions:
        later = np.maximum(upper[walking], lower[walking])
        slot = np.minimum(np.searchsorted(ordered, later), ordered.size - 1)
        met = ordered[slot] == later
        failed[walking[~met]] = True
        walking, taken = walking[met], order[slot[met]]
        adding = upper[walking] > lower[walking]
        upper[walking] -= np.where(adding, spans[taken], 0)
        lower[walking] -= np.where(adding, 0, spans[taken])
        positions.append(own.copy())
        signs.append(np.zeros(ends.size, np.int8))
        positions[-1][walking], signs[-1][walking] = taken, np.where(adding, 1, -1)
        walking = walking[upper[walking] != lower[walking]]
    used = np.where(failed, np.int8(0), signs)
    count = max(1, int(used.any(axis=1).sum()))
    return np.where(used != 0, positions, own)[:count], used[:count]


def _noise(field: xr.DataArray) -> float:
    """How far rounding alone can make one of the field's totals fall below the one before."""
    described = " ".join(str(field.attrs.get(key, "")) for key in ("standard_name", "long_name"))
    if re.search("evap|subli", described, re.IGNORECASE):  # Dew takes these totals down.
        return 0.0
    units = units_of(field) or "mm"
    return next((size for name, size in _ROUNDING.items() if same_units(units, name)), 0.0)
