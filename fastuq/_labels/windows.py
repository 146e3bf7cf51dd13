"""The time window that a value covers, as when it is a total over six hours.

A field's window is a coordinate of text, such as "sum over 6h" or "mean over 1 month ending +360h".
The window ends at the valid time, or as much later as "ending" says. An empty text states nothing.
Text survives selection, joining and every file format, and since it is relative to the valid time
it lies along the lead alone wherever the start makes no difference.

The fields of a Dataset share their coordinates, so each has its own, called `NAME_window`, and
names it in its attribute `window`. `Frame.of` leaves out the windows of other fields.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.frame import (
    WINDOW_LINK,
    WINDOW_TITLE,
    Frame,
    Labelled,
    broadcast,
    coarsenable,
    is_window,
)
from fastuq._labels.layers import LAYERS, cf_layers
from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.times import (
    MONTH_KEY,
    add_months,
    add_seconds,
    date_keys,
    decoded,
    holds_dates,
    lead_seconds,
    month_start,
    seconds_between,
    seconds_later,
    time_names,
)
from fastuq._labels.units import DAY, duration_seconds, duration_text, same_units, units_of
from fastuq._labels.wording import assume_advice

Fields = TypeVar("Fields", xr.DataArray, xr.Dataset)

_TEXT = re.compile(r"(\w+) over (?:(\d+) months?|([\d.]+[a-z]+))(?: ending ([-+][\d.]+[a-z]+))?")
_CELL_METHOD = re.compile(r"((?:\w+:\s*)+)(\w+)")
_HALF_HOUR = 1800.0
# CF's methods, and what GRIB and hand-written files call them. ERA5's monthly means are "avgua".
_METHOD_SPELLINGS = {
    "point": "instant instantaneous",
    "sum": "accum accumulation accumulated total",
    "mean": "avg average averaged avgua avgid avgad avgd avgfc avgas avgia avgig",
    "maximum": "max",
    "minimum": "min",
}
_METHODS = {word: method for method, words in _METHOD_SPELLINGS.items() for word in words.split()}


class Window(NamedTuple):
    """One label of a window coordinate. Its length is in `seconds` or in `months`, never both."""

    method: str
    """As in CF's cell_methods: sum, mean, maximum and so on."""
    seconds: float = 0.0
    months: int = 0
    end: float = 0.0
    """Seconds from the valid time to the window's end."""

    @classmethod
    def parse(cls, label: object) -> Window | None:
        """The window that a label states, if it states one."""
        text = label.decode() if isinstance(label, bytes) else str(label)
        if (found := _TEXT.fullmatch(text)) is None:
            return None
        seconds, end = (duration_seconds(part or "0s") for part in found.group(3, 4))
        return cls(found[1], seconds, int(found[2] or 0), end)

    @property
    def extent(self) -> str:
        """The label without its ending: "sum over 6h"."""
        months = f"{self.months} month{'s' * (self.months > 1)}"
        return f"{self.method} over {months if self.months else duration_text(self.seconds)}"

    def __str__(self) -> str:
        sign = "+" if self.end > 0 else ""
        return f"{self.extent} ending {sign}{duration_text(self.end)}" if self.end else self.extent


def window_name(data: Labelled) -> Hashable | None:
    """The name of the window coordinate of one field, or of its frame."""
    coords = (data if isinstance(data, Frame) else Frame.of(data)).coords
    return next((name for name, coord in coords.items() if is_window(coord)), None)


def window_of(data: Labelled) -> xr.Variable | None:
    """The window coordinate of one field, or of its frame."""
    frame = data if isinstance(data, Frame) else Frame.of(data)
    name = window_name(frame)
    return None if name is None else frame.coords[name]


def parsed(window: xr.Variable) -> tuple[list[Window | None], Array]:
    """The distinct windows of a coordinate, and in its shape the number of each label's."""
    numbers, labels = pd.factorize(window.values.ravel(), use_na_sentinel=False)
    return [Window.parse(label) for label in labels], numbers.reshape(window.shape)


