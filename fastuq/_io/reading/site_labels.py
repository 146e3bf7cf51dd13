"""Label lists of sites so that files join by site: by identifier, or else by position."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.pieces import Coords, Piece, same_values
from fastuq._labels.keys import identifies_entries, is_running_index
from fastuq._labels.roles import GEOGRAPHIC_ROLES, GRID_ROLES, TIME_ROLES, VERTICAL_ROLES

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
    return pieces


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
