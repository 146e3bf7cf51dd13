"""Refuse a pairing in which the labels of place, level, time or window contradict each other."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame, broadcast, describe_sizes
from fastuq._labels.gather import Gather
from fastuq._labels.keys import (
    identifies_entries,
    is_level,
    is_running_index,
    is_site_name,
    partner_of,
)
from fastuq._labels.locating import same_labels
from fastuq._labels.roles import (
    MODEL_NAMES,
    PROJECTION_TEXTS,
    TIME_ROLES,
    VALID_TIME_NAMES,
    VERTICAL_ROLES,
    is_grid_mapping,
    is_station_dim,
    lists_cases,
    names_with_role,
    role,
    role_in,
    with_role,
)
from fastuq._labels.sphere import (
    FAR_KM,
    SAME_PLACE_KM,
    distance_km,
    locate_places,
    nearest,
    position_names,
    unit_vectors,
)
from fastuq._labels.times import (
    TimeNames,
    add_months,
    check_zone,
    holds_dates,
    lead_seconds,
    leads_in_seconds,
    seconds_between,
    time_step,
    valid_dates,
)
from fastuq._labels.units import DAY, duration_text, in_degrees
from fastuq._labels.windows import (
    Window,
    of_each_window,
    overrule_advice,
    parsed,
    stated_windows,
    totals_advice,
    window_advice,
    window_ends,
    window_name,
    window_of,
)
from fastuq._labels.wording import assume_advice, at_sites_advice, examples, if_stale

# Two programs' latitudes for one grid differ by this much through their rounding and datum.
_SAME_GRID_KM = 1.0
_ROUNDING = 5e-5
"""Degrees by which storing a position as float32 may move it."""
# Parameters of a grid mapping that describe the Earth, which producers round and state freely.
_FIGURE = frozenset({"earth_radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening"})
_MAPPING_WORDS = ("grid_mapping_name", "healpix_order", "indexing_scheme")
# A projection's own code stands alone, or ends its WKT. Those further in are of its parts.
_EPSG_CODE = re.compile(r'(?:epsg:|^)(\d+)$|(?:authority|id)\["epsg","?(\d+)"?\]\]$')
_UNITS_OF_LEADS = re.compile(r"(minute|hour|hr|day|week)s?", re.IGNORECASE)
_SHORTEST_MONTH = 28 * DAY
_NO_IDENTIFIER = ("", "none", "nan", "-9999", "-99999")


@dataclass
class Pairs:
    """The labels of a source beside those of the target that the matcher paired them with."""

    source: Frame
    target: Frame
    name: str
    target_name: str
    """What messages call the source and the target."""
    select: Callable[[xr.Variable], Gather]
    """Puts a variable on the source's dimensions into the target's order."""
    matched: set[Hashable]
    """The source's coordinates that did the pairing, and so agree."""
    by_position: set[Hashable]
    """The dimensions that had no labels to be paired by."""

    @property
    def both(self) -> str:
        """Both sides, as the subject of a message."""
        return f"{self.name} and {self.target_name}"

    def labels(self, ours: list[xr.Variable], theirs: list[xr.Variable]) -> list[Array]:
        """The source's coordinates `ours`, then the target's, with one flat entry for each pair.

        Places and times for which the source has nothing are left out.
        """
        selections = [self.select(coord.to_base_variable()) for coord in ours]
        taken = [Gather(each.view, each.gathers).take() for each in selections]
        columns = [*taken, *(coord.to_base_variable() for coord in theirs)]
        sizes = {dim: size for column in columns for dim, size in column.sizes.items()}
        present = np.ones(tuple(sizes.values()), bool)
        for gap in selections[0].gaps:
            # A time that is lacking at some starts is still paired at the others.
            lacking = gap.all([dim for dim in gap.dims if dim not in sizes])
            present &= ~lacking.set_dims(sizes).values
        return [column.set_dims(sizes).values[present] for column in columns]


