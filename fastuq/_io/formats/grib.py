"""Open GRIB files: lay their messages out as variables, under cfgrib's names and attributes."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._base.netcdf_lock import file_lock
from fastuq._engine.decoding import Decode, Packing, empty, unpack_grib, unpack_grib_part
from fastuq._io.formats import ReadOptions
from fastuq._io.formats.grib_framing import Spans, message_at
from fastuq._io.formats.grib_names import names_apart, plain_name
from fastuq._io.lazy_array import (
    Attributes,
    Contents,
    InputFile,
    LazyArray,
    UnreadableError,
    as_run,
    is_box,
    outer,
)
from fastuq._labels.frame import WINDOW_LINK
from fastuq._labels.layers import LAYERS, layers_text
from fastuq._labels.unread import Key
from fastuq._labels.windows import window_coordinate, window_of_month

try:
    import eccodes
    from cfgrib.dataset import COORD_ATTRS

    from fastuq._io.formats.grib_grid import Geography
    from fastuq._io.formats.grib_messages import MISSING, NCEP, Entry, Labels, geography, scan
except (ImportError, RuntimeError) as error:
    raise ImportError("reading GRIB needs the extra 'grib': pip install cfgrib eccodes") from error

_K = TypeVar("_K")
Series = tuple[Attributes, list[Entry]]
"""The attributes and the messages of one variable."""

# The labels along which a variable's messages are laid out.
_AXES = Labels._fields[: Labels._fields.index("bottom")]
_KINDS_OF_FORECAST = {"quantile": "quantile level", "threshold": "event"}
_has_threads = "THREADS" in eccodes.codes_get_features(eccodes.CODES_FEATURES_ENABLED)
_eccodes_lock = contextlib.nullcontext if _has_threads else file_lock


def open_grib(path: str, options: ReadOptions) -> list[Contents]:
    """One lazy variable for each hypercube of messages. Times are left as numbers.

    No index file is read or written. A variable that cannot be laid out is an error if it is
    `wanted` or if no other is left, and is otherwise left out.
    """
    file, wanted = InputFile.at(path), options.wanted
    with file.unchanged():
        groups = _grouped(scan(file), lambda entry: entry.quantity).values()
        series = [s for group in groups for layer in _by_layer(group) for s in _by_window(*layer)]
        names = names_apart([(plain_name(attrs), attrs) for attrs, _ in series], in_one_file=True)
        cubes: list[tuple[str, Contents]] = []
        faults: dict[str, str] = {}
        for name, (attrs, entries) in zip(names, series, strict=True):
            try:
                for runs in _by_start(entries):
                    for part in _by_steps(runs) if options.files > 1 else [runs]:
                        data = _hypercube(file, name, attrs, part, is_wanted=options.wants(name))
                        cubes.append((name, data))
            except (ValueError, eccodes.CodesInternalError) as error:
                faults[name] = f"{path}: {name!r} cannot be opened: {error}"
    for name, fault in faults.items():
        if name in (wanted or ()) or faults.keys() == set(names):
            raise UnreadableError(fault)
        if wanted is None:
            warn(f"{fault}. It is left out", UserWarning)
    if not names:
        raise UnreadableError(f"{path}: it holds no GRIB message")
    return [data for name, data in cubes if name not in faults]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], _K]) -> dict[_K, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _by_layer(entries: list[Entry]) -> list[Series]:
    """One variable, or one for each bottom if layers that share their top would meet."""
    attrs = entries[0].quantity.attrs
    layers = {(entry.labels.level, entry.labels.bottom) for entry in entries}
    if len({top for top, _ in layers}) == len(layers):
        return [(attrs | _layers(entries), entries)]
    groups = _grouped(entries, lambda entry: entry.labels.bottom or 0.0)
    return [
        (attrs | _layers(group) | {"GRIB_layerBottom": bottom}, group)
        for bottom, group in groups.items()
    ]


def _layers(entries: list[Entry]) -> Attributes:
    """The attribute that lists a variable's layers, if its levels are layers."""
    quantity, units = entries[0].quantity, ""
    if str(quantity.attrs.get("GRIB_typeOfLevel")).startswith("depth"):
        units = "cm" if quantity.about.get("GRIB_edition") == 1 else "m"
    layers = sorted(
        (level, level, bottom)
        for level, bottom in {(entry.labels.level, entry.labels.bottom) for entry in entries}
        if level is not None and bottom is not None and level != bottom
        if max(abs(level), abs(bottom)) < MISSING
    )
    return {LAYERS: layers_text(layers, units)} if layers else {}


