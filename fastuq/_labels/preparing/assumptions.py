"""State what a file does not, or overrule it: `assume=`, `--assume` and `--obs-assume`."""

from __future__ import annotations

import contextlib
import difflib
import functools
import re
from collections.abc import Collection, Hashable, Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import WINDOW_LINK, Frame, broadcast
from fastuq._labels.quantity_table import is_marker
from fastuq._labels.roles import role
from fastuq._labels.times import (
    date_keys,
    decoded,
    holds_dates,
    leads_in_seconds,
    seconds_between,
    time_names,
    time_step,
    valid_dates,
)
from fastuq._labels.units import DAY, duration_seconds, is_rate, same_units, units_of
from fastuq._labels.unread import derived, float_dtype, is_unread
from fastuq._labels.windows import (
    Fields,
    stated_windows,
    time_method,
    window_coordinate,
    window_name,
    window_of,
    window_of_month,
    with_cf_windows,
    with_window,
    without_time_bounds,
)
from fastuq._labels.wording import assume_advice

Assumptions = Mapping[str, object]
"""Values by KEY or by VARIABLE.KEY. Each may be text, as the command line gives it."""

_KEYS = ("units", "window", "missing")
_ABOUT_TIME = (WINDOW_LINK, "GRIB_stepType", "cell_methods")
_NEVER_TOTALS = ("K", "degC", "degF", "Pa", "hPa", "m s-1", "knot", "%", "degree")
_AMOUNTS = ("m", "mm", "kg m-2", "J m-2")
_PILES_UP = re.compile(r"precipitation|rainfall|snowfall|runoff|radiation|accum", re.IGNORECASE)
_WORDS = re.compile(r"(?:(sum|mean|max(?:imum)?|min(?:imum)?) )?(?:over )?(.*?)(?: ending (\S+))?")
_TIMES_OF_DAY = re.compile(r"since((?:,? ?(?:[01]?\d|2[0-3]):[0-5]\d)+)(?: utc)?")


def assumed(data: Fields, assume: Assumptions) -> Fields:
    """State what the data do not say about themselves, or overrule it. Lazy data stay lazy.

    This is what `open_forecast(assume=)`, `--assume` and `--obs-assume` do. Nothing is converted.

    Parameters
    ----------
    data
        A DataArray or Dataset.
    assume
        Values by key. A key applies to every field. With a name before it, as in `tp.units` or
        `tau.units`, it applies to that field or coordinate alone. The value `"none"` (or None)
        removes what the data state.

        - `units`: such as `"mm"`.
        - `window`: the time that each value covers. `"1h"` is the hour up to its valid time.
          `"since start"` is the time since the init time, and `"since previous"` since the lead
          time or valid time before. `"since 00:00"` is for totals that restart each day, as
          ERA5-Land's do; several times may be listed. `"calendar day"` and `"calendar month"` are
          those in which the valid time lies. A method may come first, as in `"mean over 24h"` or
          `"maximum since 00:00"`. Without one, values at an instant, such as temperatures, get no
          window, rates are means, and other fields keep their method or are sums.
        - `missing`: a number that marks missing values, or several, as in `"-3,-999"`.
        - A coordinate, such as `height`, `step` or `init_time`: its one label, as in `2`, `"24h"`
          or `"2024-01-01T12"`.
        - Anything else, such as `standard_name`: an attribute.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        A shallow copy. `data` is unchanged.

    Raises
    ------
    ValueError
        A key names an absent variable, or a value cannot be read or does not fit the data.
    """
    if isinstance(data, xr.Dataset):
        return with_assumptions(data, assume)
    name = "data" if data.name is None else data.name
    field = with_assumptions(data.to_dataset(name=name), assume)[name].rename(data.name)
    window = window_of(field) if data.name is None else None
    # The window takes the name by which it is found once arithmetic has dropped the attributes.
    return field if window is None else with_window(field, window)


def with_assumptions(
    data: xr.Dataset, assume: Assumptions, others: Collection[Hashable] = ()
) -> xr.Dataset:
    """`assumed` for a part of a file. A key may also name the file's `others`, to no effect."""
    if not assume:
        return data
    entries = list(_entries(assume))
    for name, key, _ in entries:
        if name is not None and name not in data.variables and name not in others:
            held = ", ".join(map(str, data.variables))
            raise ValueError(f"cannot assume {name}.{key}: the variables are {held}")
    result = with_cf_windows(data).copy(deep=False)
    result = result.drop_vars(assume_attributes(result.variables, result.data_vars, assume))
    for name, key, value in entries:
        fields = [field for field in result.data_vars if name in (None, field)]
        if key == "missing" and value is not None:
            result = result.assign({f: _masked(result.variables[f], value) for f in fields})
        elif name is None and value is not None and _is_label(key, result.variables, fields):
            result = result.assign_coords({key: _label(key, value, result.variables.get(key))})
    # Windows come last, since they depend on units and times. One for a single field overrules.
    for name, key, value in entries:
        if key == "window" and (name is None or name in result.data_vars):
            result = _with_windows(result, [name] if name else list(result.data_vars), value)
    result.encoding = dict(data.encoding)
    return result