def check_agreement(pairs: Pairs) -> None:
    """Raise a ValueError where paired values lie at different places or levels."""
    source = pairs.source
    has_positions = _check_positions(pairs)
    for name, coord in source.coords.items():
        if name in pairs.matched or not coord.ndim:
            continue
        kind = role_in(source, name)
        if kind == "station":
            _check_identifier(pairs, name, has_positions)
        elif is_level(source, name) or (kind in ("x", "y") and not _is_of_sites(source, coord)):
            _check_axis(pairs, name, partner_of(name, source, pairs.target))
        elif kind in (None, "x", "y", *VERTICAL_ROLES) and name not in source.sizes:
            _check_order(pairs, name, has_positions)
    if not has_positions:
        _check_grid_mappings(pairs)


def check_kinds_of_level(pairs: Pairs) -> None:
    """Raise a ValueError if one side is at a pressure, say, and the other at a height."""
    ours, theirs = (
        {
            kind: name
            for kind in ("pressure", "height", "depth")
            for name in with_role(frame, kind)
            if is_level(frame, name)
        }
        for frame in (pairs.source, pairs.target)
    )
    if ours and theirs and ours.keys().isdisjoint(theirs):
        name, other = next(iter(ours.values())), next(iter(theirs.values()))
        one, two = pairs.source.coords[name].values, pairs.target.coords[other].values
        if name != other and not np.array_equal(one, two):
            raise ValueError(
                f"{pairs.name} is at {name} {examples(one.ravel())} and {pairs.target_name} at "
                f"{other} {examples(two.ravel())}, which are different kinds of level; choose "
                f"other variables, or {if_stale(name, other)}"
            )


def _differences(pairs: Pairs, name: Hashable, partner: Hashable) -> tuple[Array, Array]:
    """The source's and the target's labels at the pairs where both state one, and they differ."""
    ours, theirs = pairs.source.coords[name], pairs.target.coords[partner]
    one, other = pairs.labels([ours], [theirs])
    known = ~(pd.isna(one) | pd.isna(other))
    one, other = one[known], other[known]
    differ = ~same_labels(
        xr.Variable("pair", one, ours.attrs), xr.Variable("pair", other, theirs.attrs)
    )
    differ[differ] = ~(_is_blank(one[differ]) | _is_blank(other[differ]))
    return one[differ], other[differ]


def _is_blank(labels: Array) -> Array:
    return np.isin(np.char.lower(np.char.strip(labels.astype(str))), _NO_IDENTIFIER)


def _other_labels(pairs: Pairs, name: Hashable, one: Array, other: Array) -> ValueError:
    return ValueError(
        f"{pairs.both} have different {name!r} labels where their other labels or their order "
        f"pair them: {examples(one)} against {examples(other)}; select the same ones in one "
        f"order, or {if_stale(name)}"
    )


def _check_identifier(pairs: Pairs, name: Hashable, has_positions: bool) -> None:
    """Compare a label of the sites that did not do the pairing.

    Sources spell a site's name in their own ways, and number it in their own systems. So such
    labels have to agree only if no position or other identifier shows that the pairs are right.
    """
    source, target = pairs.source, pairs.target
    coord, partner = source.coords[name], name if name in target.coords else None
    if partner is None and "cf_role" in coord.attrs:
        stated = (n for n in with_role(target, "station") if "cf_role" in target.coords[n].attrs)
        partner = next(stated, None)
    is_identified = has_positions or any(
        key in pairs.matched and not is_running_index(key, source.coords[key])
        for key in with_role(source, "station")
    )
    if not is_identified or (name == partner and not is_site_name(name, coord)):
        _check_axis(pairs, name, partner)


def _check_axis(pairs: Pairs, name: Hashable, partner: Hashable | None) -> None:
    if partner is None:
        return
    source, target = pairs.source, pairs.target
    # A running index says nothing where another label of the places did the pairing.
    along = {n for n, c in source.coords.items() if c.dims == (name,)} | {"position"}
    replaced = any(role_in(source, key) not in TIME_ROLES for key in along & pairs.matched)
    sides = ((name, source.coords[name]), (partner, target.coords[partner]))
    if name in source.sizes and replaced and any(is_running_index(*side) for side in sides):
        return
    one, other = _differences(pairs, name, partner)
    if one.size:
        raise _other_labels(pairs, name, one, other)


def _is_of_sites(frame: Frame, coord: xr.Variable) -> bool:
    return any(is_station_dim(frame, dim) for dim in coord.dims)


