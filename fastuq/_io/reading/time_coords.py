"""Decode the time coordinates of one file: dates, leads and the bounds of both."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from fastuq._io.reading.lazy_array import UnreadableError
from fastuq._io.reading.pieces import Coords
from fastuq._labels.dates import add_fractional_months, decode_dates, encodes_dates, whole_seconds
from fastuq._labels.frame import Frame
from fastuq._labels.roles import names_with_role, role
from fastuq._labels.time_units import months_in, seconds_in

_NAT = np.iinfo(np.int64).min


def decode_times(coords: Coords, fields: Mapping[str, xr.Variable], path: str) -> Coords:
    """`coords` with dates and durations in place of numbers. Their attributes may be changed.

    Fields keep their numbers, even with units such as days.
    """
    sizes = {dim: size for field in fields.values() for dim, size in field.sizes.items()}
    _mark_start_and_lead(Frame(sizes, coords))
    leads = {name for name, coord in coords.items() if role(name, coord) == "lead"}
    for name, coord in coords.items():
        if (bounds := coord.encoding.get("bounds")) not in coords:
            coord.encoding.clear()
            continue
        for key in {"units", "calendar"} & coord.attrs.keys():
            coords[bounds].attrs.setdefault(key, coord.attrs[key])
        if name in leads:
            leads.add(bounds)
    decoded = {name: _decoded(name, coord, name in leads, path) for name, coord in coords.items()}
    return _with_monthly_valid_time(Frame(sizes, decoded))


def _mark_start_and_lead(frame: Frame) -> None:
    """Set the standard names of both. Beside an init time, a lone duration is the lead time."""
    coords = frame.coords
    starts, leads = names_with_role(frame, "start"), names_with_role(frame, "lead")
    if starts and not leads:
        leads = [
            dim
            for dim in frame.sizes
            if dim in coords and not role(dim, coords[dim]) and _is_duration(coords[dim])
        ]
    if len(leads) == 1 and leads[0] in coords and _is_duration(coords[leads[0]]):
        coords[leads[0]].attrs.setdefault("standard_name", "forecast_period")
    if len(starts) == 1 and starts[0] in coords:
        coords[starts[0]].attrs.setdefault("standard_name", "forecast_reference_time")


def _is_duration(coord: xr.Variable) -> bool:
    units = coord.attrs.get("units")
    return bool(seconds_in(units) or months_in(units))


def _decoded(name: Hashable, coord: xr.Variable, is_lead: bool, path: str) -> xr.Variable:
    if coord.dtype.kind not in "fiu":
        return coord
    units = coord.attrs.get("units")
    try:
        if encodes_dates(coord):
            values = decode_dates(coord)
        elif (is_lead or "timedelta" in str(coord.attrs.get("dtype"))) and seconds_in(units):
            values = _durations(coord.values, seconds_in(units) or 0)
        else:
            return coord
    except (ValueError, OverflowError) as error:
        calendar = coord.attrs.get("calendar", "standard")
        raise UnreadableError(
            f"{path}: cannot decode {name!r}, in {units!r} on the calendar {calendar!r}: {error}"
        ) from error
    spent = ("units", "calendar", "dtype")
    attrs = {key: value for key, value in coord.attrs.items() if key not in spent}
    # Without `fastpath`, xarray passes times through pandas, which costs more than decoding them.
    return xr.Variable(coord.dims, values, attrs, coord.encoding, fastpath=True)


def _durations(numbers: np.ndarray, unit_seconds: float) -> np.ndarray:
    """Durations, with NaT for NaN and for the integer in which xarray stores NaT."""
    seconds = np.where(numbers == _NAT, np.nan, numbers.astype(np.float64)) * unit_seconds
    if (np.abs(seconds) * 1e9 >= -float(_NAT)).any():
        raise OverflowError("a duration is longer than 292 years")
    return np.asarray(np.round(whole_seconds(seconds) * 1e9)).astype("m8[ns]")


def _with_monthly_valid_time(frame: Frame) -> Coords:
    """A lead in months is no fixed duration, so its valid time is worked out here."""
    coords = frame.coords
    leads = names_with_role(frame, "lead")
    clocks = names_with_role(frame, "start") + names_with_role(frame, "time")
    if len(leads) != 1 or len(clocks) != 1 or not {*leads, *clocks} <= coords.keys():
        return coords
    start, lead = coords[clocks[0]], coords[leads[0]]
    months = months_in(lead.attrs.get("units"))
    if not months or start.dtype.kind not in "MO" or clocks[0] == "valid_time":
        return coords
    valid = xr.apply_ufunc(add_fractional_months, start, lead * months, keep_attrs=False)
    valid.attrs = {"standard_name": "time", "long_name": "valid time"}
    return {**coords, "valid_time": valid}
