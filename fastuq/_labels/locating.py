"""Find the labels of one coordinate in another."""

from __future__ import annotations

import re
import unicodedata

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.times import date_keys, decoded, holds_dates, in_utc, lead_seconds
from fastuq._labels.units import in_degrees, same_units, symbol, units_of

ABSENT = -1
AMBIGUOUS = -2

_STEP_FRACTION = 1e-3
_FLOAT32_ROUNDING = float(np.finfo(np.float32).eps)
_ANY_SPACE = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
LEVEL_SCALES = ({"Pa": 1.0, "hPa": 100.0}, {"m": 1.0, "km": 1000.0, "cm": 0.01})


def plain_label(text: str) -> str:
    """One spelling for names that look the same: no spaces around it, plain ones within it, and
    accents joined to their letters."""
    return _ANY_SPACE.sub(" ", unicodedata.normalize("NFC", text.strip()))


def plain_labels(texts: Array) -> Array:
    return np.array([plain_label(str(text)) for text in texts.flat]).reshape(texts.shape)


def identical(first: xr.Variable, second: xr.Variable) -> bool:
    """Whether two coordinates hold the same labels in the same order."""
    if first is second:
        return True
    first, second = in_utc(first), in_utc(second)
    if first.shape != second.shape or first.dtype.kind != second.dtype.kind:
        return False
    if units_of(first) != units_of(second):
        return False
    if first.dtype.kind == "O" and holds_dates(first) and holds_dates(second):
        return np.array_equal(date_keys(first), date_keys(second))
    return np.array_equal(first.values, second.values, equal_nan=first.dtype.kind in "fmM")


def locate(
    wanted: xr.Variable, offered: xr.Variable, *, periodic: bool = False, digits: bool = False
) -> Array:
    """For each wanted label, its flat position in `offered`, or ABSENT, or AMBIGUOUS.

    Real numbers match within a thousandth of the grid step or float32's rounding, and modulo 360
    if `periodic`. Dates match across calendars, and leads and levels across units. With
    `digits`, or for CF's station identifiers, the text "03005" matches 3005 and "3005".
    """
    if identical(wanted, offered):
        return np.arange(wanted.size).reshape(wanted.shape)
    if not wanted.size or not offered.size:
        return np.full(wanted.shape, ABSENT)
    keys, table = (values.ravel() for values in _comparable(wanted, offered, digits))
    numeric = keys.dtype.kind in "iuf" and table.dtype.kind in "iuf"
    if numeric and (periodic or not (_whole(keys) and _whole(table))):
        return _locate_near(keys, table, periodic).reshape(wanted.shape)
    return _locate_exactly(keys, table).reshape(wanted.shape)


def same_labels(first: xr.Variable, second: xr.Variable) -> Array:
    """Where two flat coordinates of one length agree, by the rules of `locate`."""
    if not first.size or identical(first, second):
        return np.ones(first.shape, bool)
    try:
        one, other = _comparable(first, second, digits=True)
    except TypeError:
        return np.zeros(first.shape, bool)
    if one.dtype.kind in "iuf" and not (_whole(one) and _whole(other)):
        return np.asarray(np.abs(one.astype(np.float64) - other) <= _tolerance(one, other))
    return np.asarray(one == other)


