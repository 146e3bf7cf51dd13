"""Lay records out on the labels that they carry: a table's rows, or a ragged file's reports."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._engine.decoding import Decode
from fastuq._io.lazy_array import LazyArray, UnreadableError, as_run
from fastuq._io.reading.pieces import Coords, with_gaps
from fastuq._labels.frame import Frame, describe_sizes, is_window
from fastuq._labels.roles import is_station_dim, role
from fastuq._labels.times import holds_dates, time_names

Fields = dict[str, xr.Variable]

RAGGED_ATTRIBUTES = frozenset({"sample_dimension", "instance_dimension"})
_SLAB_VALUES = 1 << 20
_ALWAYS_ALLOWED, _MOST_POINTS_PER_RECORD, _MOST_POINTS = 50_000_000, 100, 1_000_000_000


def too_many_points(sizes: Mapping[Hashable, int], records: int) -> str | None:
    """Part of a message, if labels make too large an array for the `records` that fill it."""
    most = min(max(_ALWAYS_ALLOWED, _MOST_POINTS_PER_RECORD * records), _MOST_POINTS)
    points = math.prod(sizes.values())
    if points <= most:
        return None
    return f"make {points:,} points, {describe_sizes(sizes)}, and the limit is {most:,}"


@dataclass(frozen=True, eq=False)
class Rows:
    """Where each record goes.

    `dims` are the dimensions along which the records are stored. `places` has, for each dimension
    of the result, every record's position along it, in an array of the records' shape. A record
    with a negative position is left out. `sizes` are the lengths of the result's dimensions.
    """

    dims: tuple[Hashable, ...]
    places: Mapping[Hashable, np.ndarray]
    sizes: Mapping[Hashable, int]

    def first_repeat(self) -> tuple[int, int] | None:
        """The flat numbers of two records that go to one cell, if any do."""
        cells = self._cells()
        cells.sort()
        repeated = (cells[1:] == cells[:-1]) & (cells[1:] >= 0)
        if not repeated.any():
            return None
        one, other = np.flatnonzero(self._cells() == cells[repeated.argmax()])[:2]
        return int(one), int(other)

    def _cells(self) -> np.ndarray:
        cells = np.zeros(next(iter(self.places.values())).size, np.int64)
        for dim, place in self.places.items():
            cells *= self.sizes[dim]
            cells += place.ravel()
        for place in self.places.values():
            cells[place.ravel() < 0] = -1
        return cells

    def spread(self, variable: xr.Variable) -> xr.Variable:
        """A lazy field with these dimensions in place of the records', and NaN where none goes."""
        array = _Spread(self, variable)
        return array.as_variable(array.dims, variable.attrs, {})


class _Spread(LazyArray):
    """A read goes through the records in slabs, and loads those slabs that hold a wanted one."""

    def __init__(self, rows: Rows, source: xr.Variable) -> None:
        self.rows, self.source = rows, source
        self.others = [dim for dim in source.dims if dim not in rows.dims]
        self.dims = (*rows.sizes, *self.others)
        self.shape = (*rows.sizes.values(), *(source.sizes[dim] for dim in self.others))
        self.dtype = np.result_type(source.dtype, np.float32)

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> list[Decode]:
        return [partial(self._read_into, dict(zip(self.dims, wanted, strict=True)), out)]

    def _read_into(self, wanted: Mapping[Hashable, np.ndarray], out: np.ndarray) -> None:
        others = {dim: as_run(wanted[dim]) for dim in self.others}
        # For each position along a dimension, its place in `out` or -1. The last entry serves -1.
        lookups = {dim: np.full(size + 1, -1, np.int32) for dim, size in self.rows.sizes.items()}
        for dim, lookup in lookups.items():
            lookup[wanted[dim]] = np.arange(wanted[dim].size)
        out.fill(np.nan)
        along = self.rows.dims[0]
        length = self.source.sizes[along]
        step = max(_SLAB_VALUES * length // max(self.source.size, 1), 1)
        for start in range(0, length, step):
            slab = slice(start, start + step)
            targets = [lookups[dim][place[slab]] for dim, place in self.rows.places.items()]
            found = np.nonzero(np.logical_and.reduce([target >= 0 for target in targets]))
            if found[0].size:
                first, last = int(found[0][0]), int(found[0][-1])
                part = self.source.isel({along: slice(start + first, start + last + 1), **others})
                axes = [part.dims.index(dim) for dim in (*self.rows.dims, *self.others)]
                records = part.values.transpose(axes)
                if found[0].size < targets[0].size:
                    records = records[(found[0] - first, *found[1:])]
                    targets = [target[found] for target in targets]
                out[tuple(targets)] = records
        for axis, (dim, lookup) in enumerate(lookups.items()):
            filled = lookup[wanted[dim]]  # Of a position asked for twice, only one is filled.
            if (filled != np.arange(filled.size)).any():
                out[...] = out.take(filled, axis)


def by_station_and_time(fields: Fields, coords: Coords, path: str) -> tuple[Fields, Coords]:
    """The fields and coordinates of a file, on (station, time) if they were ragged.

    Each station of a ragged file has times of its own. CF stores them in three ways: a count of
    reports for each station (`sample_dimension`), a station number for each report
    (`instance_dimension`), or a padded table `time(station, obs)`.
    """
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
