"""Choose the times by which a source is paired with a target, and say when that is doubtful."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._labels.frame import Frame
from fastuq._labels.keys import Key
from fastuq._labels.locating import ABSENT, identical, locate
from fastuq._labels.roles import MODEL_NAMES, is_station_dim, role_in
from fastuq._labels.times import TimeNames, decoded, holds_dates, lead_of, unread_lead, valid_time
from fastuq._labels.windows import end_offsets, window_ends, window_of
from fastuq._labels.wording import if_stale

_VALID = "valid time"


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


def check_lead_is_read(
    obs: Frame, forecast: Frame, ours: TimeNames, theirs: TimeNames, names: tuple[str, str]
) -> None:
    """Raise a ValueError where every lead would meet the observation at its start."""
    lead = unread_lead(forecast)
    if lead is not None and lead not in obs.sizes and lead not in obs.coords:
        raise ValueError(
            f"{lead!r} looks like a lead of {names[1]}, so {theirs.valid!r} may be the start or "
            "the valid time; name the lead 'step' and label it with durations, or add a "
            "valid_time coordinate"
        )
    starts_alone = ours.start is not None and ours.valid is None and ours.lead is None
    if starts_alone and theirs.lead is not None and forecast.coords[theirs.lead].size > 1:
        raise ValueError(
            f"{names[0]} has a start time ({ours.start!r}) and no lead, so it cannot verify "
            f"every {theirs.lead!r}; put it on a 'time' or 'valid_time' dimension"
        )


def time_warnings(
    obs: Frame, forecast: Frame, ours: TimeNames, theirs: TimeNames, names: tuple[str, str]
) -> list[str]:
    """The warning due, if any, where a forecast's valid time rests on a guess."""
    if None not in theirs and _contradicts_itself(forecast, theirs):
        return [
            f"{theirs.valid!r} of {names[1]} is not its start {theirs.start!r} plus its lead "
            f"{theirs.lead!r}, and is what meets {names[0]}; {if_stale(theirs.valid)}"
        ]
    if ours.valid is not None and (name := _unread_dates(obs, forecast, theirs)) is not None:
        return [
            f"{name!r} of {names[1]} holds dates that take no part in the pairing with {names[0]}; "
            "name it valid_time or start, if it is that"
        ]
    leads_alone = theirs[:2] == (None, None) and forecast.sizes.get(theirs.lead, 0) > 1
    if leads_alone and ours.valid is not None and theirs.lead not in obs.sizes:
        return [
            f"{names[1]} has no start, so every {theirs.lead!r} meets {names[0]} at the same "
            "time; keep its start or its valid_time"
        ]
    clock = theirs.start if theirs.valid is None else theirs.valid
    if clock is None or clock == "valid_time":
        return []
    dated = ours.valid is not None or ours.start == "forecast_reference_time"
    if theirs.lead is None and role_in(forecast, clock) == "start" and dated:
        return [
            f"the only time of {names[1]} is its start ({clock!r} is a forecast_reference_time) "
            f"and it has no lead, so it meets {names[0]} at the start; keep its lead or its "
            "valid_time"
        ]
    if theirs.valid is None and theirs.lead is not None and ours.valid is not None:
        lead = forecast.coords[theirs.lead]
        stated = forecast.coords[clock].attrs.get("standard_name") == "time"
        if stated and lead.ndim == 0 and bool(lead.values):
            return [
                f"{clock!r} of {names[1]} is taken for the start and {theirs.lead!r} is added to "
                "it, though its standard name is 'time'; name it valid_time if it is that, or "
                "give it the standard name 'forecast_reference_time'"
            ]
    return []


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
    valid, start, lead = (forecast.coords[name].to_base_variable() for name in names)
    if (
        valid.dtype.kind + start.dtype.kind + lead.dtype.kind != "MMm"
        or window_of(forecast) is not None
    ):
        return False
    sizes = {**valid.sizes, **start.sizes, **lead.sizes}
    stated, begun, elapsed = (coord.set_dims(sizes).values for coord in (valid, start, lead))
    return bool(
        (abs(stated - begun - elapsed) > np.timedelta64(1, "s")).any() and (stated != begun).any()
    )
