"""Choose the times by which a source is paired with a target, or say why none will do."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._labels.dates import check_zone
from fastuq._labels.frame import Frame, broadcast
from fastuq._labels.keys import Key
from fastuq._labels.locating import ABSENT, identical, locate
from fastuq._labels.roles import MODEL_NAMES, VALID_TIME_NAMES, is_station_dim, role, role_in
from fastuq._labels.times import TimeNames, decoded, holds_dates, lead_of, lead_seconds, valid_time
from fastuq._labels.windows import end_offsets, window_ends, window_of
from fastuq._labels.wording import assume_advice, if_stale

_VALID = "valid time"
_UNITS_OF_LEADS = re.compile(r"(minute|hour|hr|day|week)s?", re.IGNORECASE)


def time_keys(
    source: Frame, target: Frame, ours: TimeNames, theirs: TimeNames, observed: bool, windowed: bool
) -> tuple[list[Key], bool]:
    """The keys that pair the times, none if a side has no valid time, and how they were made.

    With `windowed`, values that both state a window are paired by its end, wherever in the window
    each producer stamps them. The second result says whether that was so.
    """
    windows = _windows_stamped_apart(source, target) if windowed else None
    if ours == theirs and windows is None:
        keys = [Key.of(source, name, target, name) for name in ours if name is not None]
        if all(
            key.offered.dims == key.wanted.dims and identical(key.offered, key.wanted)
            for key in keys
        ):
            return keys, False
    try:
        offered = valid_time(source, observed=observed)
        wanted = None if offered is None else valid_time(target)
    except ValueError:  # A lead without units still pairs with the same lead.
        if None in (*ours[1:], *theirs[1:]) or ours.valid is not None or theirs.valid is not None:
            raise
        return _by_start_and_lead(source, target, ours, theirs), False
    if offered is None or wanted is None:
        return [], False
    # A table of starts and leads may hold a valid time twice, so it is matched as a table.
    is_table = offered.ndim > 1 and _is_table(source, ours, theirs)
    if is_table and (not observed or pd.Index(offered.values.ravel()).has_duplicates):
        return _by_start_and_lead(source, target, ours, theirs), False
    if windows is not None and all(holds_dates(decoded(v)) for v in (offered, wanted)):
        ends = window_ends(decoded(offered), windows[0]), window_ends(decoded(wanted), windows[1])
        if (locate(ends[1], ends[0]) != ABSENT).any():
            return [Key(_VALID, *ends, _VALID)], True
    return [Key(_VALID, offered, wanted, _VALID)], False


def _windows_stamped_apart(source: Frame, target: Frame) -> tuple[xr.Variable, xr.Variable] | None:
    """Both windows, if equal valid times may mean different ends."""
    ours, theirs = window_of(source), window_of(target)
    if ours is None or theirs is None:
        return None
    offsets = np.concatenate([end_offsets(window).values.ravel() for window in (ours, theirs)])
    return (ours, theirs) if np.unique(offsets).size > 1 else None


def _is_table(source: Frame, ours: TimeNames, theirs: TimeNames) -> bool:
    """Whether the source has a start and a lead dimension, and the target labels for both."""
    dims = [source.coords[name].dims if name is not None else () for name in ours[1:]]
    return None not in theirs[1:] and len(dims[0]) == len(dims[1]) == 1 and dims[0] != dims[1]


def _by_start_and_lead(
    source: Frame, target: Frame, ours: TimeNames, theirs: TimeNames
) -> list[Key]:
    leads = Key(ours.lead, lead_of(source), lead_of(target), theirs.lead)
    return [Key.of(source, ours.start, target, theirs.start), leads]


def check_valid_time(
    obs: Frame, forecast: Frame, ours: TimeNames, theirs: TimeNames, names: tuple[str, str]
) -> None:
    """Raise a ValueError where the time at which a forecast meets observations would be a guess."""
    for frame, times in ((obs, ours), (forecast, theirs)):
        for name in filter(None, times[:2]):  # xarray has read such times as UTC.
            check_zone(str(frame.coords[name].encoding.get("units", "")))
    if message := _unknown_valid_time(obs, forecast, ours, theirs, *names):
        raise ValueError(message)


def _unknown_valid_time(
    obs: Frame, forecast: Frame, ours: TimeNames, theirs: TimeNames, obs_name: str, name: str
) -> str | None:
    valid, start, lead = theirs
    clock = start if valid is None else valid
    if (unread := _unread_lead(obs, forecast, theirs)) is not None:
        cure = "name it 'step' and label it with durations"
        if unread in forecast.coords:
            keys = {f"{unread}.standard_name": "forecast_period"}
            if lead_seconds(forecast.coords[unread]) is None:
                keys[f"{unread}.units"] = "hours"
            cure = f"give {assume_advice(keys)}"
        return (
            f"{unread!r} looks like a lead of {name}, so {clock!r} may be the start or the valid "
            f"time; if it is one, {cure}, and if not, rename {clock!r} to valid_time"
        )
    several_leads = lead is not None and forecast.coords[lead].size > 1
    if several_leads and ours.start is not None and (ours.valid, ours.lead) == (None, None):
        return (
            f"{obs_name} has a start time ({ours.start!r}) and no lead, so it cannot verify "
            f"every {lead!r}; if those are its valid times, give {assume_advice(step='0h')}"
        )
    if None not in theirs and _contradicts_itself(forecast, theirs):
        return (
            f"{valid!r} of {name} is not its start {start!r} plus its lead {lead!r}; "
            + if_stale(valid)
        )
    dated = ours.valid is not None or ours.start == "forecast_reference_time"
    if lead is None and clock != "valid_time" and role_in(forecast, clock) == "start" and dated:
        return (
            f"the only time of {name} is its start ({clock!r} is a forecast_reference_time) and "
            f"it has no lead; state that, as with {assume_advice(step='24h')}"
        )
    if ours.valid is None:
        return None
    if (dates := _unread_dates(obs, forecast, theirs)) is not None:
        return (
            f"{dates!r} of {name} holds dates that take no part in the pairing with {obs_name}; "
            f"name it valid_time or init_time if it is that, or {if_stale(dates)}"
        )
    if clock is None and forecast.sizes.get(lead, 0) > 1 and lead not in obs.sizes:
        return (
            f"{name} has no start, so every {lead!r} would meet {obs_name} at the same time; "
            f"state it, as with {assume_advice(init_time='2024-01-01T00')}"
        )
    if valid is None and None not in (start, lead):
        stated = forecast.coords[start].attrs.get("standard_name") == "time"
        if stated and not forecast.coords[lead].ndim and bool(forecast.coords[lead].values):
            cure = assume_advice({f"{start}.standard_name": "forecast_reference_time"})
            return (
                f"{start!r} of {name} has the standard name 'time' and the lead {lead!r} beside "
                f"it; if it is the start, give {cure}, and if it is the valid time, rename it "
                f"to valid_time, or {if_stale(lead)}"
            )
    return None


def _unread_lead(obs: Frame, forecast: Frame, names: TimeNames) -> Hashable | None:
    """What may be a lead that was not known as one, beside a lone time that may be a start.

    That is a lead without labels, a duration, or something that is named for a unit of time.
    """
    clocks = [name for name in names if name is not None]
    if len(clocks) != 1 or names.lead is not None or str(clocks[0]).lower() in VALID_TIME_NAMES:
        return None
    along = set(forecast.coords[clocks[0]].dims)
    for name in dict.fromkeys([*forecast.sizes, *forecast.coords]):
        coord, is_dim = forecast.coords.get(name), name in forecast.sizes
        if name in obs.sizes or name in obs.coords or name in along:
            continue
        named = _UNITS_OF_LEADS.fullmatch(str(name)) or (is_dim and name in ("month", "months"))
        if coord is None:
            if named or role(name) == "lead":
                return name
        elif role(name, coord) is None:
            lasts = coord.dtype.kind == "m" or (is_dim and lead_seconds(coord) is not None)
            if lasts or (named and coord.dtype.kind in "iuf" and along.isdisjoint(coord.dims)):
                return name
    return None


def _unread_dates(obs: Frame, forecast: Frame, names: TimeNames) -> Hashable | None:
    """Dates of unknown meaning that vary where the forecast's times do not, as a hindcast's may."""
    timed = {dim for name in names if name is not None for dim in forecast.coords[name].dims}
    for name, coord in forecast.coords.items():
        if coord.ndim == 1 and coord.size > 1 and name not in obs.coords and holds_dates(coord):
            dim = coord.dims[0]
            if dim not in (*timed, *MODEL_NAMES) and not is_station_dim(forecast, dim):
                return name
    return None


def _contradicts_itself(forecast: Frame, names: TimeNames) -> bool:
    """Whether a stated valid time is not start plus lead, as after one of them was shifted by hand.

    A value over a window may be stamped anywhere in it, and so is let pass.
    """
    valid, start, lead = (forecast.coords[name] for name in names)
    if (
        valid.dtype.kind + start.dtype.kind + lead.dtype.kind != "MMm"
        or window_of(forecast) is not None
    ):
        return False
    stated, begun, elapsed = (each.values for each in broadcast(valid, start, lead))
    return bool(
        (abs(stated - begun - elapsed) > np.timedelta64(1, "s")).any() and (stated != begun).any()
    )
