"""Put variables that may have different steps, levels or members into one dataset."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from fastuq._reading.axes import join_labels
from fastuq._reading.join import assemble
from fastuq._reading.roles import GRID_ROLES, TIME_ROLES, role, role_in
from fastuq._reading.source import Piece


def merge(pieces: Mapping[str, Piece]) -> xr.Dataset:
    """Widen each variable, with NaN, to the labels of all.

    A dataset's scalar coordinates apply to every variable, so one that belongs to some variables
    only, such as the height of the 2 m temperature, becomes their attribute.
    """
    pieces = dict(pieces)
    for name in dict.fromkeys(name for p in pieces.values() for name in p.array.coords):
        having = {key: p for key, p in pieces.items() if name in p.array.coords}
        coords = [piece.array.coords.variables[name] for piece in having.values()]
        agree = all(coord.equals(coords[0]) for coord in coords)
        first = next(iter(having.values())).array
        if len({role(name, coord) for coord in coords}) > 1:
            raise ValueError(_conflict(pieces, name))
        is_axis = any(coord.dims == (name,) for coord in coords)
        if not agree and (is_axis or role_in(first, name) in ("start", "lead", "member")):
            if role_in(first, name) in GRID_ROLES or any(
                c.dims not in ((), (name,)) for c in coords
            ):
                raise ValueError(_conflict(pieces, name))
            pieces |= _widen(having, name)
        elif not any(coord.ndim for coord in coords) and role_in(first, name) not in TIME_ROLES:
            is_shared = agree and len(having) == len(pieces)
            if not is_shared and not _is_mapping(coords[0]):
                pieces |= {key: _to_attribute(piece, name) for key, piece in having.items()}
    return _as_dataset(pieces)


def _is_mapping(coord: xr.Variable) -> bool:
    return "grid_mapping_name" in coord.attrs or "crs_wkt" in coord.attrs


def _conflict(pieces: Mapping[str, Piece], name: Hashable) -> str:
    return (
        f"{next(iter(pieces.values())).path}: the variables {', '.join(pieces)} differ in "
        f"{name!r}; choose among them with --var (var= in Python)"
    )


def _widen(pieces: Mapping[str, Piece], name: Hashable) -> dict[str, Piece]:
    coords = [piece.array.coords.variables[name] for piece in pieces.values()]
    labels, places = join_labels(name, coords, [piece.path for piece in pieces.values()])
    return {
        key: assemble([piece], {name: labels}, [{name: place}])[0]
        for (key, piece), coord, place in zip(pieces.items(), coords, places, strict=True)
        if not coord.equals(labels)
    }


def _to_attribute(piece: Piece, name: Hashable) -> Piece:
    value = piece.array[name].values
    label = value.item() if value.dtype.kind in "fiu" else str(value)
    return replace(piece, array=piece.array.drop_vars([name]).assign_attrs({str(name): label}))


def _as_dataset(pieces: Mapping[str, Piece]) -> xr.Dataset:
    coords: dict[Hashable, xr.Variable] = {}
    sizes: dict[Hashable, int] = {}
    for piece in pieces.values():
        for dim, size in piece.array.sizes.items():
            if sizes.setdefault(dim, size) != size:
                raise ValueError(_conflict(pieces, dim))
        for name, coord in {**piece.array.coords.variables, **piece.bounds}.items():
            if not coords.setdefault(name, coord).equals(coord):
                coords[name] = _reconcile(pieces, name, coords[name], coord)
    return xr.Dataset({key: piece.array.variable for key, piece in pieces.items()}, coords)


def _reconcile(
    pieces: Mapping[str, Piece], name: Hashable, one: xr.Variable, other: xr.Variable
) -> xr.Variable:
    """One secondary coordinate from two. Only valid time may differ: it is start plus lead."""
    for piece in pieces.values():
        array = piece.array
        parts = [array[c].variable for c in array.coords if role_in(array, c) in ("start", "lead")]
        if name in array.coords and role_in(array, name) == "time" and len(parts) == 2:
            start, lead = sorted(parts, key=lambda part: part.dtype.kind == "m")
            if np.issubdtype(lead.dtype, np.timedelta64):
                valid = start.to_base_variable() + lead.to_base_variable()
                return xr.Variable(valid.dims, valid.values, one.attrs)
    if one.broadcast_equals(other):
        return max(one, other, key=lambda coord: coord.ndim)
    raise ValueError(_conflict(pieces, name))