def _is_paired_by_order(pairs: Pairs, dim: Hashable) -> bool:
    counted = dim in pairs.matched and is_running_index(dim, pairs.source.coords[dim])
    return counted or dim in pairs.by_position


def _check_order(pairs: Pairs, name: Hashable, has_positions: bool) -> None:
    """Refuse entries that were paired by their order, if another of their labels says otherwise.

    A difference alone means little: a site's height differs from that of its grid point. So it
    counts only if the labels are names or identifiers, or are the same ones in another order.
    """
    ours, theirs = pairs.source.coords[name], pairs.target.coords.get(name)
    if theirs is None or (ours.ndim, theirs.ndim) != (1, 1) or ours.chunks or theirs.chunks:
        return
    of_sites = _is_of_sites(pairs.source, ours)
    if not _is_paired_by_order(pairs, ours.dims[0]) or (has_positions and of_sites):
        return
    one, other = _differences(pairs, name, name)
    named = one.dtype.kind in "USOT" and of_sites
    if one.size and (named or identifies_entries(name, ours) or pd.Index(other).isin(one).all()):
        raise _other_labels(pairs, name, one, other)


def _check_positions(pairs: Pairs) -> bool:
    """Compare latitudes and longitudes that did not do the pairing. True if both sides have any."""
    source, target = pairs.source, pairs.target
    names, partners = position_names(source), position_names(target)
    shared = [axis for axis in (0, 1) if None not in (names[axis], partners[axis])]
    if "position" in pairs.matched or all(names[axis] in pairs.matched for axis in shared):
        return bool(shared)
    ours = [in_degrees(source.coords[names[axis]]) for axis in shared]
    theirs = [in_degrees(target.coords[partners[axis]]) for axis in shared]
    if len(shared) == 2 and _is_grid(target, theirs) and sum(c.size for c in ours) == 2:
        raise ValueError(
            f"{pairs.name} is for one site, and {pairs.target_name} for a grid; {at_sites_advice()}"
        )
    columns = pairs.labels(ours, theirs)
    halves = columns[: len(shared)], columns[len(shared) :]
    if not any((abs(one - other) > _ROUNDING).any() for one, other in zip(*halves, strict=True)):
        return True
    here, there = (_vectors(shared, half) for half in halves)
    km = distance_km(here, there)
    our_dims, their_dims = ({dim for c in side for dim in c.dims} for side in (ours, theirs))
    is_unlabelled = bool(our_dims) and our_dims == their_dims <= pairs.by_position
    if not (is_unlabelled or _is_grid(source, ours)):
        listed = [dim for dim in ours[0].dims if role_in(source, dim) not in TIME_ROLES]
        _check_sites(pairs, here, there, km, any(_is_paired_by_order(pairs, d) for d in listed))
        return True
    step = _usual_step(_vectors(shared, [coord.values for coord in broadcast(*theirs)]))
    # Where the order alone made the pairs, the positions may differ by rounding alone.
    rounding, near = max(step / 1000, SAME_PLACE_KM), min(max(step / 4, _SAME_GRID_KM), FAR_KM)
    if (km > (rounding if is_unlabelled else near)).any():
        raise ValueError(
            f"{pairs.both} have different {names[shared[0]]!r} values on "
            f"{describe_sizes(theirs[0].sizes)}; put them on one grid, in one order"
        )
    return True


def _vectors(axes: list[int], angles: list[Array]) -> Array:
    """Unit vectors from latitudes (axis 0) and longitudes (1), either of which may be absent."""
    given = dict(zip(axes, angles, strict=True))
    return unit_vectors(given.get(0, np.zeros(())), given.get(1, np.zeros(())))


def _is_grid(frame: Frame, positions: list[xr.Variable]) -> bool:
    dims = {dim for coord in positions for dim in coord.dims if not lists_cases(frame, dim)}
    return len(dims) > 1 and not any(is_station_dim(frame, dim) for dim in dims)


def _usual_step(grid: Array) -> float:
    """The usual km between neighbours in a grid of unit vectors, along its finest axis."""
    rows = (np.moveaxis(grid, axis, 0) for axis in range(grid.ndim - 1))
    steps = [distance_km(row[1:], row[:-1]) for row in rows]
    return min((float(np.median(km[km > 0])) for km in steps if (km > 0).any()), default=0.0)


