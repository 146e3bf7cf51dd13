"""Bring the pieces of one variable to common names and labels, or say why they do not fit."""

import itertools

import xarray as xr

from fastuq._io.reading.members import member_name
from fastuq._io.reading.pieces import Piece, same_values
from fastuq._io.reading.site_labels import identify_sites
from fastuq._labels.agreement import mapping_conflict
from fastuq._labels.description import Description, compare
from fastuq._labels.keys import is_level
from fastuq._labels.locating import locate
from fastuq._labels.roles import GRID_ROLES, VERTICAL_ROLES, is_grid_mapping, names_with_role
from fastuq._labels.sphere import position_names
from fastuq._labels.units import same_units, units_of
from fastuq._labels.wording import assume_advice

_RENAMED_ROLES = ("station", *sorted(GRID_ROLES | VERTICAL_ROLES))


def harmonise(pieces: list[Piece]) -> list[Piece]:
    """Give every piece the names and grid labels of the one with most dimensions."""
    model = max(pieces, key=lambda piece: len(piece.dims))
    pieces = [_snap_grid(_rename(piece, model), model) for piece in pieces]
    _compare_descriptions(pieces)
    for piece in pieces:
        _check_label_units(piece, model)
        _check_times(piece, model)
    check_projections(pieces)
    _check_levels(pieces)
    return _label_control(identify_sites(pieces))


def _compare_descriptions(pieces: list[Piece]) -> None:
    """Compare each way in which the files describe the variable with each other way."""
    described = (Description(f"{p.name!r} in {p.path}", p.variable.attrs, p.frame) for p in pieces)
    distinct = {(each.units, *each.compared_attributes().items()): each for each in described}
    for one, other in itertools.combinations(distinct.values(), 2):
        compare(one, other, "joined")


def _rename(piece: Piece, like: Piece) -> Piece:
    taken = {None, *piece.dims, *piece.coords}
    if taken.issuperset([*like.dims, *like.coords]):
        return piece
    pairs = [(member_name(piece.frame), member_name(like.frame))]
    pairs += zip(piece.times, like.times, strict=True)
    for kind in _RENAMED_ROLES:
        ours, theirs = names_with_role(piece.frame, kind), names_with_role(like.frame, kind)
        if len(ours) == len(theirs) == 1:
            pairs.append((ours[0], theirs[0]))
    return piece.renamed({old: new for old, new in pairs if old is not None and new not in taken})


def _snap_grid(piece: Piece, like: Piece) -> Piece:
    """Take `like`'s labels where they differ only by precision, unit or a turn of longitude."""
    for dim in piece.dims:
        if dim not in piece.coords or dim not in like.coords or dim not in like.dims:
            continue
        ours, theirs = piece.coords[dim], like.coords[dim]
        if ours.dtype.kind != "f" or theirs.dtype.kind != "f" or same_values(ours, theirs):
            continue
        found = locate(ours, theirs, periodic=like.role(dim) == "longitude")
        if (found >= 0).all():
            piece = piece.with_coords({dim: theirs[found]})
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
