"""Join the pieces of each variable into one lazy array, and the variables into one dataset."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._io.reading.chunking import joined_encoding
from fastuq._io.reading.harmonise import (
    check_projections,
    check_sites_of_models,
    different_grids,
    harmonise,
    is_grid_axis,
    snap_grid,
)
from fastuq._io.reading.mosaic import Mosaic, Tile, owners
from fastuq._io.reading.pieces import Coords, Piece, is_alike, is_stated, same_values, with_attrs
from fastuq._io.reading.placement import Placement, place, place_by_file
from fastuq._labels.frame import WINDOW_LINK, Frame
from fastuq._labels.layers import LAYERS
from fastuq._labels.roles import GRID_ROLES, MODEL_NAMES, TIME_ROLES, is_grid_mapping, role
from fastuq._labels.times import valid_dates
from fastuq._labels.unread import Key, UnreadArray

_OWN_TIMES = "own_times"


def join(pieces: list[Piece], member_dim: str | None) -> Piece:
    """Place every piece by its labels. Files that repeat the same labels get a new dimension."""
    if len(pieces) == 1:
        return pieces[0]
    periods: dict[object, list[Piece]] = {}
    for piece in pieces:
        periods.setdefault(piece.other_times, []).append(piece)
    if len(periods) > 1:
        pieces = [join(each, member_dim) for each in periods.values()]
    placement = place(harmonise(pieces))
    if overlap := placement.first_overlap():
        if len(periods) > 1:
            joined = assemble(placement)
            whole = joined.variable
            once = _Repeated(placement, whole).as_variable(whole.dims, whole.attrs, {})
            return replace(joined, variable=once)
        placement = place_by_file(placement, *overlap, member_dim)
    _check_grid(placement)
    joined = _with_valid_times(assemble(placement))
    check_sites_of_models(joined)
    gaps = math.prod(placement.sizes.values()) - placement.claimed
    if gaps and placement.labels.keys().isdisjoint(MODEL_NAMES):
        warn(
            f"{pieces[0].path} and the other files leave out {gaps} combinations of "
            f"{', '.join(map(str, placement.labels))} for {joined.name!r}; they read as NaN",
            UserWarning,
        )
    return joined


def _with_valid_times(piece: Piece) -> Piece:
    """The piece with init time plus lead time as the valid time of what no file holds."""
    name, *parts = piece.times
    if None in piece.times or (known := is_stated(piece.coords[name].values)).all():
        return piece
    valid = piece.coords[name]
    added = valid_dates(Frame(piece.frame.sizes, {part: piece.coords[part] for part in parts}))
    if added is None or set(added.dims) != set(valid.dims):
        return piece
    whole = np.where(known, valid.values, added.transpose(*valid.dims).values)
    return piece.with_coords({name: valid.copy(data=whole)})


class _Repeated(UnreadArray):
    """A field that the files of every period repeat. The first read checks that they agree."""

    def __init__(self, placement: Placement, like: xr.Variable) -> None:
        self.placement, self.dims = placement, like.dims
        self.shape, self.dtype = like.shape, like.dtype

    @cached_property
    def _whole(self) -> xr.Variable:
        pieces = self.placement.pieces
        whole = self.placement.spread([piece.variable for piece in pieces], self.dims)
        if whole is None:
            raise ValueError(
                f"{pieces[0].name!r} has no time, but differs between {pieces[0].path} and the "
                "files of other times; open it from one file"
            )
        return whole

    def read(self, key: Key) -> np.ndarray:
        return self._whole[key].values.astype(self.dtype)


def _check_grid(placement: Placement) -> None:
    """Files may be tiles of one grid, but two grids are never merged into a sparse third."""
    pieces, axes = placement.pieces, list(placement.labels)
    if grid := tuple(n for n, axis in enumerate(axes) if is_grid_axis(pieces[0], axis)):
        owner = owners([piece.places for piece in pieces], placement.sizes)
        # For each case with a gap in its grid, one of its pieces, or -1 if it has none at all.
        holders = np.where(owner.min(grid) < 0, owner.max(grid), -1)
        if (number := holders.max()) >= 0:
            other = pieces[0 if number else 1]
            raise different_grids(other, pieces[number], f"{axes[grid[0]]!r} differs")


def _joined_layers(pieces: Sequence[Piece]) -> dict[str, str]:
    """The attribute that lists layers, with the entries of all the pieces."""
    texts = [str(p.variable.attrs[LAYERS]) for p in pieces if LAYERS in p.variable.attrs]
    return {LAYERS: ", ".join(dict.fromkeys(", ".join(texts).split(", ")))} if texts else {}


def assemble(placement: Placement) -> Piece:
    """The placed pieces as one."""
    pieces, axes = placement.pieces, placement.sizes
    model = max(pieces, key=lambda piece: len(piece.dims))
    new = sorted((n for n in axes if n not in model.dims), key=lambda n: n not in MODEL_NAMES)
    sizes = {dim: (model.frame.sizes | axes)[dim] for dim in (*new, *model.dims)}
    tiles = [Tile(piece.variable, piece.places) for piece in pieces]
    coords = _joined_coords(placement, [dim for dim in sizes if dim in axes])
    link = {WINDOW_LINK: model.window_name} if model.window_name in coords else {}
    encoding = joined_encoding(model.variable, tiles, sizes)
    attrs = {**model.variable.attrs, **link, **_joined_layers(pieces)}
    variable = Mosaic(tiles, sizes).as_variable(tuple(sizes), attrs, encoding)
    bounds = {name: coords.pop(name) for name in pieces[0].bounds if name in coords}
    return Piece(model.name, variable, coords, pieces[0].path, bounds)


def _joined_coords(placement: Placement, axes: list[Hashable]) -> Coords:
    """The labels of the `axes`, and the other coordinates and bounds that all the pieces have."""
    pieces, coords = placement.pieces, dict(placement.labels)
    described = [piece.coords | piece.bounds for piece in pieces]
    window = pieces[0].window_name
    if stated := next((each for each in described if window in each), None):
        unstated = xr.Variable((), "", stated[window].attrs)
        described = [{window: unstated} | each for each in described]
    for name in described[0]:
        if name not in coords and all(name in each for each in described):
            parts = [each[name] for each in described]
            coord = _join_coordinate(placement, parts, axes)
            # Points without labels are joined by position, so they must lie in the same places.
            is_bare = any(dim not in pieces[0].coords for dim in parts[0].dims)
            varies = coord is None or coord.ndim > parts[0].ndim
            if varies and is_bare and role(name, parts[0]) in GRID_ROLES:
                odd = next(i for i, part in enumerate(parts) if not _same(part, parts[0]))
                raise different_grids(pieces[0], pieces[odd], f"{name!r} differs")
            if coord is not None:
                coords[name] = coord
    return coords


def _same(one: xr.Variable, other: xr.Variable) -> bool:
    """Whether two coordinates agree, to the precision of the less precise one."""
    if one.dtype != other.dtype and one.dtype.kind == other.dtype.kind == "f":
        one, other = one.astype(np.float32), other.astype(np.float32)
    return same_values(one, other)


def _join_coordinate(
    placement: Placement, parts: list[xr.Variable], axes: list[Hashable]
) -> xr.Variable | None:
    """A secondary coordinate, over the fewest of the `axes` that determine it."""
    own = list(dict.fromkeys(dim for part in parts for dim in part.dims))
    if set(own).isdisjoint(axes) and all(_same(part, parts[0]) for part in parts[1:]):
        return parts[0]
    best, extra = None, [dim for dim in axes if dim not in own]
    for dim in list(extra):
        fewer = [other for other in extra if other != dim]
        if (simpler := placement.spread(parts, [*fewer, *own])) is not None:
            best, extra = simpler, fewer
    return placement.spread(parts, [*extra, *own]) if best is None else best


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
            having = [snap_grid(piece, having[0]) for piece in having]
            grids = {frozenset(piece.labels(name)) for piece in having if kinds & GRID_ROLES}
            if len(grids) > 1 or any(c.dims not in ((), (name,)) for c in coords):
                raise _conflict(pieces, name)
            pieces |= {piece.name: piece for piece in having} | _widen(having, name)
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
