"""Put variables that may have different steps, levels or members into one dataset."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._io.reading.harmonise import check_projections
from fastuq._io.reading.join import assemble
from fastuq._io.reading.pieces import Coords, Piece, is_alike, is_stated, same_values, with_attrs
from fastuq._io.reading.placement import Placement
from fastuq._labels.roles import GRID_ROLES, TIME_ROLES, is_grid_mapping, role

_OWN_TIMES = "own_times"


def merge(pieces: Mapping[str, Piece]) -> tuple[dict[str, xr.Variable], Coords]:
    """The fields and the coordinates of one dataset. Each field is widened, with NaN, to fit.

    A dataset's scalar coordinates apply to every variable, so one that belongs to some variables
    only, such as the height of the 2 m temperature, becomes their attribute.
    """
    pieces = dict(pieces)
    for name in dict.fromkeys(name for piece in pieces.values() for name in piece.coords):
        having = [piece for piece in pieces.values() if name in piece.coords]
        coords = [piece.coords[name] for piece in having]
        kinds = {role(name, coord) for coord in coords}
        if len(kinds) > 1:
            raise _conflict(pieces, name)
        if is_mapping := any(map(is_grid_mapping, coords)):  # Only the first is kept.
            check_projections(having)
        agree = is_alike(having, name)
        is_axis = any(coord.dims == (name,) for coord in coords)
        if not agree and (is_axis or kinds & {"start", "lead", "member"}):
            if kinds & GRID_ROLES or any(c.dims not in ((), (name,)) for c in coords):
                raise _conflict(pieces, name)
            pieces |= _widen(having, name)
        elif not any(coord.ndim for coord in coords) and not kinds & {*TIME_ROLES, "window"}:
            is_shared = agree and len(having) == len(pieces)
            if not is_shared and not is_mapping:
                pieces |= {piece.name: _to_attribute(piece, name) for piece in having}
    return {key: piece.variable for key, piece in pieces.items()}, _common_coords(pieces)


def _conflict(pieces: Mapping[str, Piece], name: Hashable) -> ValueError:
    return ValueError(
        f"{next(iter(pieces.values())).path}: the variables {', '.join(pieces)} differ in "
        f"{name!r}; choose among them with {advice('var=', '--var')}"
    )


def _widen(pieces: list[Piece], name: Hashable) -> dict[str, Piece]:
    placement, widened = Placement(pieces), {}
    placement.add(name)
    for piece in placement.pieces:
        if not same_values(piece.coords[name], placement.labels[name]):
            wide = assemble(Placement([piece], placement.labels))
            widened[piece.name] = wide
            own = {name: piece.coords[name].values} if piece.role(name) in TIME_ROLES else {}
            wide.variable.encoding[_OWN_TIMES] = piece.variable.encoding.get(_OWN_TIMES, {}) | own
    return widened


def at_own_times(field: xr.DataArray) -> xr.DataArray:
    """A variable of a merged dataset, less the times that only the other variables have.

    ERA5's analyses and its totals, which come from forecasts, would otherwise each have several
    entries for one valid time.
    """
    for dim, labels in field.encoding.get(_OWN_TIMES, {}).items():
        if dim in field.dims and (own := np.flatnonzero(np.isin(field[dim], labels))).size:
            field = field.isel({dim: own if labels.ndim else own[0]})
    return field


def _to_attribute(piece: Piece, name: Hashable) -> Piece:
    value = piece.coords[name].values
    label = value.item() if value.dtype.kind in "fiu" else str(value)
    coords = {key: coord for key, coord in piece.coords.items() if key != name}
    return replace(piece, variable=with_attrs(piece.variable, {str(name): label}), coords=coords)


def _common_coords(pieces: Mapping[str, Piece]) -> Coords:
    coords: Coords = {}
    sizes: dict[Hashable, int] = {}
    for piece in pieces.values():
        for dim, size in piece.frame.sizes.items():
            if sizes.setdefault(dim, size) != size:
                raise _conflict(pieces, dim)
        for name, coord in (piece.coords | piece.bounds).items():
            if not same_values(coords.setdefault(name, coord), coord):
                coords[name] = _reconcile(pieces, name, coords[name], coord)
    return coords


def _reconcile(
    pieces: Mapping[str, Piece], name: Hashable, one: xr.Variable, other: xr.Variable
) -> xr.Variable:
    """One secondary coordinate from two, which must agree wherever both state a label.

    Valid time is the exception, since widening leaves it behind: it is init time plus lead time.
    """
    for piece in pieces.values():
        parts = [c for key, c in piece.coords.items() if piece.role(key) in ("start", "lead")]
        if name in piece.coords and piece.role(name) == "time" and len(parts) == 2:
            start, lead = sorted(parts, key=lambda part: part.dtype.kind == "m")
            if lead.dtype.kind == "m":
                valid = start + lead
                return xr.Variable(valid.dims, valid.values, one.attrs)
    kinds = {one.dtype.kind, other.dtype.kind}
    if len(kinds) == 1 or kinds <= set("fiu"):
        sizes = {**max(one, other, key=lambda coord: coord.ndim).sizes, **one.sizes, **other.sizes}
        first, second = (coord.set_dims(sizes).values for coord in (one, other))
        if not (is_stated(first) & is_stated(second) & (first != second)).any():
            values = np.where(is_stated(first), first, second)
            return xr.Variable(tuple(sizes), values, one.attrs, one.encoding)
    raise _conflict(pieces, name)
