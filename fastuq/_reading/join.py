"""Join the pieces of one variable into one lazy array."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from fastuq._reading import axes
from fastuq._reading.harmonise import by_lead, harmonise
from fastuq._reading.members import member_name
from fastuq._reading.mosaic import Mosaic, Tile
from fastuq._reading.roles import GRID_ROLES, role, role_in
from fastuq._reading.source import Piece

Places = Mapping[Hashable, np.ndarray]


def join(pieces: list[Piece], member_dim: str | None) -> Piece:
    """Place every piece by its labels. Files that repeat the same labels get a new dimension."""
    if len(pieces) == 1:
        return pieces[0]
    pieces = harmonise(pieces)
    labels, places = _place(pieces)
    if _overlap(places) and (runs := by_lead(pieces)):
        pieces = runs
        labels, places = _place(pieces)
    if overlap := _overlap(places):
        pieces = _label_by_file(pieces, places, member_dim, overlap)
        labels, places = _place(pieces)
    _check_grid(pieces, labels, places)
    joined, gaps = assemble(pieces, labels, places)
    if gaps and not any(role(name, coord) == "model" for name, coord in labels.items()):
        warnings.warn(
            f"{pieces[0].path} and the other files leave out {gaps} combinations of "
            f"{', '.join(map(str, labels))} for {joined.array.name!r}; they read as NaN",
            stacklevel=4,
        )
    return joined


def with_label(piece: Piece, name: str, label: str, **attrs: str) -> Piece:
    """Give a piece a scalar label, along which it can be joined to others."""
    if name in piece.array.dims:
        raise ValueError(f"{piece.path} already has a dimension {name!r}; open it on its own")
    return replace(piece, array=piece.array.assign_coords({name: ((), label, attrs)}))


def _place(pieces: Sequence[Piece]) -> tuple[dict[Hashable, xr.Variable], list[Places]]:
    paths = [piece.path for piece in pieces]
    labels = {}
    places: list[dict[Hashable, np.ndarray]] = [{} for _ in pieces]
    for name in axes.split_axes(pieces):
        coords = [piece.array.coords.variables[name] for piece in pieces]
        labels[name], found = axes.join_labels(name, coords, paths)
        for place, index in zip(places, found, strict=True):
            place[name] = index
    return labels, list(places)


def _overlap(places: Sequence[Places]) -> tuple[int, int] | None:
    return axes.first_overlap([list(place.values()) for place in places])


def _label_by_file(
    pieces: list[Piece], places: list[Places], member_dim: str | None, overlap: tuple[int, int]
) -> list[Piece]:
    """Label the pieces with the part of their file's name that tells the repeats apart."""
    first = pieces[0].array
    member = member_name(first)
    for dim in first.dims:
        if dim not in first.coords and role(dim, None) == "time":
            raise ValueError(
                f"{pieces[0].path} has no labels along {dim!r}, so the files could be periods or "
                "models; add the times, or name the models with --model NAME=GLOB"
            )
    for names in axes.name_variants([piece.path for piece in pieces]):
        groups: dict[str, list[Places]] = {}
        for name, place in zip(names, places, strict=True):
            groups.setdefault(name, []).append(place)
        if not _are_alternatives(list(groups.values()), member, first):
            continue
        if member is None and (member_dim or axes.look_like_members(groups)):
            dim, attrs = member_dim or "member", {"standard_name": "realization"}
        else:
            dim, attrs = "model", {}
        if dim not in first.coords:
            return [with_label(p, dim, n, **attrs) for p, n in zip(pieces, names, strict=True)]
    one, other = (pieces[number].path for number in overlap)
    raise ValueError(
        f"{one} and {other} overlap: both hold {first.name!r} for some of the same labels. Leave "
        "one out or, if they are different models, name them with --model NAME=GLOB "
        "({name: paths} in Python)"
    )


def _are_alternatives(groups: list[list[Places]], member: Hashable, first: xr.DataArray) -> bool:
    """Whether no group overlaps itself, and all cover the same cases with members of their own."""
    if any(_overlap(group) for group in groups):
        return False
    # A difference of grid has its own message.
    cases = [a for a in groups[0][0] if a != member and role_in(first, a) not in GRID_ROLES]
    return all(
        len({frozenset(np.concatenate([place[axis] for place in group])) for group in groups}) == 1
        for axis in cases
    )


def _check_grid(
    pieces: Sequence[Piece], labels: Mapping[Hashable, xr.Variable], places: Sequence[Places]
) -> None:
    """Files may be tiles of one grid, but two grids are never merged into a sparse third."""
    grid = [name for name, coord in labels.items() if role(name, coord) in GRID_ROLES]
    covered: dict[tuple[bytes, ...], int] = {}
    cases = [
        tuple(np.sort(index).tobytes() for name, index in place.items() if name not in grid)
        for place in places
    ]
    for case, place in zip(cases, places, strict=True):
        covered[case] = covered.get(case, 0) + int(np.prod([place[name].size for name in grid]))
    whole = np.prod([labels[name].size for name in grid])
    for case, piece in zip(cases, pieces, strict=True):
        if covered[case] < whole:
            other = pieces[piece is pieces[0]]
            raise ValueError(_different_grids(piece, other, grid[0]))


