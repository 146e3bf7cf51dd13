"""`--select NAME=VALUE`, `NAME=A,B` and `NAME=LOW:HIGH`, by coordinate label."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._labels.roles import role
from fastuq._labels.times import holds_dates

_DATE = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d(:\d\d)?)?)?)?)?")
# In a range of dates, the dividing colon is the one before a year or at either end.
_DATE_RANGE = re.compile(r"^:|:(?=\d{4}|$)")
_SHORT_NAMES = {"lat": "latitude", "lon": "longitude"}


def select(data: xr.Dataset, requests: Sequence[str]) -> xr.Dataset:
    """The part of `data` that every request names, in the file's order. No dimension is dropped."""
    for request in requests:
        name, equals, wanted = request.partition("=")
        if not (name and equals and wanted):
            raise ValueError(f"--select {request}: write NAME=VALUE, NAME=A,B or NAME=LOW:HIGH")
        coord = _coordinate(data, name)
        keep = np.zeros(coord.size, bool)
        for item in wanted.split(","):
            keep |= _find(coord, item.strip(), request)
        if coord.ndim:
            data = data.isel({coord.dims[0]: _as_slice(np.flatnonzero(keep))})
    return data


def _coordinate(data: xr.Dataset, name: str) -> xr.DataArray:
    usable = [str(key) for key in dict.fromkeys([*data.dims, *data.coords]) if data[key].ndim < 2]
    alike = [key for key in usable if _full_name(key) == _full_name(name)]
    if name not in usable and len(alike) != 1:
        raise ValueError(
            f"--select {name}: there is no such one-dimensional coordinate; "
            f"choose among {', '.join(usable)}"
        )
    return data[name if name in usable else alike[0]]


def _full_name(name: str) -> str:
    return _SHORT_NAMES.get(name.lower(), name.lower())


def _find(coord: xr.DataArray, item: str, request: str) -> Array:
    labels = np.atleast_1d(coord.values)
    try:
        found = _matches(coord, labels, item)
    except ValueError as error:
        raise ValueError(f"--select {request}: {error}") from error
    if not found.any():
        first, last = _as_text(labels[[0, -1]])
        raise ValueError(
            f"--select {request}: no label matches {item}; {coord.name} runs from {first} to {last}"
        )
    return found


def _matches(coord: xr.DataArray, labels: Array, item: str) -> Array:
    if holds_dates(coord.variable):
        return _match_dates(_as_text(labels), item.replace(" ", "T"))
    if labels.dtype.kind not in "fium":
        return _as_text(labels) == item
    low, high = _ends(item.split(":"), item)
    if labels.dtype.kind == "m":
        return _between(labels / np.timedelta64(1, "h"), _hours(low), _hours(high))
    start, stop = (float(end) if end else None for end in (low, high))
    if role(coord.name, coord) == "longitude" and start is not None and stop is not None:
        width = stop - start if stop >= start else (stop - start) % 360
        slack = _slack(labels)
        return (labels.astype(float) - start + slack) % 360 <= width + 2 * slack
    return _between(labels, start, stop)


def _ends(parts: list[str], item: str) -> tuple[str, str]:
    if len(parts) > 2 or not any(parts):
        raise ValueError(f"{item!r} is neither a value nor LOW:HIGH")
    return parts[0], parts[-1]


def _between(labels: Array, low: float | None, high: float | None) -> Array:
    low, high = sorted([-np.inf if low is None else low, np.inf if high is None else high])
    wide, slack = labels.astype(float), _slack(labels)
    return (wide >= low - slack) & (wide <= high + slack)


def _slack(labels: Array) -> float:
    """A thousandth of the step, so that a typed decimal meets its float32 label."""
    if labels.dtype.kind != "f":
        return 0.0
    distinct = np.unique(labels[np.isfinite(labels)]).astype(float)
    if distinct.size < 2:
        return 1e-6 * float(np.abs(distinct).sum())
    return 1e-3 * float(np.diff(distinct).min())


def _hours(text: str) -> float | None:
    """A duration such as 36h or 2d. A bare number is in hours."""
    if not text:
        return None
    try:
        return float(text)
    except ValueError:
        return float(pd.Timedelta(re.sub(r"(?<=\d)d\b", "D", text)) / pd.Timedelta(hours=1))


def _match_dates(labels: Array, item: str) -> Array:
    """ISO text sorts like time in every calendar, and a prefix is a whole year, month or day."""
    low, high = _ends(_DATE_RANGE.split(item), item)
    for end in (low, high):
        if end and not _DATE.fullmatch(end):
            raise ValueError(f"{end!r} is no date like 2024, 2024-03, 2024-03-01 or 2024-03-01T12")
    return np.array([low <= text != "NaT" and text[: len(high)] <= high for text in labels])


def _as_text(labels: Array) -> Array:
    if labels.dtype.kind == "M":
        return np.datetime_as_string(labels, unit="s")
    if labels.dtype.kind == "m":
        return np.array([f"{hours:g}h" for hours in labels / np.timedelta64(1, "h")])
    if hasattr(labels[0], "calendar"):
        return np.array([label.isoformat() for label in labels])
    return labels.astype(str)


def _as_slice(index: Array) -> slice | Array:
    if index[-1] - index[0] + 1 == index.size:
        return slice(int(index[0]), int(index[-1]) + 1)
    return index
