"""Totals over one time window, from totals since the start, buckets or shorter sums."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally, advice, deliver
from fastuq._labels.description import Description
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.assumptions import lead_times, title, usual_method, window_from_words
from fastuq._labels.preparing.combination import TERM, Combination
from fastuq._labels.preparing.conversion import window_power
from fastuq._labels.quantity_table import PRECIPITATION, quantity_of
from fastuq._labels.roles import member_dims
from fastuq._labels.times import seconds_since_first, time_names, time_step, valid_dates
from fastuq._labels.units import (
    DAY,
    Duration,
    duration_seconds,
    duration_text,
    same_units,
    units_of,
)
from fastuq._labels.unread import with_values
from fastuq._labels.windows import (
    Fields,
    Window,
    end_offsets,
    of_each_window,
    overrule_advice,
    parsed,
    stated_windows,
    time_method,
    window_advice,
    window_coordinate,
    window_of,
    with_cf_windows,
    with_window,
    without_time_bounds,
)
from fastuq._labels.wording import assume_advice

_SINCE = ("start", "previous")
_FOLDS = {"sum": np.add, "mean": np.add, "maximum": np.maximum, "minimum": np.minimum}
# Producers round totals of water to as much as a tenth of a millimetre.
_ROUNDING = {"mm": 0.101, "kg m-2": 0.101, "m": 0.101e-3}
# Packing moves a total by less than this share of itself.
_PACKING_ERROR = 1e-3
_TICKS = 1000
"""Times are compared as whole milliseconds."""


def accumulated(
    data: Fields,
    window: Duration,
    *,
    since: Literal["start", "previous"] | None = None,
    join_runs: bool | None = None,
) -> Fields:
    """Totals over one window, from totals since the init time, buckets or shorter sums.

    The window of each value is read from its GRIB step range or its CF time bounds, so open the
    file with `open_forecast`, or pass a whole Dataset. Means, maxima and minima are put over the
    window too. Lazy data stays lazy.

    Args:
        data: A DataArray or Dataset, of forecasts or of observations.
        window: The length, as a timedelta or as text such as "6h" or "1d".
        since: What values that state no window hold: totals since the "start", which is the init
            time, or since the "previous" lead time or valid time. `assumed` states other windows.
            Without either, a series whose time step is `window` is taken to cover it, unless it
            was made from GRIB, and other such values are refused. Values at an instant, such as
            temperatures, are returned as they are. Rates are averaged.
        join_runs: Whether one window may take values from several init times. Give True for a
            reanalysis that comes as short runs, as ERA5 does in GRIB, and False for a forecast. By
            default runs are joined only if none is as long as `window`. Runs that have members, or
            hold values for the same valid time, are never joined.

    Returns:
        The data with the same labels. Each new window ends where the old one did. One that cannot
        be made, as when it would reach back before the init time, is NaN. A negative difference of
        positive totals is 0 if it is under a thousandth of the total or up to 0.1 mm of water,
        which packing explains. For precipitation a larger one is NaN, and a warning counts those.

    Raises:
        ValueError: `window` is no positive duration, or not one value can be made. A field does
            not say what time it covers, or holds probabilities, quantiles or spreads.
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or Dataset, not {type(data).__name__}")
    if since not in (None, *_SINCE):
        raise ValueError(f"since must be 'start' or 'previous', not {since!r}")
    if not (seconds := duration_seconds(window)) > 0:
        raise ValueError(f"the window must be longer than 0, not {window!r}")
    if isinstance(data, xr.DataArray):
        return without_time_bounds(_field(data, seconds, since, join_runs))
    result = without_time_bounds(with_cf_windows(data))
    fields = {name: field for name, field in result.data_vars.items() if field.dtype.kind in "iuf"}
    # A file that states some fields' windows would state the others', if they had any.
    windowed = {name: field for name, field in fields.items() if window_of(field) is not None}
    for name, field in (windowed if windowed and since is None else fields).items():
        if (made := _field(field, seconds, since, join_runs)) is not field:
            stated = window_of(made)
            assert stated is not None
            result = with_window(result.assign({name: made.variable}), stated, name)
    return result


