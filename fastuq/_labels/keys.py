"""Choose the labels by which a source is paired with a target: its times, and each dimension.

An identifier, a level or a position is preferred to a running index. `agreement.py` then checks the
labels that were not chosen.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.locating import ABSENT, AMBIGUOUS, identical, locate
from fastuq._labels.roles import (
    GEOGRAPHIC_ROLES,
    GRID_ROLES,
    TIME_ROLES,
    VERTICAL_ROLES,
    is_station_dim,
    role,
    role_in,
    with_role,
)
from fastuq._labels.sphere import locate_places, position_names, unit_vectors
from fastuq._labels.times import TimeNames, decoded, holds_dates, lead_of, valid_time
from fastuq._labels.units import in_degrees
from fastuq._labels.windows import end_offsets, window_ends, window_of

VALID_TIME = "valid time"
"""The name of the key that is worked out from several coordinates."""
_IDENTIFIER = re.compile(r".*(id|code|year)s?", re.IGNORECASE)


class Key(NamedTuple):
    """Labels of the source (`offered`) in which those of the target (`wanted`) are looked up."""

    name: Hashable
    offered: xr.Variable
    wanted: xr.Variable
    partner: Hashable
    """What the target calls them."""
    positions: Array | None = None
    """The result of the lookup, where choosing the key has already made it."""

    @classmethod
    def of(cls, source: Frame, name: Hashable, target: Frame, partner: Hashable) -> Key:
        """The key of two coordinates. The levels of stacked ones are paired by their names."""
        offered, wanted = source.coords[name], target.coords[partner]
        if name in source.indexes and partner in target.indexes and offered.dtype == object:
            ours, theirs = offered.to_index(), wanted.to_index()
            if ours.names != theirs.names and set(ours.names) == set(theirs.names):
                offered = xr.Variable(offered.dims, ours.reorder_levels(theirs.names).to_numpy())
        return cls(name, offered, wanted, partner)


def partner_of(name: Hashable, source: Frame, target: Frame) -> Hashable | None:
    """The target's coordinate with the same name, or else the only one with the same role."""
    if name in target.coords:
        return name
    kind = role(name, source.coords[name])
    if kind is None:
        return None
    found = [n for n in with_role(target, kind) if n not in source.coords]
    dims = [n for n in found if n in target.sizes]
    return found[0] if len(found) == 1 or len(dims) == 1 else None


def is_running_index(name: Hashable, coord: xr.Variable) -> bool:
    """Whether the labels merely count the entries, from 0 or 1, in any order."""
    if coord.ndim != 1 or coord.dtype.kind not in "iuf" or not coord.size:
        return False
    if "cf_role" in coord.attrs or coord.attrs.get("units", "1") != "1":
        return False
    if role(name, coord) in GEOGRAPHIC_ROLES | TIME_ROLES:
        return False
    values = coord.values
    first = values.min()
    if first not in (0, 1) or values.max() != first + values.size - 1:
        return False
    return np.array_equal(np.sort(values), first + np.arange(values.size))


def is_site_name(name: Hashable, coord: xr.Variable) -> bool:
    """Whether a station's label is its name, which two sources may well spell differently."""
    return "name" in str(name).lower() and "cf_role" not in coord.attrs and coord.dims != (name,)


def identifies_entries(name: Hashable, coord: xr.Variable) -> bool:
    """Whether a label of unknown meaning tells a list's entries apart, as names and dates do."""
    numbered = coord.dtype.kind in "iu" and _IDENTIFIER.fullmatch(str(name)) is not None
    return (numbered or coord.dtype.kind in "USOTM") and pd.Index(coord.values).is_unique


def is_level(frame: Frame, name: Hashable) -> bool:
    """Whether a coordinate is a level, as against the height of the ground at each place."""
    if (kind := role_in(frame, name)) == "pressure":
        return True
    return kind in VERTICAL_ROLES and not any(
        is_station_dim(frame, dim) or role_in(frame, dim) in GRID_ROLES
        for dim in frame.coords[name].dims
    )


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
            return [Key(VALID_TIME, *ends, VALID_TIME)], True
    return [Key(VALID_TIME, offered, wanted, VALID_TIME)], False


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


