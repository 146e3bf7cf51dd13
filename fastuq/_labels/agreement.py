"""Once two arrays are paired, all else that both state about place and level has to agree."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.keys import (
    identifies_entries,
    is_level,
    is_running_index,
    is_site_name,
    partner_of,
)
from fastuq._labels.locating import same_labels, same_places
from fastuq._labels.pairs import Pairs
from fastuq._labels.roles import (
    PROJECTION_TEXTS,
    TIME_ROLES,
    VERTICAL_ROLES,
    is_grid_mapping,
    is_station_dim,
    lists_cases,
    names_with_role,
    role_in,
    with_role,
)
from fastuq._labels.sphere import (
    FAR_KM,
    SAME_PLACE_KM,
    distance_km,
    in_degrees,
    locate_places,
    nearest,
    position_names,
    unit_vectors,
)
from fastuq._labels.times import time_names
from fastuq._labels.wording import at_sites_advice, examples, if_stale

# Two programs' latitudes for one grid differ by this much through their rounding and datum.
_SAME_GRID_KM = 1.0
_ROUNDING = 5e-5
"""Degrees by which storing a position as float32 may move it."""
# Parameters of a grid mapping that describe the Earth, which producers round and state freely.
_FIGURE = frozenset({"earth_radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening"})
_MAPPING_WORDS = ("grid_mapping_name", "healpix_order", "indexing_scheme")
# A projection's own code stands alone, or ends its WKT. Those further in are of its parts.
_EPSG_CODE = re.compile(r'(?:epsg:|^)(\d+)$|(?:authority|id)\["epsg","?(\d+)"?\]\]$')
_NO_IDENTIFIER = ("", "none", "nan", "-9999", "-99999")


def check_agreement(pairs: Pairs) -> None:
    """Raise where paired values lie at different places or levels, and note what is doubtful."""
    source = pairs.source
    for name, coord in source.coords.items():
        if name in pairs.matched or not coord.ndim:
            continue
        kind = role_in(source, name)
        if kind == "station":
            _check_identifier(pairs, name)
        elif (
            (kind == "time" and _are_durations_matched(pairs))
            or is_level(source, name)
            or (kind in ("x", "y") and not _is_of_sites(source, coord))
        ):
            _check_axis(pairs, name)
        elif kind in (None, "x", "y", *VERTICAL_ROLES) and name not in source.sizes:
            _note_other_labels(pairs, name)
    if not _check_positions(pairs):
        _check_grid_mappings(pairs)


def note_kinds_of_level(pairs: Pairs) -> None:
    """Warn if one side is at a pressure, say, and the other at a height."""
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
            pairs.notes.append(
                f"{pairs.name} is at {name} {examples(one.ravel())} and {pairs.target_name} at "
                f"{other} {examples(two.ravel())}, which are different kinds of level"
            )


def _differences(pairs: Pairs, name: Hashable, partner: Hashable) -> tuple[Array, Array]:
    """The source's and the target's labels at the pairs where they differ."""
    ours, theirs = pairs.source.coords[name], pairs.target.coords[partner]
    one, other = pairs.labels([ours], [theirs])
    known = ~(pd.isna(one) | pd.isna(other))
    one, other = one[known], other[known]
    differ = ~same_labels(
        xr.Variable("pair", one, ours.attrs), xr.Variable("pair", other, theirs.attrs)
    )
    return one[differ], other[differ]


def _describe(pairs: Pairs, name: Hashable, one: Array, other: Array) -> str:
    return (
        f"{pairs.both} have different {name!r} labels where their other labels pair them: "
        f"{examples(one)} against {examples(other)}"
    )


def _either_is_running_index(pairs: Pairs, name: Hashable, partner: Hashable) -> bool:
    ours, theirs = pairs.source.coords[name], pairs.target.coords[partner]
    return is_running_index(name, ours) or is_running_index(partner, theirs)


def _check_identifier(pairs: Pairs, name: Hashable) -> None:
    coord, target = pairs.source.coords[name], pairs.target
    partner = name if name in target.coords else None
    if partner is None and "cf_role" in coord.attrs:
        stated = (n for n in with_role(target, "station") if "cf_role" in target.coords[n].attrs)
        partner = next(stated, None)
    # A running index that did not do the pairing says nothing about the sites.
    if partner is None or (
        name in pairs.source.sizes and _paired_by_other_label(pairs, name, partner)
    ):
        return
    one, other = _differences(pairs, name, partner)
    stated_by_both = ~(_is_blank(one) | _is_blank(other))
    if stated_by_both.any():
        problem = _describe(pairs, name, one[stated_by_both], other[stated_by_both])
        if name == partner and not is_site_name(name, coord):
            raise ValueError(f"{problem}; pair the same sites, or {if_stale(name)}")
        pairs.notes.append(f"{problem}; check that these are the same sites")


def _paired_by_other_label(pairs: Pairs, name: Hashable, partner: Hashable) -> bool:
    """Whether another label of the places did the pairing, in place of this running index."""
    along = {n for n, c in pairs.source.coords.items() if c.dims == (name,)} | {"position"}
    keys = [key for key in along & pairs.matched if role_in(pairs.source, key) not in TIME_ROLES]
    return bool(keys) and _either_is_running_index(pairs, name, partner)


def _is_blank(labels: Array) -> Array:
    return np.isin(np.char.lower(np.char.strip(labels.astype(str))), _NO_IDENTIFIER)


def _check_axis(pairs: Pairs, name: Hashable) -> None:
    partner = partner_of(name, pairs.source, pairs.target)
    if partner is None or (
        name in pairs.source.sizes and _paired_by_other_label(pairs, name, partner)
    ):
        return
    one, other = _differences(pairs, name, partner)
    if one.size:
        raise ValueError(
            f"{_describe(pairs, name, one, other)}; select the same {name}, or {if_stale(name)}"
        )


def _are_durations_matched(pairs: Pairs) -> bool:
    """Whether `time` counts from the start, as GraphCast's does, so that no date paired it."""
    valid = time_names(pairs.source).valid
    return valid is not None and pairs.source.coords[valid].dtype.kind == "m"