def accumulated_observations(
    obs: xr.DataArray,
    window: Duration,
    since: Literal["start", "previous"] | None,
    units: str | None = None,
) -> xr.DataArray:
    """`accumulated` for a command, whose `since` may be meant for the forecast alone.

    That is so if the observations are a plain series that cannot be what it says: one has no init
    time, and one from GRIB has a window of its own. `units` are those that they are to be put in.
    """
    frame = Frame.of(obs)
    is_series = time_names(frame)[1:] == (None, None)
    if is_series and (since == "start" or _is_from_grib(obs)):
        since = None
    # A rate and a total convert only over a stated window, and a date does not say which day.
    is_daily = is_series and (time_step(frame) or duration_seconds(window)) == DAY
    if is_daily and not (since or stated_windows(frame)) and window_power(units_of(obs), units):
        raise ValueError(
            f"{title(obs)} does not state what time its values cover, so they cannot be put in "
            f"{units!r}; give {window_advice(Window(usual_method(obs) or 'mean', DAY))}"
        )
    return accumulated(obs, window, since=since, join_runs=True)


def _unstated_window(field: xr.DataArray, seconds: float, since: str | None) -> xr.Variable | None:
    """The window of a field that states none, or None if it is no total, mean or extreme.

    Without `since`, only values that lie one window apart, or after their start, can be taken to
    cover it. GRIB's totals never are, since ERA5's cover an hour or a day whatever their time step.
    """
    frame, length = Frame.of(field), duration_text(seconds)
    names = time_names(frame)
    if (method := usual_method(field)) is None or names == (None, None, None):
        return None
    stated, step = lead_times(frame), time_step(frame)
    leads = np.zeros(()) if stated is None else stated.values
    if since is not None:
        alone = since == "previous" and step is None and np.isin(leads, (0, seconds)).all()
        return window_from_words(field, length if alone else f"since {since}")
    if time_method(field.attrs, frame) == "point":
        return None
    if (leads == seconds).all() or (names.start == "start_time" and (leads == step).all()):
        return window_from_words(field, "since start")  # Radar sums begin at their `start_time`.
    if (leads > 0).any():
        start, previous = (advice(f'since="{v}"', f"--window-from {v}") for v in _SINCE)
        cure = (
            f"give {start} for totals since the start, {previous} for totals since the lead time "
            f"before, or a length, as with {assume_advice(window='1h')}"
        )
    elif _is_from_grib(field):
        cure = (
            f"state it, as with {assume_advice(window='1h')} for ERA5; ERA5-Land's window is "
            "'since 00:00'"
        )
    elif step is not None and step != seconds:
        cure = f"if each covers one time step, give {window_advice(Window(method, step))}"
    else:
        return window_from_words(field, length)
    raise ValueError(f"{title(field)} does not state what time its values cover; {cure}")


def _is_from_grib(field: xr.DataArray) -> bool:
    """Whether it has the attributes that cfgrib, CDO or ecCodes' grib_to_netcdf give a field."""
    attrs = field.attrs
    is_ecmwf_rain = (attrs.get("long_name"), units_of(field)) == ("Total precipitation", "m")
    return "GRIB_stepType" in attrs or {"code", "table"} <= attrs.keys() or is_ecmwf_rain


def _field(
    field: xr.DataArray, seconds: float, since: str | None, join_runs: bool | None
) -> xr.DataArray:
    frame = Frame.of(field)
    stated = window_of(frame) if stated_windows(frame) else _unstated_window(field, seconds, since)
    if stated is None or not field.size:
        return field
    windows = [each for each in parsed(stated)[0] if each]
    methods = {each.method for each in windows}
    if len(methods) != 1 or not methods <= _FOLDS.keys():
        raise ValueError(
            f"{title(field)} holds a {' and a '.join(sorted(methods))} over time, and only one "
            f"of {', '.join(_FOLDS)} can be put over another window"
        )
    (method,) = methods
    lengths = of_each_window(stated, lambda each: np.nan if each.months else each.seconds, np.nan)
    values, ends = field.variable, end_offsets(stated)
    if not (lengths == seconds).all():
        product = Description.of(field, "").product
        if product != "value" and (product != "ensemble mean" or _FOLDS[method] is not np.add):
            raise ValueError(
                f"{title(field)} holds the product {product!r}, which cannot be put over another "
                "window; put the members over that window first"
            )
        clock = _clock(frame, lengths, seconds, join_runs)
        combination = _combination(field, clock, lengths, ends, method, seconds)
        if combination.absent.all():
            held = ", ".join(list(dict.fromkeys(each.extent for each in windows))[:3])
            cure = "choose a window that these add up to"
            if clock.dims != _clock(frame, lengths, seconds, join_runs=True).dims:
                cure += " within one run" + advice(", or give join_runs=True for a reanalysis", "")
            raise ValueError(
                f"no {method} over {duration_text(seconds)} can be made from {title(field)} "
                f"({held}); {cure}{overrule_advice(windows)}"
            )
        values = combination.apply(values)
    result = with_values(field, values, field.coords)
    return with_window(result, window_coordinate(method, ends.dims, seconds, end=ends.values))