def _check_sites(pairs: Pairs, here: Array, there: Array, km: Array, by_order: bool) -> None:
    """A forecast for a site is often labelled with its grid point, so being near is enough."""
    moved = km > SAME_PLACE_KM
    if moved.sum() > 1 and 2 * (locate_places(there[moved], here[moved]) >= 0).sum() > moved.sum():
        raise ValueError(
            f"{pairs.both} have the same latitudes and longitudes, but give {moved.sum()} of them "
            "to different sites; correct the labels or the positions of one side"
        )
    # The nearest point of a 2.5 degree grid may be nearly twice FAR_KM away.
    if far := int((km > 2 * FAR_KM).sum()):
        names = map(str, filter(None, position_names(pairs.source)))
        raise ValueError(
            f"{pairs.both} put {far} of the {km.size} paired position(s) far apart, by up to "
            f"{np.nanmax(km):,.0f} km; {at_sites_advice()}. If these are the same sites, give "
            + assume_advice(dict.fromkeys(names, "none"))
        )
    if by_order and moved.sum() > 1:
        closest = nearest(here[moved], there)[1][:, 0]
        if (strays := int((km[moved] > 2 * closest + SAME_PLACE_KM).sum())) > 1:
            raise ValueError(
                f"{pairs.both} are paired in the order of their sites, but {strays} of these lie "
                "much nearer to another than to their partner; give both sides station identifiers"
            )


def _check_grid_mappings(pairs: Pairs) -> None:
    """Equal x and y, or cells of HEALPix, are the same place only under one grid mapping."""
    ours, theirs = (
        {name: coord.attrs for name, coord in frame.coords.items() if is_grid_mapping(coord)}
        for frame in (pairs.source, pairs.target)
    )
    numbered = any(mapping.get("grid_mapping_name") == "healpix" for mapping in ours.values())
    if not numbered and not any(names_with_role(pairs.source, kind) for kind in ("x", "y")):
        return
    conflicts = [mapping_conflict(one, other) for one in ours.values() for other in theirs.values()]
    if conflicts and all(conflicts):
        raise ValueError(
            f"{pairs.both} have different grid mappings ({conflicts[0]}), so equal labels are "
            f"different places; put them on one grid, or {if_stale(*ours)}"
        )


def _spellings(mapping: dict[str, object]) -> set[str]:
    """A grid mapping's texts without spaces or capitals, and the EPSG codes that they give."""
    texts = {"".join(str(mapping[k]).lower().split()) for k in PROJECTION_TEXTS if k in mapping}
    return texts | {code[1] or code[2] for code in map(_EPSG_CODE.search, texts) if code}


def mapping_conflict(
    one: dict[str, object], other: dict[str, object], *, has_positions: bool = False
) -> str | None:
    """The first parameter in which two grid mappings differ, with both values.

    Without CF's parameters on both sides, they have to share a text or an EPSG code. One projection
    has many spellings, so that is not asked of grids whose latitudes and longitudes are compared.
    """
    by_text = one and other and "grid_mapping_name" not in one.keys() & other.keys()
    if by_text and not has_positions and _spellings(one).isdisjoint(_spellings(other)):
        keys = (*PROJECTION_TEXTS, "grid_mapping_name")
        texts = (next(str(side[key]) for key in keys if key in side) for side in (one, other))
        return " against ".join(repr(text[:50]) for text in texts)
    for key in sorted((one.keys() & other.keys()) - _FIGURE):
        first, second = np.asarray(one[key]), np.asarray(other[key])
        if first.dtype.kind in "iuf" and second.dtype.kind in "iuf":
            gaps = np.array([first.min() - second.min(), first.max() - second.max()], float)
            gaps = (gaps + 180) % 360 - 180 if "longitude" in key else gaps
            differ = np.abs(gaps).max() > 1e-4 + 1e-6 * np.abs(first).max()
        else:
            words = {str(side[key]).replace("nested", "nest") for side in (one, other)}
            differ = key in _MAPPING_WORDS and len(words) > 1
        if differ:
            return f"{key} {one[key]} against {other[key]}"
    return None