def _is_of_sites(frame: Frame, coord: xr.Variable) -> bool:
    return any(is_station_dim(frame, dim) for dim in coord.dims)


def _is_paired_by_order(pairs: Pairs, dim: Hashable) -> bool:
    counted = dim in pairs.matched and is_running_index(dim, pairs.source.coords[dim])
    return counted or dim in pairs.by_position


def _note_other_labels(pairs: Pairs, name: Hashable) -> None:
    """Warn if entries were paired by their order, but another of their labels differs.

    A difference alone means little: a site's height differs from that of its grid point. So this
    warns only if the labels are names or identifiers, or are the same ones in another order.
    """
    ours, theirs = pairs.source.coords[name], pairs.target.coords.get(name)
    if theirs is None or (ours.ndim, theirs.ndim) != (1, 1) or ours.chunks or theirs.chunks:
        return
    if not _is_paired_by_order(pairs, ours.dims[0]):
        return
    one, other = _differences(pairs, name, name)
    named = one.dtype.kind in "USOT" and _is_of_sites(pairs.source, ours)
    if one.size and (named or identifies_entries(name, ours) or pd.Index(other).isin(one).all()):
        pairs.notes.append(
            f"{_describe(pairs, name, one, other)}; put them in one order, or make {name!r} the "
            "labels of its dimension"
        )


def _check_positions(pairs: Pairs) -> bool:
    """Compare latitudes and longitudes that did not do the pairing. True if both sides have any."""
    source, target = pairs.source, pairs.target
    names, partners = position_names(source), position_names(target)
    shared = [axis for axis in (0, 1) if None not in (names[axis], partners[axis])]
    if "position" in pairs.matched or all(names[axis] in pairs.matched for axis in shared):
        return bool(shared)
    ours = [in_degrees(source.coords[names[axis]]) for axis in shared]
    theirs = [in_degrees(target.coords[partners[axis]]) for axis in shared]
    for axis, one, other in zip(shared, ours, theirs, strict=True):
        unlabelled = one.ndim and set(one.dims) == set(other.dims) <= pairs.by_position
        if unlabelled and not same_places(one.transpose(*other.dims), other, periodic=axis == 1):
            raise ValueError(_different_grids(pairs, names[axis], other))
    if len(shared) == 2 and _is_grid(target, theirs) and sum(c.size for c in ours) == 2:
        raise ValueError(
            f"{pairs.name} is for one site, and {pairs.target_name} for a grid; {at_sites_advice()}"
        )
    columns = pairs.labels(ours, theirs)
    halves = columns[: len(shared)], columns[len(shared) :]
    if not any((abs(one - other) > _ROUNDING).any() for one, other in zip(*halves, strict=True)):
        return True
    here, there = (_vectors(dict(zip(shared, half, strict=True))) for half in halves)
    km = distance_km(here, there)
    if not _is_grid(source, ours):
        listed = [dim for dim in ours[0].dims if role_in(source, dim) not in TIME_ROLES]
        _check_sites(pairs, here, there, km, any(_is_paired_by_order(pairs, d) for d in listed))
    elif (km > _grid_tolerance(_vectors(_on_common_dims(shared, theirs)))).any():
        raise ValueError(_different_grids(pairs, names[shared[0]], theirs[0]))
    return True


def _vectors(angles: dict[int, Array]) -> Array:
    """Unit vectors from latitudes (key 0) and longitudes (key 1), either of which may be absent."""
    return unit_vectors(angles.get(0, np.zeros(())), angles.get(1, np.zeros(())))


