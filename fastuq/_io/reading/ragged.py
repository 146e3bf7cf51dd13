"""Station files in which each station has times of its own, laid out by station and time.

CF stores them in three ways: a count of reports for each station (`sample_dimension`), a station
number for each report (`instance_dimension`), or a padded table `time(station, obs)`.
"""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.lazy_array import UnreadableError
from fastuq._io.reading.pieces import Coords, with_gaps
from fastuq._io.reading.rows import Rows, too_many_points
from fastuq._labels.frame import Frame, is_window
from fastuq._labels.roles import is_station_dim, role
from fastuq._labels.times import holds_dates, time_names

RAGGED_ATTRIBUTES = frozenset({"sample_dimension", "instance_dimension"})

Fields = dict[str, xr.Variable]


def by_station_and_time(fields: Fields, coords: Coords, path: str) -> tuple[Fields, Coords]:
    """The fields and coordinates of a file, on (station, time) if they were ragged."""
    links = [name for name, coord in coords.items() if RAGGED_ATTRIBUTES & coord.attrs.keys()]
    if not links and not any(coord.ndim == 2 and holds_dates(coord) for coord in coords.values()):
        return fields, coords
    variables = [*fields.values(), *coords.values()]
    frame = Frame({dim: size for v in variables for dim, size in v.sizes.items()}, coords)
    if len(links) > 1:
        raise UnreadableError(
            f"{path}: its reports are ragged twice over, by {links[0]!r} and {links[1]!r}, as "
            "profiles at stations are; lay them out by station, time and level"
        )
    time, _, lead = time_names(frame, observed=True)
    if links:
        station, owners = _owners(coords[links[0]], frame, path)
        coords = {name: coord for name, coord in coords.items() if name != links[0]}
        if time is None or coords[time].dims != owners.dims:
            return fields, _for_each_report(coords, station, owners)
    else:
        dims = () if time is None or lead is not None else coords[time].dims
        stations = [dim for dim in dims if is_station_dim(frame, dim)]
        has_start = any(role(dim, coords.get(dim)) == "start" for dim in dims)
        if len(dims) != 2 or len(stations) != 1 or has_start:
            return fields, coords
        station = stations[0]
        numbers = xr.Variable([station], np.arange(frame.sizes[station]))
        owners = numbers.set_dims(dict(coords[time].sizes))
    dates = coords[time]
    numbers, labels = pd.factorize(with_gaps(dates.values, owners.values >= 0).ravel(), sort=True)
    places = {station: owners.values, time: numbers.reshape(dates.shape)}
    rows = Rows(dates.dims, places, {station: frame.sizes[station], time: labels.size})
    if excess := too_many_points(rows.sizes, dates.size):
        raise UnreadableError(
            f"{path}: the labels of its {dates.size:,} reports {excess}; round the times so that "
            "stations share them, or split the file"
        )
    if repeat := rows.first_repeat():
        owner = owners.values.flat[repeat[0]]
        called = coords[station].values[owner] if station in coords else f"number {owner}"
        raise UnreadableError(
            f"{path}: the station {called} has two reports for "
            f"{dates.values.flat[repeat[0]]}; remove one of them"
        )
    reports = set(dates.dims) - {station}
    result = {name: c for name, c in coords.items() if reports.isdisjoint(c.dims)}
    for name, coord in coords.items():
        # The time bounds live on as the fields' windows.
        if name not in (time, dates.encoding.get("bounds")) and set(coord.dims) >= set(dates.dims):
            result[name] = _spread_labels(rows, coord)
    result[time] = xr.Variable([time], labels, dates.attrs)
    return {
        name: rows.spread(field) if set(field.dims) >= set(dates.dims) else field
        for name, field in fields.items()
    }, result


def _owners(link: xr.Variable, frame: Frame, path: str) -> tuple[Hashable, xr.Variable]:
    """The station dimension, and along the reports the number of each one's station, or -1."""
    numbers = np.nan_to_num(link.values, nan=-1).astype(np.int64)
    if (station := link.attrs.get("instance_dimension")) is not None:
        if link.ndim == 1 and (numbers < frame.sizes.get(station, 0)).all():
            return station, xr.Variable(link.dims, np.maximum(numbers, -1))
    else:
        reports, counts = link.attrs["sample_dimension"], np.maximum(numbers, 0)
        if link.ndim == 1 and (spare := frame.sizes.get(reports, -1) - counts.sum()) >= 0:
            owners = np.repeat([*range(counts.size), -1], [*counts, spare])
            return link.dims[0], xr.Variable([reports], owners)
    raise UnreadableError(f"{path}: its stations and its reports do not agree in number")


def _for_each_report(coords: Coords, station: Hashable, owners: xr.Variable) -> Coords:
    """For reports that form no time series, such as a profile's: each gets its owner's labels."""
    numbers = owners.values
    return coords | {
        name: xr.Variable(owners.dims, with_gaps(coord.values[numbers], numbers >= 0), coord.attrs)
        for name, coord in coords.items()
        if coord.dims == (station,)
    }


def _spread_labels(rows: Rows, coord: xr.Variable) -> xr.Variable:
    """A coordinate of the reports, such as a ship's position. A constant window is a scalar."""
    if is_window(coord) and (stated := np.unique(coord.values[coord.values != ""])).size == 1:
        return xr.Variable((), stated[0], coord.attrs)
    flat = xr.Variable(coord.dims, np.arange(coord.size, dtype=np.float64).reshape(coord.shape))
    spread = rows.spread(flat)
    numbers = np.nan_to_num(spread.values, nan=-1).astype(np.int64)
    values = with_gaps(coord.values.ravel()[numbers], numbers >= 0)
    return xr.Variable(spread.dims, values, coord.attrs)
