"""Bring the pieces of one variable to common names and labels, or say why they do not fit."""

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.pieces import Coords, Piece, is_alike, member_name, same_values
from fastuq._labels.agreement import mapping_conflict
from fastuq._labels.description import Description, compare
from fastuq._labels.keys import identifies_entries, is_level, is_running_index
from fastuq._labels.locating import locate
from fastuq._labels.roles import (
    GEOGRAPHIC_ROLES,
    GRID_ROLES,
    MODEL_NAMES,
    TIME_ROLES,
    VERTICAL_ROLES,
    is_grid_mapping,
    names_with_role,
)
from fastuq._labels.sphere import FAR_KM, distance_km, position_names, unit_vectors
from fastuq._labels.units import in_degrees, same_units, units_of
from fastuq._labels.wording import assume_advice

STATION_NAMES = ("station_id", "station_name", "site_id", "wmo_id")
_STATION_ROLES = ("timeseries_id", "station_id")
_RENAMED_ROLES = ("station", *sorted(GRID_ROLES | VERTICAL_ROLES))


def harmonise(pieces: list[Piece]) -> list[Piece]:
    """Give every piece the names and grid labels of the one with most dimensions."""
    model = max(pieces, key=lambda piece: len(piece.dims))
    pieces = [snap_grid(_rename(piece, model), model) for piece in pieces]
    _compare_descriptions(pieces)
    for piece in pieces:
        _check_label_units(piece, model)
        _check_times(piece, model)
    check_projections(pieces)
    _check_levels(pieces)
    return _label_control(_identify_sites(pieces))


def _compare_descriptions(pieces: list[Piece]) -> None:
    """Compare each way in which the files describe the variable with each other way."""
    described = (Description(f"{p.name!r} in {p.path}", p.variable.attrs, p.frame) for p in pieces)
    distinct = {(each.units, *each.compared_attributes().items()): each for each in described}
    for one, other in itertools.combinations(distinct.values(), 2):
        compare(one, other, "joined")


def _rename(piece: Piece, like: Piece) -> Piece:
    ours, theirs = ({*each.dims, *each.coords} for each in (piece, like))
    if ours == theirs or (ours > theirs and piece.times == like.times):
        return piece
    pairs = [(member_name(piece.frame), member_name(like.frame))]
    pairs += zip(piece.times, like.times, strict=True)
    if piece.times.start and piece.times.valid == like.times.start:  # `time` has to make way.
        pairs.append((piece.times.valid, like.times.valid or "valid_time"))
    for kind in _RENAMED_ROLES:
        old, new = names_with_role(piece.frame, kind), names_with_role(like.frame, kind)
        if len(old) == len(new) == 1:
            pairs.append((old[0], new[0]))
    names = {old: new for old, new in pairs if None not in (old, new)}
    while blocked := [old for old, new in names.items() if new in ours - names.keys()]:
        del names[blocked[0]]
    return piece.renamed(names)


def snap_grid(piece: Piece, like: Piece) -> Piece:
    """Take `like`'s labels where they differ only by precision, unit or a turn of longitude.

    Grid points that match are the same cells, so they take its bounds too.
    """
    for dim in piece.dims:
        if dim not in piece.coords or dim not in like.coords or dim not in like.dims:
            continue
        ours, theirs = piece.coords[dim], like.coords[dim]
        name = theirs.encoding.get("bounds") if like.role(dim) in GRID_ROLES else None
        has_bounds = name in piece.bounds and name in like.bounds
        same_bounds = not has_bounds or same_values(piece.bounds[name], like.bounds[name])
        are_floats = ours.dtype.kind == theirs.dtype.kind == "f"
        if not are_floats or (same_bounds and same_values(ours, theirs)):
            continue
        found = locate(ours, theirs, periodic=like.role(dim) == "longitude")
        if (found >= 0).all():
            bounds = {name: like.bounds[name].isel({dim: found})} if has_bounds else {}
            piece = replace(piece.with_coords({dim: theirs[found]}), bounds=piece.bounds | bounds)
    return piece


def _check_label_units(piece: Piece, like: Piece) -> None:
    """Levels and leads are joined as plain numbers, and so must have the same units."""
    for name in piece.coords.keys() & like.coords.keys():
        if piece.role(name) not in (*VERTICAL_ROLES, "lead"):
            continue
        ours, theirs = units_of(piece.coords[name]), units_of(like.coords[name])
        if ours and theirs and not same_units(ours, theirs):
            raise ValueError(
                f"{piece.path} has {name!r} in {ours}, but {like.path} has it in {theirs}; "
                "convert one of them"
            )


def _check_times(piece: Piece, like: Piece) -> None:
    """A label that only some files have is dropped, which must not change any valid time."""
    ours, theirs = piece.times, like.times
    if ours == theirs or (ours.valid is not None and ours.valid == theirs.valid):
        return
    if ours[1:] == theirs[1:] and None not in ours[1:]:
        return
    stated = [" and ".join(repr(name) for name in t if name) or "nothing" for t in (ours, theirs)]
    raise ValueError(
        f"{piece.path} and {like.path} cannot be joined: one gives the time of {piece.name!r} by "
        f"{stated[0]}, and the other by {stated[1]}; open them separately"
    )