def check_windows(pairs: Pairs, *, timed: bool, by_end: bool) -> None:
    """Raise a ValueError where paired values cover different time windows.

    `timed` says that the pairs have equal valid times, `by_end` that their windows end together.
    """
    ours, theirs = window_of(pairs.source), window_of(pairs.target)
    if ours is None or theirs is None:
        if timed and theirs is not None:
            _check_lone_window(theirs, pairs.target, pairs.source, pairs.target_name, pairs.name)
        elif timed and ours is not None:
            _check_lone_window(ours, pairs.source, pairs.target, pairs.name, pairs.target_name)
        return
    (offered, at), (wanted, their_at) = parsed(ours), parsed(theirs)
    columns = [
        xr.Variable(theirs.dims, their_at),
        _month_lengths(pairs.target, theirs, offered + wanted),
    ]
    rows = np.stack(pairs.labels([xr.Variable(ours.dims, at)], columns), axis=-1)
    our_kinds, their_kinds = ({w.extent for w in side if w} for side in (offered, wanted))
    if not rows.size and our_kinds.isdisjoint(their_kinds):  # That is why no stamps meet.
        rows = np.array([[0, 0, -1]])
    for first, second, month_seconds in np.unique(rows, axis=0):
        one, other = offered[int(first)], wanted[int(second)]
        if one is None or other is None:
            continue
        lengths = [(w.months, w.seconds) for w in (one, other)]
        if bool(one.months) != bool(other.months):  # 744h are one month, if that is January.
            lengths = [(0, month_seconds if w.months == 1 else w.seconds) for w in (one, other)]
        names = dict.fromkeys(map(window_name, (pairs.target, pairs.source)))
        if one.method != other.method or lengths[0] != lengths[1]:
            shown, cure = (one.extent, other.extent), _common_window(offered, wanted)
        elif timed and not by_end and one.end != other.end:
            shown = str(one), str(other)
            cure = "no two of them end together, so choose lead times or observations that do"
        else:
            continue
        raise ValueError(
            f"the time windows differ: {pairs.target_name} holds a {shown[1]} where {pairs.name} "
            f"holds a {shown[0]}; {cure}, or {if_stale(*names)}{overrule_advice([one, other])}"
        )


def _common_window(*sides: list[Window | None]) -> str:
    """Advise the longest window that a side keeps throughout: the other's may add up to it."""
    stated = [[each for each in side if each] for side in sides]
    if len({each.method for side in stated for each in side}) > 1:
        return "compare like with like"
    lengths = [{each.seconds for each in side} for side in stated]
    fixed = [side.pop() for side in lengths if len(side) == 1]
    return f"put both over one window, as with {totals_advice(max(fixed, default=None))}"


def _month_lengths(frame: Frame, window: xr.Variable, windows: list[Window | None]) -> xr.Variable:
    """The seconds in the calendar month before each window's end, where that matters, or -1."""
    kinds = {bool(each.months) for each in windows if each}
    valid = valid_dates(frame) if len(kinds) == 2 else None
    if valid is None:
        return xr.Variable((), -1)
    ends = window_ends(valid, window)
    begins = ends.copy(data=add_months(ends.values, np.full(ends.shape, -1), "window"))
    return xr.Variable(ends.dims, np.nan_to_num(seconds_between(begins, ends), nan=-1))


def _check_lone_window(
    window: xr.Variable, stated: Frame, silent: Frame, name: str, silent_name: str
) -> None:
    """Against values that state no window, one may not vary, nor exceed their time step."""
    lengths = of_each_window(window, lambda w: w.seconds + w.months * _SHORTEST_MONTH, np.nan)
    distinct = np.unique(lengths.values[lengths.values > 0])
    if not distinct.size:
        return
    leads, step = leads_in_seconds(stated), time_step(silent)
    from_start = leads is not None and not (abs(lengths - leads) > 0).any()
    first = next(each for each in stated_windows(stated) if each.seconds or each.months)
    spans = " to ".join(dict.fromkeys(duration_text(distinct[i]) for i in (0, -1)))
    if from_start and (distinct.size > 1 or distinct[0] > (step or DAY)):
        what = f"totals that run from the start ({spans})"
    elif distinct.size > 1:
        what = f"windows of several lengths ({spans})"
    elif step is not None and distinct[0] > step:
        what = f"a {first.extent}, longer than the other side's step of {duration_text(step)}"
    else:
        return
    raise ValueError(
        f"{name} holds {what}, and {silent_name} states no time window; put both over one with "
        f"{totals_advice(step)}, or state the window of {silent_name}, as with "
        + window_advice(Window(first.method, step or distinct[0]))
    )