def stated_windows(data: Labelled) -> list[Window]:
    """The distinct windows of one field, or of its frame."""
    window = window_of(data)
    return [] if window is None else [each for each in parsed(window)[0] if each]


def window_advice(window: Window) -> str:
    """How to state this window. Most days and months are not dated by their ends, so say that."""
    if window.months != 1 and window.seconds != DAY:
        return assume_advice(window=window.extent)
    span = "month" if window.months else "day"
    return (
        f"{assume_advice(window=f'{window.method} calendar {span}')} if each is dated by the "
        f"{span} that it covers, or the window {window.extent!r} if by the end of that"
    )


def totals_advice(seconds: float | None = None) -> str:
    """How to make totals over one window: of `seconds`, or else of six hours as an example."""
    length = duration_text(seconds or 6 * 3600)
    return advice(f'accumulated(data, "{length}")', f"--window {length}")


def overrule_advice(windows: Iterable[Window | None]) -> str:
    """The cure for windows that are nearly a day or a month, as CDO's bounds are. Else nothing."""
    days = [each.seconds / DAY for each in windows if each]
    for span, least, most in (("day", 0.75, 1), ("month", 27, 31)):
        if any(least <= length < most for length in days):
            return (
                f". If the bounds are the first and last time step of each {span}, as CDO writes "
                f"them, give {assume_advice(window=f'calendar {span}')}"
            )
    return ""


def of_each_window(
    window: xr.Variable, measure: Callable[[Window], float | str], unstated: float | str
) -> xr.Variable:
    """A number or a text for each label of a window coordinate, in its shape."""
    windows, numbers = parsed(window)
    values = np.array([measure(each) if each else unstated for each in windows])
    return xr.Variable(window.dims, values[numbers])


def extents(window: xr.Variable) -> xr.Variable:
    """A window coordinate without its endings, which differ from one month to the next."""
    labels = of_each_window(window, lambda each: each.extent, "").values
    return xr.Variable(window.dims, labels.astype(str), {"long_name": WINDOW_TITLE})


def end_offsets(window: xr.Variable) -> xr.Variable:
    """Seconds from each valid time to the end of its window, and 0 where none is stated."""
    return of_each_window(window, lambda each: each.end, 0.0)


def window_ends(valid: xr.Variable, window: xr.Variable) -> xr.Variable:
    """The dates at which the windows end, for values stamped with the dates `valid`."""
    return seconds_later(valid, end_offsets(window))


def with_window(data: Fields, window: xr.Variable, name: Hashable = None) -> Fields:
    """An array, or a Dataset's field `name`, with this window in place of any that it had."""
    window = coarsenable(window)
    if isinstance(data, xr.DataArray):
        key = "window" if data.name is None else f"{data.name}_window"
        stale = [name for name, coord in data.coords.variables.items() if is_window(coord)]
        return data.drop_vars(stale).assign_coords({key: window}).assign_attrs({WINDOW_LINK: key})
    key = f"{name}_window"
    result = data.assign_coords({key: window})
    result.variables[name].attrs = {**result.variables[name].attrs, WINDOW_LINK: key}
    return result


def window_between(
    method: str, begin: xr.Variable, end: xr.Variable, valid: xr.Variable
) -> xr.Variable:
    """Windows from `begin` to `end`, of values stamped `valid`. All are dates, or all leads."""
    valid, end, begin = broadcast(valid, end, begin)
    months: Array | int = 0
    if holds_dates(end):
        (first, rest), (last, more) = (np.divmod(date_keys(v), MONTH_KEY) for v in (begin, end))
        months = np.where((rest == 0) & (more == 0), last - first, 0)
    seconds = seconds_between(begin, end)
    return window_coordinate(method, end.dims, seconds, months, seconds_between(valid, end))