def _by_window(attrs: Attributes, entries: list[Entry]) -> list[Series]:
    """One variable, or several if different windows end together.

    The plain name then has the shortest window that ends at each step. NAME_from_start has those
    that begin at the init time, and any others go by their length, as in NAME_6h.
    """
    quantity = entries[0].quantity
    if not quantity.statistic or any(e.labels.window is None or e.labels.month for e in entries):
        return [(attrs, entries)]
    series: dict[str, list[Entry]] = defaultdict(list)
    is_split, is_ncep = False, quantity.about.get("GRIB_centre") == NCEP
    for ending in _grouped(entries, lambda entry: (entry.labels.time, entry.labels.step)).values():
        by_length = _grouped(ending, lambda entry: entry.labels.window or 0.0)
        for length, group in by_length.items():
            is_shortest, is_total = length == min(by_length), length == group[0].labels.step
            copies = _grouped(group, lambda entry: entry.labels).values()
            # NCEP writes its first buckets twice, since they are its first totals too.
            if is_ncep and is_total and is_shortest and all(len(pair) == 2 for pair in copies):
                series[""] += [pair[0] for pair in copies]
                series["from_start"] += [pair[1] for pair in copies]
                is_split = True
                continue
            is_split |= not is_shortest
            if is_shortest or not is_total:
                series["" if is_shortest else f"{length:g}h"] += group
            if is_total:
                series["from_start"] += group
    if not is_split:
        return [(attrs, entries)]
    return [(attrs | ({"GRIB_series": key} if key else {}), group) for key, group in series.items()]


def _by_start(entries: list[Entry]) -> Iterable[list[Entry]]:
    """The messages of a variable, split by init time if each run brings members of its own.

    A seasonal forecast's lagged members are put under the init time at which they are issued.
    """
    if all(entry.labels.nominal_time is not None for entry in entries):
        issued = [e._replace(labels=e.labels._replace(time=e.labels.nominal_time)) for e in entries]
        if len({entry.labels._replace(step=None, window=None) for entry in issued}) == len(issued):
            return [issued]
    runs = {(entry.labels.number, entry.labels.time) for entry in entries}
    if len({number for number, _ in runs}) == len(runs):
        return _grouped(entries, lambda entry: entry.labels.time).values()
    return [entries]


def _by_steps(entries: list[Entry]) -> Iterable[list[Entry]]:
    """The runs, apart where their steps differ: ERA5's last of a month goes on in the next file."""
    if entries[0].labels.month is not None:  # The steps to a month's end differ from run to run.
        return [entries]
    runs = _grouped(entries, lambda entry: entry.labels.time)
    steps = {time: frozenset(entry.labels.step for entry in run) for time, run in runs.items()}
    return _grouped(entries, lambda entry: steps[entry.labels.time]).values()


def _columns(entries: list[Entry], attrs: Attributes) -> dict[str, Sequence[object]]:
    """Each label that the messages state, by the name of its coordinate."""
    labels = [entry.labels for entry in entries]
    columns = dict(zip(Labels._fields, zip(*labels, strict=True), strict=True))
    if any(columns["has_two_ends"]):
        raise ValueError(
            "a window's stated end is more than its length from the end of its step range, as "
            "when only the date was changed; set the right one with grib_set -s stepRange=A-B"
        )
    # Variables share a dimension of one name, and the thresholds of each have units of their own.
    names = {
        "level": attrs.get("GRIB_typeOfLevel"),
        "threshold": f"{attrs.get('probability_of')}_threshold",
    }
    if None not in (*columns["month"], *columns["time"]):
        # Month 1 is the first that begins no earlier than the day of the init time.
        before = np.array(columns["time"], "M8[s]").astype("M8[D]") - np.timedelta64(1, "D")
        months = np.array(columns["month"], "M8[s]").astype("M8[M]") - before.astype("M8[M]")
        names["step"], columns["step"] = "forecastMonth", tuple(months.astype(int).tolist())
    found: dict[str, Sequence[object]] = {}
    for key in _AXES:
        if None not in columns[key]:
            found[str(names.get(key) or key)] = columns[key]
        elif any(label is not None for label in columns[key]):
            raise ValueError(f"only some of its messages state a {key}")
    return found