def check_valid_time(
    obs: Frame, forecast: Frame, ours: TimeNames, theirs: TimeNames, names: tuple[str, str]
) -> None:
    """Raise a ValueError where the time at which a forecast meets observations would be a guess."""
    for frame, times in ((obs, ours), (forecast, theirs)):
        for dates in filter(None, (times.valid, times.start)):  # xarray reads any zone as UTC.
            check_zone(str(frame.coords[dates].encoding.get("units", "")))
    (obs_name, name), (valid, start, lead) = names, theirs
    clock = start if valid is None else valid
    if (suspect := _unrecognised_lead(obs, forecast, theirs)) is not None:
        cure = "name it 'step' and label it with durations"
        if suspect in forecast.coords:
            keys = {f"{suspect}.standard_name": "forecast_period"}
            if lead_seconds(forecast.coords[suspect]) is None:
                keys[f"{suspect}.units"] = "hours"
            cure = f"give {assume_advice(keys)}"
        raise ValueError(
            f"{suspect!r} looks like a lead of {name}, so {clock!r} may be the start or the valid "
            f"time; if it is one, {cure}, and if not, rename {clock!r} to valid_time"
        )
    several_leads = lead is not None and forecast.coords[lead].size > 1
    if several_leads and ours.start is not None and (ours.valid, ours.lead) == (None, None):
        raise ValueError(
            f"{obs_name} has a start time ({ours.start!r}) and no lead, so it cannot verify "
            f"every {lead!r}; if those are its valid times, give {assume_advice(step='0h')}"
        )
    if None not in theirs and _contradicts_itself(forecast, theirs):
        raise ValueError(
            f"{valid!r} of {name} is not its start {start!r} plus its lead {lead!r}; "
            + if_stale(valid)
        )
    dated = ours.valid is not None or ours.start == "forecast_reference_time"
    if lead is None and clock != "valid_time" and role_in(forecast, clock) == "start" and dated:
        raise ValueError(
            f"the only time of {name} is its start ({clock!r} is a forecast_reference_time) and "
            f"it has no lead; state that, as with {assume_advice(step='24h')}"
        )
    if ours.valid is None:
        return
    if (dates := _unused_dates(obs, forecast, theirs)) is not None:
        raise ValueError(
            f"{dates!r} of {name} holds dates that take no part in the pairing with {obs_name}; "
            f"name it valid_time or init_time if it is that, or {if_stale(dates)}"
        )
    if clock is None and forecast.sizes.get(lead, 0) > 1 and lead not in obs.sizes:
        raise ValueError(
            f"{name} has no start, so every {lead!r} would meet {obs_name} at the same time; "
            f"state it, as with {assume_advice(init_time='2024-01-01T00')}"
        )
    if valid is None and None not in (start, lead):
        stated = forecast.coords[start].attrs.get("standard_name") == "time"
        if stated and not forecast.coords[lead].ndim and bool(forecast.coords[lead].values):
            cure = assume_advice({f"{start}.standard_name": "forecast_reference_time"})
            raise ValueError(
                f"{start!r} of {name} has the standard name 'time' and the lead {lead!r} beside "
                f"it; if it is the start, give {cure}, and if it is the valid time, rename it "
                f"to valid_time, or {if_stale(lead)}"
            )


def _unrecognised_lead(obs: Frame, forecast: Frame, names: TimeNames) -> Hashable | None:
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


def _unused_dates(obs: Frame, forecast: Frame, names: TimeNames) -> Hashable | None:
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
    is_numpy = (valid.dtype.kind, start.dtype.kind, lead.dtype.kind) == ("M", "M", "m")
    if not is_numpy or window_of(forecast) is not None:
        return False
    stated, begun, elapsed = (each.values for each in broadcast(valid, start, lead))
    return bool(
        (abs(stated - begun - elapsed) > np.timedelta64(1, "s")).any() and (stated != begun).any()
    )