def assume_attributes(
    variables: Mapping[Hashable, xr.Variable], fields: Collection[Hashable], assume: Assumptions
) -> list[Hashable]:
    """Change the variables' attributes in place, and return the coordinates that are to go.

    A reader calls this on each file before it decodes times and joins files, so that assumptions
    settle those steps too. Names that the file lacks are passed over.
    """
    removed: list[Hashable] = []
    for name, key, value in _entries(assume):
        if name is None and value is None and key in variables and key not in fields:
            removed.append(key)
        if key in _KEYS[1:] or (name is None and value and _is_label(key, variables, fields)):
            continue
        for variable in (variables[n] for n in ([name] if name else fields) if n in variables):
            attrs = {k: v for k, v in variable.attrs.items() if k != key}
            is_decoded = variable.dtype.kind in "mMO" and key in ("units", "calendar")
            if value is not None and not is_decoded:
                attrs[key] = value if key == "units" else _number_or_text(value)
            variable.attrs = attrs
    return removed


def _entries(assume: Assumptions) -> Iterator[tuple[str | None, str, str | None]]:
    """Each assumption's variable, key and value. Those for all fields come first."""
    if not isinstance(assume, Mapping):
        raise TypeError(f"assume must be a dict such as {{'units': 'mm'}}, not {assume!r}")
    for full, given in sorted(assume.items(), key=lambda entry: "." in str(entry[0])):
        name, _, key = str(full).strip().rpartition(".")
        listed = isinstance(given, list | tuple)
        value = ",".join(map(str, given)) if listed else str(given).strip()  # type: ignore[call-overload]
        if not key or not value:
            raise ValueError(f"cannot assume {full}={value}: give a key and a value, or 'none'")
        # These would be set as attributes, and do nothing.
        meant = "missing" if key in ("missing_value", "_FillValue") else key.lower()
        if key not in _KEYS and (near := difflib.get_close_matches(meant, _KEYS, cutoff=0.85)):
            raise ValueError(f"cannot assume {full}: the key is {near[0]!r}")
        yield name or None, key, None if value.lower() == "none" else value


def _is_label(
    key: str, variables: Mapping[Hashable, xr.Variable], fields: Collection[Hashable]
) -> bool:
    """Whether a key is a coordinate that is there, or a known one that is no attribute."""
    if key in variables:
        return key not in fields
    return role(key) is not None and not any(key in variables[name].attrs for name in fields)


def _number_or_text(text: str) -> int | float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _label(key: str, text: str, old: xr.Variable | None) -> xr.Variable:
    old = xr.Variable((), np.nan) if old is None else old
    if old.size != 1:
        raise ValueError(f"cannot assume {key}={text}: it has {old.size} labels; select one first")
    kind, attrs = role(key, old), dict(old.attrs)
    label: object = text if old.dtype.kind in "USO" else _number_or_text(text)
    try:
        if kind == "lead" or old.dtype.kind == "m":
            label = pd.Timedelta(seconds=duration_seconds(text)).to_timedelta64()
            attrs.pop("units", None)
        elif kind in ("start", "time") or holds_dates(old):
            label = pd.Timestamp(text).as_unit("ns").to_datetime64()
            attrs.pop("units", None)
    except ValueError as error:
        raise ValueError(f"cannot assume {key}={text}: {error}") from None
    return xr.Variable(old.dims, np.full(old.shape, label), attrs)


def _masked(field: xr.Variable, text: str) -> xr.Variable:
    try:
        markers = [float(word) for word in re.split(r"[,\s]+", text)]
    except ValueError:
        raise ValueError(f"cannot assume missing={text}: give numbers, as in -3,-999") from None
    if field.dtype.kind not in "iuf":
        return field
    dtype = float_dtype(field.dtype)
    mask = functools.partial(_without_markers, markers, dtype)
    if is_unread(field):
        return derived(mask, [field], dtype)
    values = mask(field.data) if field.chunks is None else field.data.map_blocks(mask, dtype=dtype)
    return field.copy(deep=False, data=values)


def _without_markers(markers: list[float], dtype: np.dtype, values: Array) -> Array:
    return np.where(is_marker(values, markers), np.nan, values).astype(dtype, copy=False)


def _with_windows(data: xr.Dataset, names: list[Hashable], text: str | None) -> xr.Dataset:
    data = without_time_bounds(data)
    names = [name for name in names if name in data.data_vars]
    if text is None:
        data = data.drop_vars({window_name(data[name]) for name in names} - {None})
        for field in (data.variables[name] for name in names):
            field.attrs = {key: v for key, v in field.attrs.items() if key not in _ABOUT_TIME}
        return data
    windows = {name: window_from_words(data[name], text) for name in names}
    if all(window is None for window in windows.values()):
        over = text if text.startswith(("since", "calendar")) else f"over {text}"
        raise ValueError(
            f"cannot assume window={text}: by their attributes, the values are at an instant; if "
            f"they are not, name the method, as in 'mean {over}' or 'maximum {over}'"
        )
    for name, window in windows.items():
        data = data if window is None else with_window(data, window, name)
    return data


