"""Label lists of sites so that files join by site: by identifier, or else by position."""

import itertools
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.pieces import Coords, Piece, same_values
from fastuq._labels.keys import identifies_entries, is_running_index
from fastuq._labels.roles import (
    GEOGRAPHIC_ROLES,
    GRID_ROLES,
    MODEL_NAMES,
    TIME_ROLES,
    VERTICAL_ROLES,
)
from fastuq._labels.sphere import FAR_KM, distance_km, in_degrees, position_names, unit_vectors
from fastuq._labels.wording import assume_advice

STATION_NAMES = ("station_id", "station_name", "site_id", "wmo_id")
_STATION_ROLES = ("timeseries_id", "station_id")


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


def identify_sites(pieces: list[Piece]) -> list[Piece]:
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
    if all(same_values(piece.coords[dim], pieces[0].coords[dim]) for piece in pieces):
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
    if all(same_values(p.coords[name], pieces[0].coords[name]) for p in pieces for name in names):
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
