"""Take dimensions out of a frame without losing what their labels say about the values.

The members of an ensemble, and the models of a decomposition, are all of one thing. So a label
along them is either constant, and is kept, or shows that they do not belong together.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.frame import Frame, Labelled, broadcast, is_window
from fastuq._labels.keys import is_level
from fastuq._labels.locating import identical
from fastuq._labels.roles import (
    GEOGRAPHIC_ROLES,
    TIME_ROLES,
    is_grib_level,
    lists_cases,
    role,
    role_in,
)
from fastuq._labels.sphere import FAR_KM, distance_km, position_names, unit_vectors
from fastuq._labels.times import holds_dates, time_names, valid_time
from fastuq._labels.units import in_degrees, units_of
from fastuq._labels.windows import extents, totals_advice
from fastuq._labels.wording import examples, if_stale

# Names of stations and levels that people also give to a member's number or a network's size.
_ALSO_OF_MODELS = ("id", "sid", "depth", "z")


def without_members(data: Labelled, dims: Collection[Hashable]) -> Frame:
    """The frame less the member dimensions `dims`, with the labels that all members share.

    Raises ValueError if the members differ in valid time, window, level or place.
    """
    frame = Frame.of(data)
    for dim in dims:
        if _is_labelled_along(frame, dim):
            check_alike(frame, dim, "members")
            frame = _reduced(frame, dim, list(frame.coords))
    return Frame.of(frame, dims)


def without_dims(data: Labelled, dims: Collection[Hashable]) -> Frame:
    """The frame of a result over `dims`. It keeps the valid time and the window, where constant."""
    frame = Frame.of(data)
    for dim in dims:
        if _is_labelled_along(frame, dim) or role_in(frame, dim) in TIME_ROLES:
            frame = _reduced(frame, dim, [n for n, c in frame.coords.items() if is_window(c)])
    return Frame.of(frame, dims)


def without_cases(data: Labelled, cases: Collection[Hashable]) -> Frame:
    """The frame of a model fitted over `cases`. It keeps the window's length, where constant."""
    whole = Frame.of(data)
    frame = Frame.of(whole, cases)
    for name, coord in whole.coords.items():
        if is_window(coord) and (window := constant_along(extents(coord), *cases)) is not None:
            frame.coords[name] = window
    return frame


def with_fixed_positions(frame: Frame) -> Frame:
    """The frame with its positions in degrees, and once only where each time repeats them.

    WRF writes its grid for every time, and so does `xr.concat`.
    """
    fixed = Frame.of(frame)
    for name, coord in frame.coords.items():
        if role(name, coord) in GEOGRAPHIC_ROLES:
            for dim in [dim for dim in coord.dims if coord.ndim > 1 and lists_cases(frame, dim)]:
                coord = coord if (once := constant_along(coord, dim)) is None else once
            fixed.coords[name] = in_degrees(coord)
    return fixed


def check_alike(frame: Frame, dim: Hashable, entries: str) -> None:
    """Raise a ValueError if the `entries` along `dim`, "members" or "models", are not alike.

    A user who makes members of a dimension of times or places, or stacks one into them, means to
    pool it. That is let pass, unless it would leave a start that passes for the valid time.
    """
    pooled = entries == "members" and _is_pooled(frame, dim)
    if _valid_time_varies(frame, dim, entries) and not (pooled and _leaves_no_start(frame, dim)):
        clocks = [n for n in filter(None, time_names(frame)) if dim in frame.coords[n].dims]
        raise ValueError(
            f"valid time varies along {dim!r}, so its entries are forecasts of different times and "
            f"not {entries} of one; {advice('lagged(data, starts)', '--lagged')} lines starts up "
            "by valid time" + (f", or {if_stale(*clocks)}" if dim not in clocks else "")
        )
    if pooled:
        return
    for label, coord in frame.coords.items():
        if is_window(coord) and constant_along(coord, dim) is None:
            raise ValueError(
                f"the time window varies along {dim!r} ({_distinct(coord)}), so its entries are "
                f"not {entries} of one total; first use {totals_advice()}, or {if_stale(label)}"
            )
    if role_in(frame, dim) in (None, "member") and (name := _varying_place(frame, dim)):
        raise ValueError(
            f"{name!r} varies along {dim!r} ({_distinct(frame.coords[name])}), so its entries are "
            f"not {entries} of one forecast; select one, or {if_stale(name)}"
        )