def _check_levels(pieces: list[Piece]) -> None:
    """Levels that not all the files have are dropped. A mere height, as of 2 m, is often unsaid."""
    kinds = {
        frozenset(piece.role(name) for name in piece.coords if is_level(piece.frame, name)): piece
        for piece in pieces
    }
    for (ours, one), (theirs, other) in itertools.permutations(kinds.items(), 2):
        if not ours or not ours.isdisjoint(theirs) or (ours == {"height"} and not theirs):
            continue
        first, second = (
            next((n for n in p.coords if is_level(p.frame, n)), None) for p in (one, other)
        )
        cure = assume_advice({str(name): "none" for name in (first, second) if name})
        raise ValueError(
            f"{one.path} has {one.name!r} on levels of {first!r}, but {other.path} on "
            f"{f'levels of {second!r}' if second else 'no stated level'}; open them separately "
            f"or, if they are at one level, remove the labels with {cure}"
        )


def check_projections(pieces: list[Piece]) -> None:
    """Equal x and y are other places under another projection."""
    stated = [
        (piece, mapping.attrs)
        for piece in pieces
        if (mapping := next(filter(is_grid_mapping, piece.coords.values()), None)) is not None
    ]
    for (one, ours), (other, theirs) in itertools.pairwise(stated):
        has_positions = None not in (*position_names(one.frame), *position_names(other.frame))
        if conflict := mapping_conflict(theirs, ours, has_positions=has_positions):
            raise different_grids(other, one, conflict)


def different_grids(one: Piece, other: Piece, difference: str) -> ValueError:
    """The error for two files whose points lie in other places."""
    return ValueError(
        f"{one.path} and {other.path} are on different grids ({difference}); "
        "regrid one of them first"
    )


def _label_control(pieces: list[Piece]) -> list[Piece]:
    """Converters drop the member label of a control run. It is 0, if the others leave 0 free."""
    names = [member_name(piece.frame) for piece in pieces]
    labelled = [(n, p.coords[n]) for p, n in zip(pieces, names, strict=True) if n is not None]
    if len(labelled) in (0, len(pieces)):
        return pieces
    if any(labels.dtype.kind not in "fiu" or (labels.values == 0).any() for _, labels in labelled):
        return pieces
    member, labels = labelled[0]
    zero = {member: xr.Variable((), labels.dtype.type(0), labels.attrs)}
    return [p if name else p.with_coords(zero) for p, name in zip(pieces, names, strict=True)]


# Lists of sites join by identifier, or else by position.


def _identifiers(coords: Coords, others: Iterable[Hashable] = ()) -> dict[Hashable, xr.Variable]:
    """For each dimension of stations, the best coordinate that tells them all apart.

    CF's identifiers come first, then those with the usual names, then `others`.
    """
    stated = [name for name, c in coords.items() if c.attrs.get("cf_role") in _STATION_ROLES]
    found: dict[Hashable, xr.Variable] = {}
    for name in [*stated, *(name for name in STATION_NAMES if name in coords), *others]:
        ids = coords[name]
        if ids.ndim == 1 and ids.dims[0] not in found and pd.Index(ids.values).is_unique:
            found[ids.dims[0]] = xr.Variable(ids.dims, ids.values)
    return found


def label_stations(coords: Coords) -> Coords:
    """Label a bare station dimension with its identifiers, so that files match by station."""
    return coords | {d: ids for d, ids in _identifiers(coords).items() if d not in coords}


def _identify_sites(pieces: list[Piece]) -> list[Piece]:
    """The pieces of one variable, relabelled where each file merely counts its own sites."""
    for dim in pieces[0].dims:
        if all(_is_numbered(piece, dim) for piece in pieces):
            if identified := _by_identifier(pieces, dim) or _by_position(pieces, dim):
                pieces = identified
            elif pieces[0].role(dim) not in ("member", *TIME_ROLES):
                _check_order(pieces, dim)
        if pieces[0].role(dim) == "station" and all(dim in piece.coords for piece in pieces):
            pieces = _spelt_alike(pieces, dim)
    return pieces


def _spelt_alike(pieces: list[Piece], dim: Hashable) -> list[Piece]:
    """The pieces with one spelling for 433 and 00433, unless some file tells two such apart."""
    if is_alike(pieces, dim):
        return pieces
    labels = [piece.labels(dim) for piece in pieces]
    kinds = {each.dtype.kind for each in labels}
    if "U" not in kinds or not kinds <= set("Uiu"):
        return pieces
    texts = [each.astype(str) for each in labels]
    keys = [np.where(np.char.isdecimal(each), np.char.lstrip(each, "0"), each) for each in texts]
    if any(np.unique(each).size < each.size for each in keys):
        return pieces
    pairs = set(zip(np.concatenate(keys).tolist(), np.concatenate(texts).tolist(), strict=True))
    longest = dict(sorted(pairs, key=lambda pair: len(pair[1])))
    result = []
    for piece, own in zip(pieces, keys, strict=True):
        old = piece.coords[dim]
        spelt = np.array([longest[key] for key in own.tolist()], str).reshape(old.shape)
        result.append(piece.with_coords({dim: xr.Variable(old.dims, spelt, old.attrs)}))
    return result


