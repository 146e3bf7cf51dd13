"""The time window that a user states for a field, in words such as "1h" or "since start"."""

from __future__ import annotations

import re

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.window_terms import fixed_leads, frame_with_lead, title
from fastuq._labels.time_units import DAY, duration_seconds
from fastuq._labels.times import date_keys, time_names, time_step, valid_dates
from fastuq._labels.units import is_rate, same_units, units_of
from fastuq._labels.windows import (
    stated_windows,
    time_method,
    window_coordinate,
    window_of_month,
)
from fastuq._labels.wording import assume_advice

_NEVER_TOTALS = ("K", "degC", "degF", "Pa", "hPa", "m s-1", "knot", "%", "degree")
_AMOUNTS = ("m", "mm", "kg m-2", "J m-2")
_PILES_UP = re.compile(r"precipitation|rainfall|snowfall|runoff|radiation|accum", re.IGNORECASE)
_WORDS = re.compile(r"(?:(sum|mean|max(?:imum)?|min(?:imum)?) )?(?:over )?(.*?)(?: ending (\S+))?")
_TIMES_OF_DAY = re.compile(r"since((?:,? ?(?:[01]?\d|2[0-3]):[0-5]\d)+)(?: utc)?")


def stated_window(field: xr.DataArray, text: str) -> xr.Variable | None:
    """The window coordinate for these words, or None if they do not apply to such a field."""
    words = _WORDS.fullmatch(" ".join(text.lower().split()))
    assert words is not None
    frame, span = frame_with_lead(field), words[2]
    if (method := words[1] or usual_method(field, frame)) is None:
        return None
    names, valid = time_names(frame), valid_dates(frame)
    end = duration_seconds(words[3] or "0h")
    if span == "since start" or (span == "since previous" and names.lead is not None):
        if names.lead is None:
            raise ValueError(
                f"{title(field)} has no init time to count from; state that, as with "
                f"{assume_advice(init_time='2024-01-01T00')}"
            )
        leads = fixed_leads(frame)
        lengths = leads if span == "since start" else _since_previous(field, frame, leads)
        return window_coordinate(method, frame.coords[names.lead].dims, lengths, 0, end)
    restarts = _TIMES_OF_DAY.fullmatch(span)
    if not restarts and span not in ("since previous", "calendar day", "calendar month"):
        return window_coordinate(method, (), _length(span), 0, end)
    if valid is None:
        raise ValueError(f"the window {span!r} needs valid times, and {title(field)} has none")
    time_of_day = np.where(valid.isnull(), np.nan, date_keys(valid) / 1e6 % DAY)
    if restarts:
        at = [int(h) * 3600 + int(m) * 60 for h, m in re.findall(r"(\d+):(\d\d)", restarts[1])]
        # The value that is stamped at a restart is the last of the period before.
        lengths = np.min([DAY - (restart - time_of_day) % DAY for restart in at], axis=0)
        return window_coordinate(method, valid.dims, lengths, 0, end)
    if span == "calendar day":
        return window_coordinate(method, valid.dims, DAY, 0, DAY - time_of_day)
    if span == "calendar month":
        return window_of_month(method, valid)
    return window_coordinate(method, (), _since_previous(field, frame, np.zeros(())), 0, end)


def _length(text: str) -> float:
    try:
        if (seconds := duration_seconds(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise ValueError(
        f"{text!r} is no time window; give a length such as 1h, or 'since start', "
        "'since previous', 'since 00:00', 'calendar day' or 'calendar month'"
    )


def _since_previous(field: xr.DataArray, frame: Frame, leads: Array) -> Array:
    """Seconds since the lead time before or, with only one lead time, the shortest time step."""
    distinct = np.unique(leads)
    if distinct.size > 1:
        steps = np.diff(distinct)
        # The leads may have been selected from some way into the forecast.
        lengths = np.r_[min(distinct[0], steps[0]), steps]
        return np.asarray(lengths[np.searchsorted(distinct, leads)])
    step = time_step(frame)
    if step is None or distinct[0] not in (0, step):
        raise ValueError(
            f"{title(field)} has one lead time or valid time, so the one before is unknown; state "
            f"the length of its window, as with {assume_advice(window='6h')}"
        )
    return np.full(leads.shape, step)


def usual_method(field: xr.DataArray, frame: Frame) -> str | None:
    """What a field's values are over any window that they have. None for values at an instant."""
    if stated := stated_windows(frame):
        return stated[0].method
    method, units = time_method(field.attrs, frame), units_of(field) or ""
    if method == "point":  # ECMWF's GRIB 1 marks totals as instants, and cfgrib passes that on.
        described = f"{field.attrs.get('standard_name')} {field.attrs.get('long_name')}"
        is_total = _PILES_UP.search(described) and any(same_units(units, u) for u in _AMOUNTS)
        return "sum" if is_total else None
    if method is None and any(same_units(units, other) for other in _NEVER_TOTALS):
        return None
    return "mean" if is_rate(units) and method in (None, "sum") else method or "sum"