def _different_grids(one: Piece, other: Piece, name: Hashable) -> str:
    return (
        f"{one.path} and {other.path} are on different grids ({name!r} differs); "
        "regrid one of them first"
    )


def assemble(
    pieces: Sequence[Piece], labels: Mapping[Hashable, xr.Variable], places: Sequence[Places]
) -> tuple[Piece, int]:
    """Lay pieces out along `labels`. Also gives the number of cells that none of them fills."""
    lead = max(pieces, key=lambda piece: piece.array.ndim).array
    new = [name for name in labels if name not in lead.dims]
    new.sort(key=lambda name: role(name, labels[name]) != "model")
    sizes = {d: labels[d].size if d in labels else lead.sizes[d] for d in (*new, *lead.dims)}
    tiles = [Tile(p.array.variable, place) for p, place in zip(pieces, places, strict=True)]
    mosaic = Mosaic(tiles, sizes)
    chunks = dict.fromkeys(new, 1) | dict(lead.sizes) | lead.encoding.get("preferred_chunks", {})
    encoding = {
        "preferred_chunks": {dim: chunks[dim] for dim in sizes},
        "contiguous": is_contiguous(lead),
    }
    variable = mosaic.as_variable(tuple(sizes), lead.attrs, encoding)

    described = [{**piece.array.coords.variables, **piece.bounds} for piece in pieces]
    coords = dict(labels)
    for name in described[0]:
        if name not in labels and all(name in each for each in described):
            parts = [each[name] for each in described]
            coord = _join_coordinate(parts, places, {d: sizes[d] for d in sizes if d in labels})
            _check_position(name, coord, parts, pieces)
            if coord is not None:
                coords[name] = coord
    bounds = {name: coords.pop(name) for name in pieces[0].bounds if name in coords}
    array = xr.Dataset({lead.name: variable}, coords)[lead.name]
    return Piece(array, pieces[0].path, bounds), mosaic.gaps


def is_contiguous(array: xr.DataArray) -> bool:
    """Whether any slice can be read without decoding what lies around it."""
    return array.encoding.get("contiguous", "preferred_chunks" not in array.encoding)


def _check_position(
    name: Hashable, coord: xr.Variable | None, parts: list[xr.Variable], pieces: Sequence[Piece]
) -> None:
    """Points without labels are joined by position, so they must lie in the same places."""
    bare = [dim for dim in parts[0].dims if dim not in pieces[0].array.coords]
    if (
        bare
        and role(name, parts[0]) in GRID_ROLES
        and (coord is None or coord.ndim > parts[0].ndim)
    ):
        odd = next(i for i, part in enumerate(parts) if not _same(part, parts[0]))
        raise ValueError(_different_grids(pieces[0], pieces[odd], name))


def _same(one: xr.Variable, other: xr.Variable) -> bool:
    if set(one.dims) != set(other.dims):
        return False
    other = other.transpose(*one.dims)
    if one.dtype != other.dtype and one.dtype.kind == other.dtype.kind == "f":
        one, other = one.astype(np.float32), other.astype(np.float32)
    return one.equals(other)


def _join_coordinate(
    parts: list[xr.Variable], places: Sequence[Places], joined: Mapping[Hashable, int]
) -> xr.Variable | None:
    """A secondary coordinate, over the fewest joined dimensions that determine it."""
    own = list(dict.fromkeys(dim for part in parts for dim in part.dims))
    if not joined.keys() & set(own) and all(_same(part, parts[0]) for part in parts[1:]):
        return parts[0]
    extra = [dim for dim in joined if dim not in own]
    best = _spread(parts, places, joined, [*extra, *own])
    for dim in list(extra):
        fewer = [other for other in extra if other != dim]
        if (simpler := _spread(parts, places, joined, [*fewer, *own])) is not None:
            best, extra = simpler, fewer
    return best


def _spread(
    parts: list[xr.Variable],
    places: Sequence[Places],
    joined: Mapping[Hashable, int],
    dims: list[Hashable],
) -> xr.Variable | None:
    """The parts laid out over `dims`; None where two of them disagree about a cell."""
    sizes = {dim: size for part in parts for dim, size in part.sizes.items()} | dict(joined)
    shape = [sizes[dim] for dim in dims]
    try:
        values = np.zeros(shape, np.result_type(*{part.dtype for part in parts}))
    except TypeError:
        return None
    filled = np.zeros(shape, bool)
    for part, place in zip(parts, places, strict=True):
        cells = np.ix_(*(place.get(dim, np.arange(sizes[dim])) for dim in dims))
        old, new = values[cells], part.to_base_variable().set_dims(dims).values
        if (filled[cells] & (old != new) & (old == old)).any():
            return None
        values[cells], filled[cells] = new, True
    variable = xr.Variable(dims, values, parts[0].attrs)
    if not filled.all():
        variable = variable.where(xr.Variable(dims, filled))
    return xr.Variable(dims, variable.values, parts[0].attrs, parts[0].encoding)
