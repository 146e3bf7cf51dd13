"""What `accumulated` takes a field to hold if it states no time window, and the doubts about it."""

from __future__ import annotations

import re

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice, warn
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.window_terms import fixed_leads, title
from fastuq._labels.roles import member_dims
from fastuq._labels.time_units import duration_text, seconds_in
from fastuq._labels.times import time_names, time_step
from fastuq._labels.units import factors, same_units, symbol, units_of
from fastuq._labels.windows import time_method, window_ending

_NEVER_TOTALS = ("K", "degC", "degF", "Pa", "hPa", "m s-1", "knot", "%", "degree")
_AMOUNTS = ("m", "mm", "kg m-2", "J m-2")
_PILES_UP = re.compile(r"precipitation|rainfall|snowfall|runoff|radiation|accum", re.IGNORECASE)


def assumed_window(
    field: xr.DataArray, frame: Frame, seconds: float, since: str | None
) -> xr.Variable | None:
    """The window of a field that states none, or None if it is no total, mean or extreme."""
    names = time_names(frame)
    method = _method(field, frame, since)
    if method is None or (names == (None, None, None) and not member_dims(frame)):
        return None
    leads = np.zeros(()) if names.lead is None else fixed_leads(frame)
    if since == "start" and names.lead is None:
        warn(
            f"{title(field)} has no lead and no start to count from, so its values are left as "
            "they are; if they are totals since a start, add the coordinate forecast_reference_time"
        )
    if names == (None, None, None):
        return None
    clock = frame.coords[next(name for name in (names.lead, *names) if name is not None)]
    step = time_step(frame)
    lengths = np.full(clock.shape, seconds)
    if (leads > 0).any() and not (leads == seconds).all():
        lengths = _assumed_lengths(field, leads, since)
    elif since == "previous" and step is not None and not (leads > 0).any():
        lengths[...] = step
    elif step is not None and step != seconds and not (leads > 0).any():
        warn(
            f"{title(field)} states no time window and is taken to hold totals over "
            f"{duration_text(seconds)}, though its values lie {duration_text(step)} apart; if "
            f"each runs from the one before, give {_since_advice('previous')}"
        )
    if method == "sum" and (lengths != seconds).any() and _is_rate(field):
        warn(
            f"{title(field)} is in {units_of(field)!r}, like a rate, but is added up as a total; "
            "if it holds means, give it the attribute cell_methods='time: mean'"
        )
    return window_ending(method, xr.Variable(clock.dims, lengths, {"units": "s"}))


def _method(field: xr.DataArray, frame: Frame, since: str | None) -> str | None:
    """What was done over each window, or None for values at an instant."""
    method, units = time_method(field.attrs, frame), units_of(field) or ""
    if method is None:
        return None if any(same_units(units, other) for other in _NEVER_TOTALS) else "sum"
    if method != "point":
        return method
    # ECMWF's GRIB 1 marks totals as instants, and cfgrib passes that on.
    described = f"{field.attrs.get('standard_name')} {field.attrs.get('long_name')}"
    is_total = _PILES_UP.search(described) and any(same_units(units, u) for u in _AMOUNTS)
    return "sum" if since and is_total else None


def _is_rate(field: xr.DataArray) -> bool:
    """Whether the units are watts, or per some time."""
    parts = [(symbol(word), power) for word, power in factors(units_of(field) or "") or ()]
    return sum(-n if word == "W" else n for word, n in parts if word == "W" or seconds_in(word)) < 0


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