def _hypercube(
    file: InputFile, name: str, attrs: Attributes, entries: list[Entry], *, is_wanted: bool
) -> Contents:
    coords: dict[Hashable, xr.Variable] = {}
    places: dict[str, np.ndarray] = {}
    for key, column in _columns(entries, attrs).items():
        at, labels = pd.factorize(np.array(column), sort=not isinstance(column[0], str))
        origin = "level" if key == attrs.get("GRIB_typeOfLevel") else key
        about = {"long_name": f"original GRIB coordinate for key: {origin}({key})", "units": "1"}
        about |= COORD_ATTRS.get(key, {})
        if about.get("stored_direction") == "decreasing":
            labels, at = labels[::-1], labels.size - 1 - at
        # Even one quantile or threshold is a dimension, which says what kind of forecast this is.
        if kind := _KINDS_OF_FORECAST.get(key.rpartition("_")[2]):
            about = {"long_name": kind}
        if labels.size > 1 or kind:
            coords[key], places[key] = xr.Variable(key, labels, about), at
        else:
            coords[key] = xr.Variable((), labels[0], about)
    shape = tuple(coords[dim].size for dim in places)
    cells = zip(*(at.tolist() for at in places.values()), strict=True) if places else [()]
    spans = {cell: entry.spans for cell, entry in zip(cells, entries, strict=False)}
    if len(spans) < len(entries):
        raise ValueError(
            f"{len(entries)} messages share {len(spans)} combinations of member, time, step and "
            "level; split the file with grib_copy, or choose another variable with "
            + advice("var=", "--var")
        )
    grid = geography(file, entries[0])
    if is_wanted and (absent := math.prod(shape) - len(spans)):
        warn(
            f"{file.name}: {absent} of {math.prod(shape)} fields of {name!r} are absent "
            "and read as NaN",
            UserWarning,
        )
    coords |= {key: coord.copy(deep=False) for key, coord in grid.coords.items()}
    if (valid := _valid_time(coords)) is not None:
        coords["valid_time"] = valid
    if (window := _window(entries, coords, places)) is not None:
        coords[f"{name}_window"] = window
        attrs = attrs | {WINDOW_LINK: f"{name}_window"}
    chunks = dict.fromkeys(places, 1) | grid.sizes
    array = _Messages(file, spans, shape, grid, entries[0].quantity.least)
    field = array.as_variable(tuple(chunks), attrs, {"preferred_chunks": chunks})
    return Contents({**coords, name: field}, list(coords), dict(entries[0].quantity.about))


def _valid_time(coords: dict[Hashable, xr.Variable]) -> xr.Variable | None:
    """Init time plus step; for a monthly statistic, the first moment of its month."""
    start, lead = coords.get("time"), coords.get("step", coords.get("forecastMonth"))
    if start is None or lead is None:
        return None
    if "step" in coords:
        seconds = np.add.outer(start.values, 3600 * lead.values)
    else:
        before = (start.values.astype("M8[s]") - np.timedelta64(1, "D")).astype("M8[M]")
        seconds = np.add.outer(before, lead.values).astype("M8[s]").astype(np.int64)
    return xr.Variable(start.dims + lead.dims, seconds, COORD_ATTRS["valid_time"])


def _window(
    entries: list[Entry], coords: dict[Hashable, xr.Variable], places: dict[str, np.ndarray]
) -> xr.Variable | None:
    """The windows along the step, and along the init time too if they differ between runs."""
    statistic = entries[0].quantity.statistic
    if statistic and "forecastMonth" in coords:
        valid = coords["valid_time"]
        return window_of_month(statistic, xr.Variable(valid.dims, valid.values.astype("M8[s]")))
    lengths = np.array([entry.labels.window for entry in entries], float)
    if not statistic or np.isnan(lengths).all():
        return None
    for keys in (["step"], ["time", "step"]):
        dims = [dim for dim in keys if dim in places]
        hours = np.full([coords[dim].size for dim in dims], np.nan)
        cells = np.ravel_multi_index([places[d] for d in dims], hours.shape) if dims else [0]
        hours.flat[cells] = lengths
        if np.array_equal(np.broadcast_to(hours.flat[cells], lengths.shape), lengths, True):
            return window_coordinate(statistic, tuple(dims), hours * 3600)
    raise ValueError("its members or levels cover different time windows")