def window_of_month(method: str, valid: xr.Variable) -> xr.Variable:
    """Windows that cover the calendar month in which each valid time lies."""
    begin = month_start(valid.values)
    end = add_months(begin, np.ones(begin.shape), "month")
    return window_between(
        method, xr.Variable(valid.dims, begin), xr.Variable(valid.dims, end), valid
    )


def window_coordinate(
    method: str,
    dims: tuple[Hashable, ...],
    seconds: Array | float,
    months: Array | int = 0,
    end: Array | float = 0.0,
) -> xr.Variable:
    """A window coordinate from the fields of `Window`, as arrays that broadcast.

    `method` is CF's word or GRIB's stepType. Where a number is NaN, the label states nothing.
    """
    method = _METHODS.get(method, method)
    columns = np.broadcast_arrays(seconds, months, end)
    rows = np.stack(columns, axis=-1).reshape(-1, 3)
    rows[~np.isfinite(rows).all(axis=1)] = -1
    distinct, numbers = np.unique(rows, axis=0, return_inverse=True)
    labels = [
        "" if length < 0 else str(Window(method, 0 if count else length, int(count), offset))
        for length, count, offset in distinct.tolist()
    ]
    values = np.array(labels, str)[numbers.ravel()].reshape(columns[0].shape)
    return xr.Variable(dims, values, {"long_name": WINDOW_TITLE})