def _varying_place(frame: Frame, dim: Hashable) -> Hashable | None:
    """The level, station or position that differs along `dim`, if one does."""
    for name, coord in frame.coords.items():
        if name == dim or (name in _ALSO_OF_MODELS and not coord.attrs):
            continue
        identifies = role(name, coord) == "station" or is_level(frame, name) or is_grib_level(coord)
        if identifies and constant_along(coord, dim) is None:
            return name
    # Models' grid points for one site differ a little.
    positions = {
        name: frame.coords.get(name, xr.Variable((), 0.0)) for name in position_names(frame)
    }
    moving = [name for name, coord in positions.items() if constant_along(coord, dim) is None]
    if not moving:
        return None
    angles = broadcast(*(in_degrees(coord) for coord in positions.values()))
    points = unit_vectors(*(each.transpose(dim, ...).values for each in angles))
    return moving[0] if (distance_km(points, points[:1]) > 2 * FAR_KM).any() else None


def discard_differences(frame: Frame, other: Frame) -> None:
    """Drop from `frame` the labels that describe one model only, such as its name or its start."""
    for name, coord in list(frame.coords.items()):
        theirs, kind = other.coords.get(name), role(name, coord)
        if theirs is None or coord.ndim or identical(coord, theirs):
            continue
        if kind in TIME_ROLES and name != "valid_time" and (valid := valid_time(frame)) is not None:
            frame.coords.setdefault("valid_time", valid)
        if kind is None or kind == "member" or (kind in TIME_ROLES and name != "valid_time"):
            frame.discard(name)


def _distinct(coord: xr.Variable) -> str:
    return examples(pd.unique(coord.values.ravel()))


def _is_labelled_along(frame: Frame, dim: Hashable) -> bool:
    """Whether more than plain numbers or names of the entries lie along `dim`."""
    return any(
        dim in coord.dims and (name != dim or role(name, coord) == "lead")
        for name, coord in frame.coords.items()
    )


def _is_pooled(frame: Frame, dim: Hashable) -> bool:
    if dim not in frame.coords:
        return role(dim) not in (None, "member")
    labels = frame.coords[dim]
    stacked = any(name != dim and frame.coords[name].dims == (dim,) for name in frame.indexes)
    years = str(dim).lower() in ("year", "years")
    return stacked or years or holds_dates(labels) or role(dim, labels) not in (None, "member")


def _leaves_no_start(frame: Frame, dim: Hashable) -> bool:
    start = time_names(frame).start
    return start is None or dim in frame.coords[start].dims


def _valid_time_varies(frame: Frame, dim: Hashable, entries: str) -> bool:
    """With no start, a change of lead counts, unless the members' `step` is one of training."""
    names = time_names(frame)
    clocks = [frame.coords[name] for name in names if name is not None]
    if all(constant_along(clock, dim) is not None for clock in clocks):
        return False
    times = valid_time(frame)
    if times is None and names.lead is not None:
        times = frame.coords[names.lead]
        if entries == "members" and times.dtype.kind != "m" and not units_of(times):
            return False
    return times is not None and constant_along(times, dim) is None


def constant_along(coord: xr.Variable, *dims: Hashable) -> xr.Variable | None:
    """The coordinate without `dims`, or None if it varies along any. Missing labels have no say."""
    for dim in [dim for dim in dims if dim in coord.dims]:
        if not coord.size:
            return None
        values = np.moveaxis(coord.values, coord.get_axis_num(dim), 0)
        known = ~pd.isna(values) & (values != "" if is_window(coord) else True)
        first = np.take_along_axis(values, known.argmax(axis=0)[None], axis=0)
        if (known & (values != first)).any():
            return None
        coord = xr.Variable([d for d in coord.dims if d != dim], first[0, ...], coord.attrs)
    return coord


def _reduced(whole: Frame, dim: Hashable, names: list[Hashable]) -> Frame:
    """The frame less `dim`, with the valid time and those of `names` that are constant along it."""
    frame = Frame.of(whole, [dim])
    for name in names:
        coord, kind = whole.coords[name], role_in(whole, name)
        is_costly = kind is None and coord.chunks  # It would have to be computed.
        if name in frame.coords or name in whole.indexes or kind == "member" or is_costly:
            continue
        if (kept := constant_along(coord, dim)) is not None:
            frame.coords[name] = kept
    before, after = time_names(whole), time_names(frame)
    lost = after != before and (before.valid is None or after.valid != before.valid)
    with contextlib.suppress(ValueError):  # A lead without units gives no valid time.
        valid = valid_time(whole) if lost else None
        if valid is not None and (valid := constant_along(valid, dim)) is not None:
            frame.coords["valid_time"] = valid.to_base_variable()
    return frame
