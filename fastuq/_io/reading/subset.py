"""`--select NAME=VALUE`, `NAME=A,B` and `NAME=LOW:HIGH`, by coordinate label."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import resolve_name
from fastuq._labels.locating import plain_label, plain_labels
from fastuq._labels.roles import role
from fastuq._labels.times import holds_dates
from fastuq._labels.unread import as_indexers

_DATE = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d(:\d\d)?)?)?)?)?")
# In a range of dates, the dividing colon is the one before a year or at either end.
_DATE_RANGE = re.compile(r"^:|:(?=\d{4}|$)")


def select(data: xr.Dataset, requests: Sequence[str]) -> xr.Dataset:
    """The part of `data` that every request names, in the file's order. No dimension is dropped."""
    for request in requests:
        name, equals, wanted = request.partition("=")
        if not (name and equals and wanted):
            raise ValueError(f"--select {request}: write NAME=VALUE, NAME=A,B or NAME=LOW:HIGH")
        coord = _coordinate(data, name)
        keep = np.zeros(coord.size, bool)
        is_one_label = coord.dtype.kind in "OU" and plain_label(wanted) in coord.values
        for item in [wanted] if is_one_label else split_items(wanted):
            keep |= _find(coord, item, request)
        if coord.ndim:
            data = data.isel(as_indexers({coord.dims[0]: np.flatnonzero(keep)}))
    return data


def split_items(text: str) -> list[str]:
    """The items of "A,B". As in a table, one with a comma in it stands in quotation marks."""
    line = " ".join(text.splitlines())
    return [item.strip() for item in next(csv.reader([line], skipinitialspace=True))] or [""]


def _coordinate(data: xr.Dataset, name: str) -> xr.DataArray:
    usable = [dim for dim in data.dims if dim not in data.coords]
    usable += [key for key, coord in data.coords.variables.items() if coord.ndim < 2]
    alike = [key for key in usable if str(key).lower() == name.lower()]
    for found in (name, alike[0] if len(alike) == 1 else resolve_name(data, name)):
        if found in usable:
            return data[found]
    raise ValueError(
        f"--select {name}: there is no such one-dimensional coordinate; "
        f"choose among {', '.join(map(str, usable))}"
    )


def _find(coord: xr.DataArray, item: str, request: str) -> Array:
    if not coord.size:
        raise ValueError(f"--select {request}: {coord.name} has no labels")
    try:
        found = matching_labels(coord, item).ravel()
    except (ValueError, OverflowError) as error:
        raise ValueError(f"--select {request}: {error}") from error
    if not found.any():
        first, last = _as_text(coord.values.ravel()[[0, -1]])
        raise ValueError(
            f"--select {request}: no label matches {item}; {coord.name} runs from {first} to {last}"
        )
    return found


def matching_labels(coord: xr.DataArray, item: str) -> Array:
    """Where a coordinate of any shape has the value `item`, or lies in the range LOW:HIGH."""
    return np.reshape(_matches(coord, coord.values.ravel(), item), coord.shape)


def _matches(coord: xr.DataArray, labels: Array, item: str) -> Array:
    if holds_dates(coord.variable):
        return _match_dates(_as_text(labels), item.replace(" ", "T"))
    if labels.dtype.kind not in "fium":
        return plain_labels(_as_text(labels)) == plain_label(item)
    number = _hours if labels.dtype.kind == "m" else float
    low, high = _ends(item.split(":"), item)
    start, stop = number(low) if low else -np.inf, number(high) if high else np.inf
    labels = labels / np.timedelta64(1, "h") if labels.dtype.kind == "m" else labels
    wide, slack = labels.astype(float), _slack(labels)
    if role(coord.name, coord) == "longitude" and np.isfinite(stop - start):
        width = stop - start if stop >= start else (stop - start) % 360
        return (wide - start + slack) % 360 <= width + 2 * slack
    start, stop = sorted([start, stop])
    return (wide >= start - slack) & (wide <= stop + slack)


def _ends(parts: list[str], item: str) -> tuple[str, str]:
    if len(parts) > 2 or not any(parts):
        raise ValueError(f"{item!r} is neither a value nor LOW:HIGH")
    return parts[0], parts[-1]


def _slack(labels: Array) -> float:
    """A thousandth of the step, so that a typed decimal meets its float32 label."""
    if labels.dtype.kind != "f":
        return 0.0
    distinct = np.unique(labels[np.isfinite(labels)]).astype(float)
    if distinct.size < 2:
        return 1e-6 * float(np.abs(distinct).sum())
    return 1e-3 * float(np.diff(distinct).min())


def _hours(text: str) -> float:
    """A duration such as 36h or 2d. A bare number is in hours."""
    try:
        return float(text)
    except ValueError:
        spelt = re.sub(r"(?<![a-z])d(?![a-z])", "D", text)
        return float(pd.Timedelta(spelt) / pd.Timedelta(hours=1))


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
