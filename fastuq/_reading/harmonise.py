"""Bring the pieces of one variable to common names and grid labels, or say why not."""

from collections.abc import Hashable
from dataclasses import replace

import xarray as xr

from fastuq._labels.gather import renamed
from fastuq._labels.matching import locate
from fastuq._labels.times import holds_dates
from fastuq._labels.units import same_units, units_of
from fastuq._reading.members import member_name
from fastuq._reading.roles import GRID_ROLES, names_with_role, role_in
from fastuq._reading.source import Piece


def harmonise(pieces: list[Piece]) -> list[Piece]:
    """Give every piece the names and grid labels of the one with most dimensions."""
    lead = max(pieces, key=lambda piece: piece.array.ndim)
    result = []
    for piece in pieces:
        if piece is not lead:
            _check_units(piece, lead)
            piece = replace(piece, array=_snap_grid(_rename(piece.array, lead.array), lead.array))
        result.append(piece)
    return _label_control(result)


def _check_units(piece: Piece, lead: Piece) -> None:
    ours, theirs = units_of(piece.array), units_of(lead.array)
    if ours and theirs and not same_units(ours, theirs):
        raise ValueError(
            f"{piece.path} has {piece.array.name!r} in {ours}, but {lead.path} has it in "
            f"{theirs}; convert one of them"
        )


def _rename(array: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    taken = {None, *array.dims, *array.coords}
    if taken.issuperset([*like.dims, *like.coords]):
        return array
    pairs = [(member_name(array), member_name(like))]
    for role in ("start", "lead", "time", *GRID_ROLES):
        ours, theirs = names_with_role(array, role), names_with_role(like, role)
        if len(ours) == len(theirs) == 1:
            pairs.append((ours[0], theirs[0]))
    names = {old: new for old, new in pairs if old is not None and new not in taken}
    return array.rename(names) if names else array


def _snap_grid(array: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Take `like`'s labels where they differ only by precision or by a turn of longitude."""
    own, other = array.indexes, like.indexes
    for dim in array.dims:
        if dim not in own or dim not in other:
            continue
        ours, theirs = own[dim], other[dim]
        if ours.dtype.kind != "f" or theirs.dtype.kind != "f" or ours.equals(theirs):
            continue
        periodic = role_in(like, dim) == "longitude"
        found = locate(array[dim].variable, like[dim].variable, periodic=periodic)
        if (found >= 0).all():
            array = array.assign_coords({dim: like[dim].variable[found]})
    return array


def by_lead(pieces: list[Piece]) -> list[Piece] | None:
    """Runs from several starts, indexed by lead in place of valid time; None for anything else."""
    starts, times = (names_with_role(pieces[0].array, role) for role in ("start", "time"))
    if len(starts) != 1 or not times:
        return None
    start, time = starts[0], times[0]
    arrays = [piece.array for piece in pieces]
    if not all(start in a.coords and a[start].size == 1 and time in a.indexes for a in arrays):
        return None
    if len({a[start].item() for a in arrays}) == 1 or not holds_dates(arrays[0][time].variable):
        return None
    lead = next(iter(names_with_role(arrays[0], "lead")), "forecast_period")
    result = []
    for piece, array in zip(pieces, arrays, strict=True):
        leads = (array[time].values - array[start].values.ravel()).astype("m8[ns]")
        array = array.assign_coords({lead: (time, leads, {"standard_name": "forecast_period"})})
        if start not in array.dims:
            array = array.assign_coords({start: array[start].variable.squeeze()})
        bounds = {key: renamed(cell, {time: lead}) for key, cell in piece.bounds.items()}
        result.append(Piece(array.swap_dims({time: lead}), piece.path, bounds))
    return result


def _label_control(pieces: list[Piece]) -> list[Piece]:
    """Converters drop the member label of a control run. It is 0, if the others leave 0 free."""
    names: list[Hashable | None] = [member_name(piece.array) for piece in pieces]
    labelled = [p.array[name] for p, name in zip(pieces, names, strict=True) if name is not None]
    if len(labelled) in (0, len(pieces)):
        return pieces
    if any(labels.dtype.kind not in "fiu" or (labels == 0).any() for labels in labelled):
        return pieces
    zero = xr.Variable((), labelled[0].dtype.type(0), labelled[0].attrs)
    return [
        piece if name else replace(piece, array=piece.array.assign_coords({labelled[0].name: zero}))
        for piece, name in zip(pieces, names, strict=True)
    ]