def _comparable(wanted: xr.Variable, offered: xr.Variable, digits: bool) -> tuple[Array, Array]:
    """The labels of both coordinates in one form."""
    wanted, offered = in_degrees(decoded(wanted)), in_degrees(decoded(offered))
    if holds_dates(wanted) and holds_dates(offered):
        return date_keys(wanted), date_keys(offered)
    if holds_dates(wanted) or holds_dates(offered):
        raise TypeError("only one side holds dates")
    first, second = lead_seconds(wanted), lead_seconds(offered)
    if first is not None and second is not None:
        return first, second
    if "m" in (wanted.dtype.kind, offered.dtype.kind):
        raise TypeError("one side holds durations, and the other states no unit of time")
    one, other = units_of(wanted), units_of(offered)
    if one and other and not same_units(one, other):
        for scale in LEVEL_SCALES:
            if symbol(one) in scale and symbol(other) in scale:
                return wanted.values * scale[symbol(one)], offered.values * scale[symbol(other)]
        if all(any(symbol(units) in scale for scale in LEVEL_SCALES) for units in (one, other)):
            raise TypeError(f"one side is in {one!r}, and the other in {other!r}")
    keys, table = _text_decoded(wanted.values), _text_decoded(offered.values)
    digits = digits or "cf_role" in wanted.attrs or "cf_role" in offered.attrs
    if isinstance(keys.flat[0], str) and isinstance(table.flat[0], str):
        for respell in (plain_labels, _without_zeros) if digits else (plain_labels,):
            new = respell(keys), respell(table)
            # Labels that one side tells apart stay apart.
            if all(
                len(set(a.flat)) == len(set(b.flat))
                for a, b in zip(new, (keys, table), strict=True)
            ):
                keys, table = new
    for text, numbers in ((keys, table), (table, keys)):
        if isinstance(text.flat[0], str) and numbers.dtype.kind in "iuf":
            if digits:
                read = pd.to_numeric(text.ravel().astype(object), errors="coerce")
                if not pd.isna(read).all():
                    read = read.reshape(text.shape)
                    return (read, table) if text is keys else (keys, read)
            raise TypeError("one side holds text, and the other numbers")
    return keys, table


def _without_zeros(texts: Array) -> Array:
    """Identifiers as a spreadsheet saves them: "433" for "00433"."""
    texts = texts.astype(str)
    return np.where(np.char.isdecimal(texts), np.char.lstrip(texts, "0"), texts)


def _text_decoded(values: Array) -> Array:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values


def _whole(values: Array) -> bool:
    return values.dtype.kind != "f" or np.array_equal(values, np.round(values), equal_nan=True)


def _locate_exactly(keys: Array, table: Array) -> Array:
    index = pd.Index(table, tupleize_cols=False)
    lookup = pd.Index(keys, tupleize_cols=False)
    if index.is_unique:
        return np.asarray(index.get_indexer(lookup))
    first = ~index.duplicated()
    positions = np.where(index.duplicated(keep=False), AMBIGUOUS, np.arange(table.size))[first]
    return np.append(positions, ABSENT)[index[first].get_indexer(lookup)]


def _locate_near(keys: Array, table: Array, periodic: bool) -> Array:
    tolerance = _tolerance(keys, table)
    keys, table = keys.astype(np.float64), table.astype(np.float64)
    positions = _nearest(keys, table, tolerance)
    for turn in (360, -360, 720, -720) if periodic else ():
        if (absent := positions == ABSENT).any():
            positions[absent] = _nearest(keys[absent] + turn, table, tolerance)
    return positions


def _nearest(keys: Array, table: Array, tolerance: float) -> Array:
    order = np.argsort(table, kind="stable")
    ordered = table[order]
    low = np.searchsorted(ordered, keys - tolerance, side="left")
    count = np.searchsorted(ordered, keys + tolerance, side="right") - low
    found = order[np.minimum(low, table.size - 1)]
    return np.where(count == 1, found, np.where(count == 0, ABSENT, AMBIGUOUS))


def _tolerance(keys: Array, table: Array) -> float:
    finite = [np.unique(v[np.isfinite(v)]).astype(np.float64) for v in (keys, table)]
    rounding = _FLOAT32_ROUNDING * max(float(np.abs(v).max(initial=0)) for v in finite)
    steps = [float(np.diff(v).min()) for v in finite if v.size > 1]
    if not steps:
        return rounding
    # On a fine grid, rounding to float32 can move a label by more than a thousandth of a step.
    return max(_STEP_FRACTION * min(steps), min(rounding, min(steps) / 10))
