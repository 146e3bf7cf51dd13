"""The words on a picture: its labels, and the times and places that it is of."""

import itertools
import json
import re
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from fastuq._labels.frame import WINDOW_NOTE, Frame, is_window
from fastuq._labels.roles import TIME_ROLES, is_grid_mapping, role
from fastuq._labels.times import decoded, holds_dates, time_names, valid_dates
from fastuq._labels.units import duration_text, in_degrees, units_of

_TITLES = {"start": "init time", "lead": "lead time", "member": "members"}
_NAMES = {"threshold_below": "below", "cost_ratio": "cost of acting over the loss"}
_SPELLINGS = {"brier": "Brier"}
_SPELLINGS |= {n: n.upper() for n in ("acc", "crps", "ets", "mae", "rmse", "roc", "rps", "sedi")}
_SIGNS = {"latitude": "NS", "longitude": "EW"}
# A digit after a capital may be part of a formula, as in CO2.
_POWER = re.compile(r"(?:\*\*|\^|(?<=[a-z])|(?<=[A-Z])(?=-))(-?\d)(?![\w.])")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
DAY = np.timedelta64(1, "D")


def title_of(coord: xr.DataArray) -> str:
    """What a coordinate is called on a picture."""
    if coord.attrs.get("long_name") in ("quantile", "percentile"):  # Thresholds that are fields.
        return str(coord.attrs["long_name"])
    if "comparison" in coord.attrs:
        return str(coord.attrs["comparison"])
    name = _NAMES.get(str(coord.name), str(coord.name))
    return "" if name.startswith("dim_") else _TITLES.get(role(name, coord) or "", name)


def metric_title(name: str) -> str:
    """A result's name as it is printed, such as "ROC area" for "roc_area"."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def listed(array: xr.DataArray, dims: Sequence[Hashable]) -> str:
    """The dimensions `dims`, as the small print names them."""
    return ", ".join(title_of(array[dim]) or str(dim) for dim in dims)


def typeset(units: str | None) -> str:
    """Units as they are printed, such as m³ s⁻¹ for "m**3 s**-1". A pure number has none."""
    raised = _POWER.sub(lambda power: power[1].translate(_SUPERSCRIPTS), units or "")
    return "" if raised == "1" else raised


def with_units(title: str, array: xr.DataArray) -> str:
    units = typeset(units_of(array))
    return f"{title} ({units})" if units else title


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def counts_in_days(durations: np.ndarray) -> bool:
    """Whether lead times are long enough to be given in days, and not in hours."""
    return bool((durations > 10 * DAY).any())


def values_as_text(coord: xr.DataArray | xr.Variable) -> list[str]:
    """Each value of a coordinate, with its units."""
    values = coord.values.ravel()
    if values.dtype.kind == "m":
        if counts_in_days(values) and not (values % DAY).any():
            return [f"{days} day{'s' * (days != 1)}" for days in (values // DAY).tolist()]
        return list(map(duration_text, values / np.timedelta64(1, "s")))
    if values.dtype.kind in "fiu":
        return [f"{value:g} {typeset(units_of(coord))}".strip() for value in values]
    if holds_dates(xr.Variable("date", values)):
        dates = [str(date)[:16].replace("T", " ") for date in values]
        at_midnight = all(date.endswith(" 00:00") for date in dates)
        return [date[:10] for date in dates] if at_midnight else dates
    return list(map(str, values))


def degrees(value: float, signs: str) -> str:
    """A latitude or a longitude, whose `signs` are "NS" or "EW"."""
    value = round((value + 180) % 360 - 180, 6)
    return f"{abs(value):g}°{'' if value in (0, -180) else signs[int(value < 0)]}"


def labels(coord: xr.DataArray) -> list[str]:
    """Each label of a coordinate in words: a name as it is, and anything else with its meaning."""
    texts = values_as_text(coord)
    is_name = coord.dtype.kind not in "fiubm" and not holds_dates(coord.variable)
    if coord.dtype.kind in "fiu" and (signs := _SIGNS.get(role(coord.name, coord) or "")):
        return [degrees(value, signs) for value in in_degrees(coord.variable).values.flat]
    if coord.dtype.kind == "f" and "events" in coord.attrs:  # The numbers are the names of fields.
        events = json.loads(coord.attrs["events"])
        return [f"{events[str(value)]} ({value:g})" for value in coord.values.flat]
    if coord.name == "reference":
        return [f"against {text}" for text in texts]
    return texts if is_name else [f"{title_of(coord)} {text}".strip() for text in texts]


def combinations(array: xr.DataArray, dims: Sequence[Hashable]) -> list[str]:
    """The name of each combination of the labels along `dims`, the last varying fastest."""
    return [", ".join(each) for each in itertools.product(*(labels(array[dim]) for dim in dims))]


def span(coord: xr.Variable) -> str:
    """The least and the greatest value of a coordinate, or its only one."""
    known = np.unique(coord.values[coord.notnull().values])
    ends = xr.Variable("end", known[[0, -1]] if known.size > 1 else known, coord.attrs)
    return " to ".join(values_as_text(ends))


def fixed_labels(array: xr.DataArray) -> list[str]:
    """The one event, vertical level, station and so on that all of an array is of.

    An event that ends the array's long name is left to that.
    """
    stated = [array.attrs[key] for key in ("event", WINDOW_NOTE) if key in array.attrs]
    if "event" in array.attrs and str(array.attrs.get("long_name")).endswith(f" {stated[0]}"):
        del stated[0]
    return stated + [
        labels(array[name])[0]
        for name, coord in Frame.of(array).coords.items()
        if coord.size == 1
        and not is_grid_mapping(coord)
        and name != "surface"  # GRIB's is always 0.
        if role(name, coord) not in (*TIME_ROLES, "member", "window")
    ]


def without_dims(array: xr.DataArray) -> xr.DataArray:
    """One value of an array, with only those labels that hold for all its values."""
    return array.isel(dict.fromkeys(array.dims, 0), drop=True)


def times(array: xr.DataArray) -> list[str]:
    """The window, and the init, lead and valid times, as far as the coordinates state them."""
    frame = Frame.of(array)
    _, start, lead = time_names(frame)
    stated = {
        "": next(filter(is_window, frame.coords.values()), None),
        "init time": frame.coords.get(start),
        "lead time": frame.coords.get(lead),
        "valid time": valid_dates(frame),
    }
    found = (f"{name} {span(decoded(each))}" for name, each in stated.items() if each is not None)
    return [text.strip() for text in found]