def choose_key(source: Frame, target: Frame, dim: Hashable) -> Key | None:
    """The key for a dimension of the source. None if the two sides share no labels along it."""
    partner = partner_of(dim, source, target) if dim in source.coords else None
    own = None if partner is None else Key.of(source, dim, target, partner)
    along = [name for name, coord in source.coords.items() if coord.dims == (dim,)]
    if own is not None and not _may_be_an_index(own):
        return own
    stated = list(_stated_keys(source, target, [name for name in along if name != dim]))
    for key in stated:
        trusted = key.name == key.partner or role(key.name, key.offered) != "station"
        unique = pd.Index(key.offered.values).is_unique
        if trusted and unique and not is_site_name(key.name, key.offered):
            return key
    if own is None:  # Any name for the stations will do where there is no index at all.
        own = next((key for key in stated if role(key.name, key.offered) == "station"), None)
        if own is not None:
            return own
    others = (*_other_identifiers(source, target, along), *_positions(source, target, dim))
    return next((key for key in others if _contradicts(key, own, dim)), own)


def _may_be_an_index(key: Key) -> bool:
    """True for a running index, and for integers of unknown meaning, which may be part of one."""
    if key.offered.dtype.kind in "iu" and role(key.name, key.offered) is None:
        return True
    return is_running_index(key.name, key.offered) or is_running_index(key.partner, key.wanted)


def _stated_keys(source: Frame, target: Frame, names: list[Hashable]) -> Iterator[Key]:
    """Keys from the identifiers, levels and grid axes among `names`, CF's identifiers first."""
    for name in sorted(names, key=lambda name: "cf_role" not in source.coords[name].attrs):
        kind = role_in(source, name)
        if kind != "station" and kind not in GEOGRAPHIC_ROLES and not is_level(source, name):
            continue
        if (partner := partner_of(name, source, target)) is None:
            continue
        sides = ((source, source.coords[name].dims), (target, target.coords[partner].dims))
        lists_sites = any(is_station_dim(frame, dim) for frame, dims in sides for dim in dims)
        if kind == "station" or not (lists_sites or target.coords[partner].ndim > 1):
            yield Key.of(source, name, target, partner)


def _other_identifiers(source: Frame, target: Frame, names: list[Hashable]) -> Iterator[Key]:
    """Pairs of station labels that are identifiers of one kind.

    Two that have different names are so if the longer list holds every label of the shorter.
    """
    ours = [name for name in with_role(source, "station") if name in names]
    for name in ours:
        for partner in with_role(target, "station"):
            key = Key.of(source, name, target, partner)
            if is_running_index(name, key.offered) or is_running_index(partner, key.wanted):
                continue
            try:
                positions = locate(key.wanted, key.offered, digits=True)
            except TypeError:
                continue
            if name == partner or (positions >= 0).sum() >= min(positions.size, key.offered.size):
                yield key._replace(positions=positions)


def _positions(source: Frame, target: Frame, dim: Hashable) -> Iterator[Key]:
    """The key of latitude and longitude together, if both sides list scattered points."""
    ours, theirs = (
        [in_degrees(frame.coords[name]) for name in position_names(frame) if name is not None]
        for frame in (source, target)
    )
    if [coord.dims for coord in ours] != [(dim,), (dim,)] or len(theirs) != 2:
        return
    if theirs[0].ndim != 1 or theirs[0].dims != theirs[1].dims:
        return
    positions: Array
    if all(map(identical, ours, theirs)):
        positions = np.arange(ours[0].size)
    else:
        positions = locate_places(*(unit_vectors(a.values, b.values) for a, b in (theirs, ours)))
    offered, wanted = (xr.Variable(a.dims, a.values + 1j * b.values) for a, b in (ours, theirs))
    yield Key("position", offered, wanted, "position", positions)


def _contradicts(key: Key, index: Key | None, dim: Hashable) -> bool:
    """Whether `key` finds a place elsewhere than the running index, or the order, would."""
    assert key.positions is not None
    found = key.positions >= 0
    if (key.positions == AMBIGUOUS).any():
        return False
    by_index: Array = np.full(found.shape, ABSENT)
    if index is None:
        if key.wanted.dims == (dim,) and key.wanted.size == key.offered.size:
            by_index = np.arange(found.size)
    elif index.wanted.dims == key.wanted.dims and _both_numbers(index):
        by_index = locate(index.wanted, index.offered)
    return bool((key.positions != by_index)[found].any())


def _both_numbers(key: Key) -> bool:
    return key.wanted.dtype.kind in "iuf" and key.offered.dtype.kind in "iuf"