class _Clock(NamedTuple):
    """The time along which values are joined."""

    dims: tuple[Hashable, ...]
    """The dimensions of one series. There are none if each value stands alone."""
    stamps: xr.Variable
    """Each value's time, in seconds from any origin."""


def _clock(frame: Frame, lengths: xr.Variable, seconds: float, join_runs: bool | None) -> _Clock:
    """The valid time for a series, or for runs that are joined into one, and else the lead time."""
    stamps, leads = xr.Variable((), 0.0), lead_times(frame)
    if (valid := valid_dates(frame)) is not None:
        stamps = xr.Variable(valid.dims, seconds_since_first(valid))
    if leads is None or not leads.any():
        return _Clock(stamps.dims[-1:], stamps)
    start = frame.coords.get(time_names(frame).start, xr.Variable((), 0))
    is_one_run = np.unique(start.values).size == 1
    join = (leads < seconds).all() if join_runs is None else join_runs
    if join and not is_one_run and not member_dims(frame):
        ends = stamps.where(lengths > 0).values
        if pd.Index(ends[np.isfinite(ends)]).is_unique:
            return _Clock(stamps.dims, stamps)
    own = [dim for dim in leads.dims if is_one_run or dim not in start.dims]
    return _Clock(tuple(own[-1:]), leads)


def _combination(
    field: xr.DataArray,
    clock: _Clock,
    lengths: xr.Variable,
    offsets: xr.Variable,
    method: str,
    seconds: float,
) -> Combination:
    """What makes a `method` over `seconds` from a field whose windows have these `lengths`.

    `offsets` are the seconds from each valid time to its window's end. Both lie on the dimensions
    of the window coordinate, and a length is NaN where none is stated.
    """
    along, stamps = clock
    if not along:
        return Combination({}, xr.Variable(TERM, [1.0]), lengths != seconds)
    ends, series = stamps + offsets, {dim: field.sizes[dim] for dim in along}
    sizes = {dim: size for dim, size in ends.sizes.items() if dim not in along} | series
    ends, lengths = ends.set_dims(sizes), lengths.set_dims(sizes)
    rows = np.stack([v.values.reshape(-1, math.prod(series.values())) for v in (ends, lengths)], 1)
    if np.array_equal(rows[1:], rows[:-1], equal_nan=True):  # Every run has the same windows.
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
    return Combination(
        {dim: xr.Variable(dims, each) for dim, each in zip(along, positions, strict=True)},
        xr.Variable(dims, weights.reshape(shape)),
        xr.Variable(ends.dims, absent.reshape(ends.shape)),
        _FOLDS[method],
        subtract=_subtraction(field) if method in ("sum", "mean") else None,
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


def _subtraction(field: xr.DataArray) -> Callable[[Array, Array], Array]:
    """`_difference` for this field's totals."""
    described = " ".join(str(field.attrs.get(key, "")) for key in ("standard_name", "long_name"))
    units = units_of(field) or "mm"
    noise = next((size for name, size in _ROUNDING.items() if same_units(units, name)), 0.0)
    if re.search("evap|subli", described, re.IGNORECASE):  # Dew takes these totals down.
        noise = 0.0
    # A name such as `tp` or `rain` serves where the attributes give none.
    named = dict.fromkeys(("GRIB_shortName", "long_name"), field.name) | field.attrs
    return partial(_difference, noise=noise, never_falls=quantity_of(named) is PRECIPITATION)


def _difference(added: Array, taken_off: Array, noise: float, never_falls: bool) -> Array:
    """`added - taken_off`, or 0 where only packing or `noise` makes a positive total fall.

    With `never_falls`, as for rain, any larger fall gives NaN.
    """
    result = np.asarray(added - taken_off)
    if np.fmin.reduce(result, axis=None, initial=0) < 0:
        negative = result < 0
        first, second = (
            np.broadcast_to(part, result.shape)[negative] for part in (added, taken_off)
        )
        small = (first >= 0) & (second - first <= np.maximum(second * _PACKING_ERROR, noise))
        fallen = never_falls & (first >= 0) & ~small
        result[negative] = np.where(small, 0, np.where(fallen, np.nan, first - second))
        if count := int(fallen.sum()):
            which = "total(s) of precipitation fall by more than packing explains"
            deliver(Tally(left_out=Counter({which: count})), "omit")
    return result
