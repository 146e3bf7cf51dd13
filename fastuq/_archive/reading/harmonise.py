"""Bring the pieces of one variable to common names and grid labels, or say why not."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from fastuq._archive.reading.members import member_name
from fastuq._archive.reading.roles import GRID_ROLES, role_in, with_role
from fastuq._archive.reading.source import Piece

# Labels closer than this share of the grid step are one label.
_GRID_TOLERANCE = 1e-3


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
    ours, theirs = piece.array.attrs.get("units"), lead.array.attrs.get("units")
    if ours and theirs and ours != theirs:
        raise ValueError(
            f"{piece.path} has {piece.array.name!r} in {ours}, but {lead.path} has it in "
            f"{theirs}; convert one of them"
        )


def _rename(array: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    pairs = [(member_name(array), member_name(like))]
    for role in ("start", "lead", "time", *GRID_ROLES):
        ours, theirs = with_role(array, role), with_role(like, role)  # type: ignore[arg-type]
        if len(ours) == len(theirs) == 1:
            pairs.append((ours[0], theirs[0]))
    taken = {None, *array.dims, *array.coords}
    names = {old: new for old, new in pairs if old is not None and new not in taken}
    return array.rename(names) if names else array


def _snap_grid(array: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Take `like`'s labels where they differ only by precision or by a turn of longitude."""
    for dim in array.dims:
        if dim not in array.indexes or dim not in like.indexes:
            continue
        ours, theirs = array.indexes[dim], like.indexes[dim]
        if ours.dtype.kind != "f" or theirs.dtype.kind != "f" or ours.equals(theirs):
            continue
        labels = _nearest(ours.values, theirs.values, role_in(like, dim) == "longitude")
        if labels is not None:
            array = array.assign_coords({dim: array[dim].variable.copy(data=labels)})
    return array


def _nearest(ours: np.ndarray, theirs: np.ndarray, cyclic: bool) -> np.ndarray | None:
    known = np.sort(theirs)
    step = np.diff(known).min() if known.size > 1 else 1e-3 * abs(known[0])
    tolerance = _GRID_TOLERANCE * step
    wanted = ours.astype(np.float64)
    if cyclic:
        wanted = (wanted - known[0] + tolerance) % 360 + known[0] - tolerance
    partners = known[np.searchsorted(known, wanted - tolerance).clip(max=known.size - 1)]
    return partners if (np.abs(partners - wanted) <= tolerance).all() else None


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