def _on_common_dims(axes: list[int], coords: list[xr.Variable]) -> dict[int, Array]:
    sizes = {dim: size for coord in coords for dim, size in coord.sizes.items()}
    spread = (coord.to_base_variable().set_dims(sizes).values for coord in coords)
    return dict(zip(axes, spread, strict=True))


def _is_grid(frame: Frame, positions: list[xr.Variable]) -> bool:
    dims = {dim for coord in positions for dim in coord.dims if not lists_cases(frame, dim)}
    return len(dims) > 1 and not any(is_station_dim(frame, dim) for dim in dims)


def _grid_tolerance(grid: Array) -> float:
    """A quarter of the usual step, in km, of a grid of unit vectors."""
    rows = (np.moveaxis(grid, axis, 0) for axis in range(grid.ndim - 1))
    steps = [distance_km(row[1:], row[:-1]) for row in rows]
    usual = min((float(np.median(km[km > 0])) for km in steps if (km > 0).any()), default=0.0)
    return min(max(usual / 4, _SAME_GRID_KM), FAR_KM)


def _different_grids(pairs: Pairs, name: Hashable, coord: xr.Variable) -> str:
    return (
        f"{pairs.both} have different {name!r} values on {describe_sizes(coord.sizes)}; put them "
        "on one grid, in one order"
    )


def _check_sites(pairs: Pairs, here: Array, there: Array, km: Array, by_order: bool) -> None:
    """A forecast for a site is often labelled with its grid point, so being near is enough."""
    moved = km > SAME_PLACE_KM
    if moved.sum() > 1 and 2 * (locate_places(there[moved], here[moved]) >= 0).sum() > moved.sum():
        raise ValueError(
            f"{pairs.both} have the same latitudes and longitudes, but give {moved.sum()} of them "
            "to different sites; correct the labels or the positions of one side"
        )
    if far := int((km > FAR_KM).sum()):
        pairs.notes.append(
            f"{pairs.both} put {far} of the {km.size} paired position(s) far apart, by up to "
            f"{np.nanmax(km):,.0f} km; {at_sites_advice()}"
        )
    elif by_order and moved.sum() > 1:
        closest = nearest(here[moved], there)[1][:, 0]
        if (strays := int((km[moved] > 2 * closest + SAME_PLACE_KM).sum())) > 1:
            pairs.notes.append(
                f"{pairs.both} are paired in the order of their sites, but {strays} of these lie "
                "much nearer to another than to their partner; give both sides station identifiers"
            )


def _check_grid_mappings(pairs: Pairs) -> None:
    """Equal x and y, or cells of HEALPix, are the same place only under one grid mapping."""
    ours, theirs = (
        [coord.attrs for coord in frame.coords.values() if is_grid_mapping(coord)]
        for frame in (pairs.source, pairs.target)
    )
    numbered = any(mapping.get("grid_mapping_name") == "healpix" for mapping in ours)
    if not numbered and not any(names_with_role(pairs.source, kind) for kind in ("x", "y")):
        return
    conflicts = [mapping_conflict(one, other) for one in ours for other in theirs]
    if conflicts and all(conflicts):
        raise ValueError(
            f"{pairs.both} have different grid mappings ({conflicts[0]}), so equal labels are "
            "different places; put them on one grid"
        )
    doubts = [mapping_warning(one, other) for one in ours for other in theirs]
    if doubts and all(doubts):
        pairs.notes.append(f"{pairs.both} {doubts[0]}")


def mapping_warning(one: dict[str, object], other: dict[str, object]) -> str | None:
    """What to say of two grid mappings that share neither CF's parameters, a text nor a code.

    One projection has many spellings, so texts that differ prove nothing.
    """
    if not one or not other or "grid_mapping_name" in one.keys() & other.keys():
        return None
    if not _spellings(one).isdisjoint(_spellings(other)):
        return None
    first, second = (
        next(str(side[key]) for key in (*PROJECTION_TEXTS, "grid_mapping_name") if key in side)
        for side in (one, other)
    )
    return (
        f"describe their projections differently ({first[:50]!r} against {second[:50]!r}), so "
        "equal x and y may be different places; check that they are on one grid"
    )


def _spellings(mapping: dict[str, object]) -> set[str]:
    """A grid mapping's texts without spaces or capitals, and the EPSG codes that they give."""
    texts = {"".join(str(mapping[k]).lower().split()) for k in PROJECTION_TEXTS if k in mapping}
    return texts | {code[1] or code[2] for code in map(_EPSG_CODE.search, texts) if code}


def mapping_conflict(one: dict[str, object], other: dict[str, object]) -> str | None:
    """The first parameter in which two grid mappings differ, with both values."""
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
