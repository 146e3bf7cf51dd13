"""Files from several starts: choose between lead and valid time as the dimension of their join."""

from collections.abc import Hashable, Sequence

import xarray as xr

from fastuq._io.reading.axes import Placement
from fastuq._io.reading.members import member_name
from fastuq._io.reading.pieces import Piece, same_values
from fastuq._labels.times import holds_dates


def as_lagged_ensemble(pieces: Sequence[Piece]) -> list[Piece] | None:
    """The pieces indexed by valid time, if each start brings members of its own. Otherwise None.

    The members must also have some valid time in common, or they would be no ensemble.
    """
    member, (valid, start, _) = member_name(pieces[0].frame), pieces[0].times
    if not all({member, valid, start} <= piece.coords.keys() for piece in pieces):
        return None
    if any(piece.coords[start].ndim or piece.coords[valid].ndim > 1 for piece in pieces):
        return None
    for name in (start, member):
        if all(same_values(piece.coords[name], pieces[0].coords[name]) for piece in pieces):
            return None
    by_member = Placement(pieces)
    by_member.add(member)
    if not by_member.determines([member], start):
        return None
    times: dict[object, set[object]] = {}
    for piece in pieces:
        times.setdefault(piece.labels(start)[0], set()).update(piece.labels(valid).tolist())
    if not set.intersection(*times.values()):
        return None
    return [_indexed_by(piece, valid) for piece in pieces]


def by_lead(placement: Placement) -> list[Piece] | None:
    """The pieces indexed by lead, if they are runs whose valid times overlap. Otherwise None."""
    pieces = placement.pieces
    valid, start, lead = pieces[0].times
    if start not in placement.labels or valid not in placement.labels:
        return None
    if not all(valid in p.dims and start in p.coords and not p.coords[start].ndim for p in pieces):
        return None
    if not holds_dates(placement.labels[valid]) or not holds_dates(placement.labels[start]):
        return None
    lead = lead or "forecast_period"
    result = []
    for piece in pieces:
        leads = (piece.labels(valid) - piece.labels(start)).astype("m8[ns]")
        labels = xr.Variable([valid], leads, {"standard_name": "forecast_period"})
        result.append(_indexed_by(piece.with_coords({lead: labels}), lead))
    return result


def _indexed_by(piece: Piece, name: Hashable) -> Piece:
    """The piece with the coordinate `name` as the dimension along which that lies, if any."""
    return piece.with_dims(dict.fromkeys(piece.coords[name].dims, name))