def check_sites_of_models(joined: Piece) -> None:
    """Each model may label a site with its own grid point, but not with another place."""
    names = [name for name in position_names(joined.frame) if name is not None]
    sizes = {dim: size for name in names for dim, size in joined.coords[name].sizes.items()}
    model = next((dim for dim in sizes if dim in MODEL_NAMES), None)
    if len(names) < 2 or model is None:
        return
    angles = (in_degrees(joined.coords[n]).set_dims({model: sizes[model]} | sizes) for n in names)
    places = unit_vectors(*(angle.values for angle in angles))
    km = np.array([distance_km(one, other) for one, other in itertools.combinations(places, 2)])
    if (km > 2 * FAR_KM).any():
        raise ValueError(
            f"{joined.path} and the other models put a site of one name {np.nanmax(km):,.0f} km "
            "apart; open them separately or, if it is one site, give "
            + assume_advice(dict.fromkeys(map(str, names), "none"))
        )


def _check_order(pieces: list[Piece], dim: Hashable) -> None:
    """Raise if files that are joined in the order of `dim` have a label in different orders."""
    first = pieces[0]
    for name, coord in first.coords.items():
        kind = first.role(name)
        if name == dim or coord.dims != (dim,) or kind not in (None, "x", "y", *VERTICAL_ROLES):
            continue
        for piece in pieces[1:]:
            other = piece.coords.get(name, coord)
            if other.sizes != coord.sizes or same_values(coord, other):
                continue
            differ = coord.values != other.values
            moved = pd.Index(other.values[differ]).isin(coord.values[differ])
            if moved.all() or (moved.any() and identifies_entries(name, coord)):
                raise ValueError(
                    f"{first.path} and {piece.path} are joined in the order of {dim!r}, but have "
                    f"{name!r} in different orders; make that the labels of its dimension, or give "
                    "it the attribute cf_role='timeseries_id'"
                )


def _is_numbered(piece: Piece, dim: Hashable) -> bool:
    """Whether a dimension's labels say nothing: it has none, or the file counts its own entries."""
    return dim in piece.dims and (
        dim not in piece.coords or is_running_index(dim, piece.coords[dim])
    )


def _by_identifier(pieces: list[Piece], dim: Hashable) -> list[Piece] | None:
    """The pieces with their identifiers as the labels of `dim`. None if any lacks them."""
    found = []
    for piece in pieces:
        others = [name for name in piece.coords if name != dim and piece.role(name) == "station"]
        if (ids := _identifiers(piece.coords, others).get(dim)) is None:
            return None
        found.append(ids)
    if all(same_values(ids, found[0]) for ids in found):
        return pieces
    return [piece.with_coords({dim: ids}) for piece, ids in zip(pieces, found, strict=True)]


def _by_position(pieces: list[Piece], dim: Hashable) -> list[Piece] | None:
    """The pieces with one numbering of all their sites. None unless they list different ones."""
    names = _position_names(pieces[0], dim)
    if not names or any(_position_names(piece, dim) != names for piece in pieces):
        return None
    if all(is_alike(pieces, name) for name in names):
        return None
    positions = {name: np.concatenate([piece.labels(name) for piece in pieces]) for name in names}
    # In steps of about ten metres, which is more than rounding to float32 moves a site.
    latitude, longitude = (np.round(each.astype(float) * 1e4) for each in positions.values())
    numbers = pd.factorize(latitude * 1e7 + longitude % 360e4)[0]
    labels = np.split(numbers, np.cumsum([piece.frame.sizes[dim] for piece in pieces])[:-1])
    if (numbers < 0).any() or any(np.unique(each).size < each.size for each in labels):
        return None
    if all(np.array_equal(each, labels[0]) for each in labels):
        return None
    first = np.unique(numbers, return_index=True)[1]
    result = []
    for piece, own in zip(pieces, labels, strict=True):
        coords = {
            n: piece.coords[n].copy(data=values[first[own]]) for n, values in positions.items()
        }
        result.append(piece.with_coords({dim: xr.Variable([dim], own), **coords}))
    return result


def _position_names(piece: Piece, dim: Hashable) -> list[Hashable]:
    """The latitude and the longitude of a list of sites. Empty if `dim` is no such list."""
    along = {piece.role(name): name for name, c in piece.coords.items() if c.dims == (dim,)}
    return [along["latitude"], along["longitude"]] if along.keys() >= GEOGRAPHIC_ROLES else []


def is_grid_axis(piece: Piece, name: Hashable) -> bool:
    """Whether `name` is an axis of a grid, or numbers a grid's cells, as against stations."""
    if piece.role(name) is not None:
        return piece.role(name) in GRID_ROLES
    has_stations = any(
        piece.role(n) == "station" and c.dims == (name,) for n, c in piece.coords.items()
    )
    is_count = is_running_index(name, piece.coords[name])
    return is_count and not has_stations and bool(_position_names(piece, name))
