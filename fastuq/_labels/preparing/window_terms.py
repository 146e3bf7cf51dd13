"""Which values to add and subtract for a total over another window. `accumulated` applies that."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.combination import TERM, Combination
from fastuq._labels.quantity_table import PRECIPITATION, quantity_of
from fastuq._labels.roles import member_dims
from fastuq._labels.times import (
    decoded,
    holds_dates,
    lead_of,
    lead_seconds,
    seconds_between,
    seconds_since_first,
    time_names,
    valid_dates,
)
from fastuq._labels.units import same_units, units_of
from fastuq._labels.wording import assume_advice

FOLDS = {"sum": np.add, "mean": np.add, "maximum": np.maximum, "minimum": np.minimum}
# Producers round totals of water to as much as a tenth of a millimetre.
_ROUNDING = {"mm": 0.101, "kg m-2": 0.101, "m": 0.101e-3}
_TICKS = 1000
"""Times are compared as whole milliseconds."""


def title(field: xr.DataArray) -> str:
    """What messages call a field."""
    return "the data" if field.name is None else repr(field.name)


def frame_with_lead(field: xr.DataArray) -> Frame:
    """The field's frame. If it has a start and valid times but no lead, that is worked out."""
    frame = Frame.of(field)
    names, valid = time_names(frame), valid_dates(frame)
    if names.lead is None and names.start is not None and valid is not None:
        start = decoded(frame.coords[names.start])
        if holds_dates(start):
            sizes = {**start.sizes, **valid.sizes}
            seconds = seconds_between(
                *(v.to_base_variable().set_dims(sizes) for v in (start, valid))
            )
            frame.coords["forecast_period"] = xr.Variable(tuple(sizes), seconds, {"units": "s"})
    return frame


def fixed_leads(frame: Frame) -> Array:
    """The leads in seconds. Raises ValueError if they have no unit, or one such as months."""
    seconds = lead_seconds(lead_of(frame))
    if seconds is None:
        raise ValueError(
            f"the lead {time_names(frame).lead!r} has no fixed unit of time; state one, as with "
            + assume_advice({f"{time_names(frame).lead}.units": "hours"})
        )
    return seconds


def _clock(frame: Frame, lengths: xr.Variable) -> tuple[tuple[Hashable, ...], xr.Variable]:
    """The dimensions along which values may be joined, if any, and the seconds of their stamps.

    Values of different runs are joined only if those make one series, as ERA5's do: they have no
    members, and no two runs hold a value for one valid time.
    """
    names, valid = time_names(frame), valid_dates(frame)
    stamps = (
        xr.Variable((), 0.0)
        if valid is None
        else xr.Variable(valid.dims, seconds_since_first(valid))
    )
    if names.lead is not None:
        lead = frame.coords[names.lead]
        leads = xr.Variable(lead.dims, fixed_leads(frame))
        start = frame.coords.get(names.start, xr.Variable((), 0))
        own = [
            dim for dim in lead.dims if dim not in start.dims or np.unique(start.values).size == 1
        ]
        if own and start.size > 1 and stamps.ndim == 2 and not member_dims(frame):
            ends = stamps.where(lengths > 0).values
            if pd.Index(ends[np.isfinite(ends)]).is_unique:
                return stamps.dims, stamps
        if own:
            return (own[-1],), leads
        if (leads > lengths).any() or ((leads > 0).any() and member_dims(frame)):
            return (), leads
    return stamps.dims[-1:], stamps


def window_combination(
    field: xr.DataArray,
    frame: Frame,
    lengths: xr.Variable,
    offsets: xr.Variable,
    method: str,
    seconds: float,
) -> Combination:
    """What makes a `method` over `seconds` from a field whose windows have these `lengths`.

    `offsets` are the seconds from each valid time to its window's end. Both lie on the dimensions
    of the window coordinate, and a length is NaN where none is stated.
    """
    along, stamps = _clock(frame, lengths)
    if not along:
        return Combination({}, xr.Variable(TERM, [1.0]), lengths != seconds)
    ends, series = stamps + offsets, {dim: frame.sizes[dim] for dim in along}
    sizes = {dim: size for dim, size in ends.sizes.items() if dim not in along} | series
    ends, lengths = ends.set_dims(sizes), lengths.set_dims(sizes)
    rows = np.stack([v.values.reshape(-1, math.prod(series.values())) for v in (ends, lengths)], 1)
    if all(np.array_equal(row, rows[0], equal_nan=True) for row in rows):  # As for every start.
        rows, ends = rows[:1], ends[(0,) * (ends.ndim - len(along))]
    found = [_terms(row[0], row[1], seconds, f"{title(field)} along {along[-1]!r}") for row in rows]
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
    positions = np.unravel_index(at.reshape(shape), tuple(series.values()))
    # A name such as `tp` or `rain` serves where the attributes give none.
    named = dict.fromkeys(("GRIB_shortName", "long_name"), field.name) | field.attrs
    return Combination(
        {dim: xr.Variable(dims, each) for dim, each in zip(along, positions, strict=True)},
        xr.Variable(dims, weights.reshape(shape)),
        xr.Variable(ends.dims, absent.reshape(ends.shape)),
        FOLDS[method],
        noise=_noise(field) if method in ("sum", "mean") and (signs < 0).any() else None,
        never_falls=quantity_of(named) is PRECIPITATION,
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