def with_cf_windows(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with what its bounds state of each field: its time window and its layers."""
    bounded = {
        name: bounds
        for name, coord in dataset.coords.variables.items()
        if (bounds := coord.attrs.get("bounds") or coord.encoding.get("bounds")) in dataset
    }
    if not bounded:
        return dataset
    bounds = {name: dataset.variables[key] for name, key in bounded.items()}
    dataset = dataset.copy(deep=False)
    for name in [name for name in dataset.data_vars if name not in bounded.values()]:
        layers, window = cf_cells(dataset.variables[name], Frame.of(dataset[name]), bounds)
        if window is not None:
            dataset = with_window(dataset, window, name)
        dataset.variables[name].attrs |= layers
    return dataset


def cf_cells(
    field: xr.Variable, frame: Frame, bounds: Mapping[Hashable, xr.Variable]
) -> tuple[dict[str, str], xr.Variable | None]:
    """What `bounds` state of a field: the attribute of its layers, and a window if it has none."""
    layers = cf_layers(dict(cell_methods(field.attrs)), frame, bounds)
    window = _cf_window(field, frame, bounds) if window_name(frame) is None else None
    return {LAYERS: layers} if layers else {}, window


def without_time_bounds(data: Fields) -> Fields:
    """A shallow copy without the bounds of its times, for when window coordinates replace them."""
    data = data.copy(deep=False)
    for name in filter(None, time_names(data)):
        coord = data.coords.variables[name]
        for bounds in (coord.attrs.pop("bounds", None), coord.encoding.pop("bounds", None)):
            data = data if bounds is None else data.drop_vars(bounds, errors="ignore")
    return data


def _bounded_clock(frame: Frame, bounds: Mapping[Hashable, xr.Variable]) -> Hashable | None:
    times = time_names(frame)
    # Bounds on a start that has a lead beside it are the span of a lagged ensemble's starts.
    clocks = (times.valid, times.lead, times.start if times.lead is None else None)
    return next((clock for clock in clocks if clock in bounds), None)


def _cf_window(
    field: xr.Variable, frame: Frame, bounds: Mapping[Hashable, xr.Variable]
) -> xr.Variable | None:
    """The window that a field's `cell_methods` states with `bounds`, which are by coordinate."""
    clock = _bounded_clock(frame, bounds)
    method = None if clock is None else time_method(field.attrs, frame)
    # The bounds of a climatology span all its years.
    is_climatology = "over years" in str(field.attrs.get("cell_methods"))
    if method is None or method == "point" or is_climatology:
        return None
    window = _from_bounds(method, frame.coords[clock], bounds[clock])
    # Only a run's first total covers no time. Elsewhere such bounds merely repeat the stamps.
    if window is None or (time_names(frame).lead is None and (window == f"{method} over 0h").all()):
        return None
    # A day's total in mm/day is also its mean, and producers call it either.
    if same_units(units_of(field) or "1", "mm/day") and (extents(window) == "sum over 24h").all():
        return _from_bounds("mean", frame.coords[clock], bounds[clock])
    return window


def time_method(attrs: Mapping[Hashable, object], frame: Frame) -> str | None:
    """What a field's attributes say was done over time: "point", "sum", "mean" and so on.

    Of several methods the last spans the window, so a monthly mean of daily maxima is a "mean".
    """
    if stated := time_methods(attrs, frame):
        return stated[-1]
    # CF's default for what piles up in time is the sum.
    amount = r".*(precipitation|rainfall|snowfall)_amount|integral_wrt_time_of_.*"
    return "sum" if re.fullmatch(amount, str(attrs.get("standard_name"))) else None


def time_methods(attrs: Mapping[Hashable, object], frame: Frame) -> list[str]:
    """The `cell_methods` over a time, in the order in which they were applied, or else GRIB's."""
    stated = cell_methods(attrs)
    found = [method for name, method in stated if role(name, frame.coords.get(name)) in TIME_ROLES]
    step_type = str(attrs.get("GRIB_stepType", ""))
    return found or ([_METHODS.get(step_type, step_type)] if step_type else [])


def cell_methods(attrs: Mapping[Hashable, object]) -> list[tuple[str, str]]:
    """Each name in a field's `cell_methods`, with its method."""
    stated = re.sub(r"\(.*?\)", "", str(attrs.get("cell_methods", "")))
    return [
        (name, _METHODS.get(method.lower(), method.lower()))
        for names, method in _CELL_METHOD.findall(stated)
        for name in names.replace(":", " ").split()
    ]


def _from_bounds(method: str, clock: xr.Variable, bounds: xr.Variable) -> xr.Variable | None:
    vertices = [dim for dim in bounds.dims if dim not in clock.dims]
    if len(vertices) != 1 or bounds.sizes[vertices[0]] != 2 or not clock.size:
        return None
    inherited = {key: clock.attrs[key] for key in ("units", "calendar") if key in clock.attrs}
    if "units" in clock.encoding:  # xarray decodes a lead, and leaves its bounds as numbers.
        inherited.setdefault("units", clock.encoding["units"])
    edges = decoded(xr.Variable(bounds.dims, bounds.values, {**inherited, **bounds.attrs}))
    clock = decoded(clock)
    if holds_dates(edges) != holds_dates(clock):
        return None
    if not holds_dates(edges) and any(lead_seconds(v) is None for v in (edges, clock)):
        return None
    begin, end = (edges.isel({vertices[0]: side}) for side in (0, 1))
    if (seconds_between(begin, end) < 0).any():
        begin, end = end, begin
    begin, end = _with_last_instant(begin, end) if holds_dates(edges) else (begin, end)
    return window_between(method, begin, end, clock)


def _with_last_instant(begin: xr.Variable, end: xr.Variable) -> tuple[xr.Variable, xr.Variable]:
    """Bounds with the second or minute put back that some leave out, as in 00:00 to 23:59:59."""
    seconds = seconds_between(begin, end)
    missing = -seconds % _HALF_HOUR
    missing = np.where((missing <= 60) & (seconds > 0), missing, 0)
    if not missing.any():
        return begin, end
    starts_late = date_keys(begin) % round(_HALF_HOUR * 1e6) == np.round(missing * 1e6)
    earlier = np.where(starts_late, missing, 0)
    return (
        xr.Variable(begin.dims, add_seconds(begin.values, -earlier)),
        xr.Variable(end.dims, add_seconds(end.values, missing - earlier)),
    )