def window_from_words(field: xr.DataArray, text: str) -> xr.Variable | None:
    """The window coordinate for these words, or None if they do not apply to such a field."""
    words = _WORDS.fullmatch(" ".join(text.lower().split()))
    assert words is not None
    frame, span = Frame.of(field), words[2]
    if (method := words[1] or usual_method(field)) is None:
        return None
    valid, end = valid_dates(frame), duration_seconds(words[3] or "0h")
    if span in ("since start", "since previous") and (leads := lead_times(frame)) is not None:
        lengths = leads.values if span == "since start" else _since_previous(field, leads.values)
        return window_coordinate(method, leads.dims, lengths, end=end)
    if span == "since start":
        raise ValueError(
            f"{title(field)} has no init time to count from; state that, as with "
            f"{assume_advice(init_time='2024-01-01T00')}"
        )
    if months := re.fullmatch(r"([1-9]\d*) ?months?", span):
        return window_coordinate(method, (), 0, int(months[1]), end)
    restarts = _TIMES_OF_DAY.fullmatch(span)
    if not restarts and span not in ("since previous", "calendar day", "calendar month"):
        return _same_window(valid, method, _length(span), end)
    if valid is None:
        raise ValueError(f"the window {span!r} needs valid times, and {title(field)} has none")
    time_of_day = np.where(valid.isnull(), np.nan, date_keys(valid) / 1e6 % DAY)
    if restarts:
        at = [int(h) * 3600 + int(m) * 60 for h, m in re.findall(r"(\d+):(\d\d)", restarts[1])]
        # The value that is stamped at a restart is the last of the period before.
        lengths = np.min([DAY - (restart - time_of_day) % DAY for restart in at], axis=0)
        return window_coordinate(method, valid.dims, lengths, end=end)
    if span == "calendar day":
        return window_coordinate(method, valid.dims, DAY, end=DAY - time_of_day)
    if span == "calendar month":
        return window_of_month(method, valid)
    return _same_window(valid, method, float(_since_previous(field, np.zeros(()))), end)


def _same_window(valid: xr.Variable | None, method: str, seconds: float, end: float) -> xr.Variable:
    """One window for all values. It lies along a series' time, so a sum over time drops it."""
    sizes = valid.sizes if valid is not None and valid.ndim == 1 else {}
    return window_coordinate(method, (), seconds, end=end).set_dims(sizes)


def _length(text: str) -> float:
    try:
        if (seconds := duration_seconds(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise ValueError(
        f"{text!r} is no time window; give a length such as 1h, or 'since start', "
        "'since previous', 'since 00:00', 'calendar day' or 'calendar month'"
    )


def _since_previous(field: xr.DataArray, leads: Array) -> Array:
    """Seconds since the lead time before or, with only one lead time, the shortest time step."""
    distinct = np.unique(leads)
    if distinct.size > 1:
        steps = np.diff(distinct)
        # The leads may have been selected from some way into the forecast.
        lengths = np.r_[min(distinct[0], steps[0]), steps]
        return np.asarray(lengths[np.searchsorted(distinct, leads)])
    step = time_step(Frame.of(field))
    if step is None or distinct[0] not in (0, step):
        raise ValueError(
            f"{title(field)} has one lead time or valid time, so the one before is unknown; state "
            f"the length of its window, as with {assume_advice(window='6h')}"
        )
    return np.full(leads.shape, step)


def usual_method(field: xr.DataArray) -> str | None:
    """What a field's values are over any window that they have. None for values at an instant."""
    frame = Frame.of(field)
    if stated := stated_windows(frame):
        return stated[0].method
    method, units = time_method(field.attrs, frame), units_of(field) or ""
    if method == "point":  # ECMWF's GRIB 1 marks totals as instants, and cfgrib passes that on.
        described = f"{field.attrs.get('standard_name')} {field.attrs.get('long_name')}"
        is_total = _PILES_UP.search(described) and any(same_units(units, u) for u in _AMOUNTS)
        return "sum" if is_total else None
    if method is None and any(same_units(units, other) for other in _NEVER_TOTALS):
        return None
    return "mean" if is_rate(units) and method in (None, "sum") else method or "sum"


def title(field: xr.DataArray) -> str:
    """What messages call a field."""
    return "the data" if field.name is None else repr(field.name)


def lead_times(frame: Frame) -> xr.Variable | None:
    """Seconds since the init time: the lead times, or else worked out from the valid times.

    None for a plain series. Raises ValueError if a lead time has no unit, or one such as months.
    """
    _, start, lead = time_names(frame)
    if lead is not None:
        if (leads := leads_in_seconds(frame)) is None:
            raise ValueError(
                f"the lead {lead!r} has no fixed unit of time; state one, as with "
                + assume_advice({f"{lead}.units": "hours"})
            )
        return leads
    if start is None or (valid := valid_dates(frame)) is None:
        return None
    begun, valid = broadcast(decoded(frame.coords[start]), valid)
    return xr.Variable(valid.dims, seconds_between(begun, valid)) if holds_dates(begun) else None