class _Messages(LazyArray):
    """A hypercube of messages: the axes that label them, then those of the grid."""

    def __init__(
        self,
        file: InputFile,
        spans: dict[tuple[int, ...], Spans],
        shape: tuple[int, ...],
        grid: Geography,
        least: float,
    ) -> None:
        """Values below `least` are missing."""
        self.file, self.spans, self.order, self.label_axes = file, spans, grid.order, len(shape)
        self.shape, self.dtype = (*shape, *grid.sizes.values()), np.dtype(np.float32)
        self.masking = Packing(self.dtype, self.dtype, lower=least)

    def only(self, wanted: Sequence[np.ndarray]) -> LazyArray:
        labels = [index.tolist() for index in wanted[: self.label_axes]]
        if math.prod(map(len, labels)) >= len(self.spans):
            return self
        fewer = copy.copy(self)
        fewer.spans = {c: self.spans[c] for c in itertools.product(*labels) if c in self.spans}
        return fewer

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterator[Decode]:
        labels = [index.tolist() for index in wanted[: self.label_axes]]
        grid, (down, *across) = self.shape[self.label_axes :], wanted[self.label_axes :]
        rows = range(down.min(), down.max() + 1) if self.order.is_in_rows else range(grid[0])
        region = outer([as_run(index) for index in (down - rows.start, *across)])
        is_whole = self.order.is_in_rows and out.shape[self.label_axes :] == grid and is_box(region)
        slots = np.ndindex(out.shape[: self.label_axes])
        for slot, cell in zip(slots, itertools.product(*labels), strict=True):
            if cell not in self.spans:
                out[slot] = np.nan
            elif is_whole and out[slot].flags.c_contiguous:
                yield partial(self._decode_whole, self.spans[cell], out[slot])
            else:
                yield partial(self._decode_region, self.spans[cell], rows, region, out[slot])

    def _decode_whole(self, spans: Spans, out: np.ndarray) -> None:
        """Fill a contiguous array with a message's values in their stored order."""
        with self.file.unchanged():
            message = message_at(self.file, spans)
            try:
                if not unpack_grib(message, out):
                    out[...] = _unpacked_by_eccodes(message.tobytes()).reshape(out.shape)
            except (ValueError, eccodes.CodesInternalError) as error:
                raise ValueError(f"the GRIB message at byte {spans[0][0]:,}: {error}") from error
        self.masking.unpack(out, out)

    def _decode_region(self, spans: Spans, rows: range, region: Key, out: np.ndarray) -> None:
        """`region` counts from the first of `rows`, which are all if the order must be changed."""
        grid, (offset, size) = self.shape[self.label_axes :], spans[0]
        if len(spans) == 1 and len(rows) < grid[0]:  # Simple packing can be read in part.
            band, first = empty((len(rows), *grid[1:]), self.dtype), rows[0] * math.prod(grid[1:])
            with self.file.unchanged():
                is_read = unpack_grib_part(
                    lambda at, n: self.file.read(offset + at, n), size, math.prod(grid), first, band
                )
            if is_read:
                self.masking.unpack(band, band)
                out[...] = band[region]
                return
        field = empty(grid, self.dtype)
        self._decode_whole(spans, field)
        out[...] = self.order.in_rows(field).reshape(grid)[rows.start : rows.stop][region]


def _unpacked_by_eccodes(message: bytes) -> np.ndarray:
    with _eccodes_lock():
        handle = eccodes.codes_new_from_message(message)
        try:
            eccodes.codes_set_double(handle, "missingValue", np.nan)
            return eccodes.codes_get_double_array(handle, "values")
        finally:
            eccodes.codes_release(handle)
