"""Work out along which coordinates the pieces of a variable are split, and where each one goes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.members import member_name
from fastuq._io.reading.mosaic import owner_type
from fastuq._io.reading.pieces import Coords, Piece, same_values
from fastuq._io.reading.rows import too_many_points
from fastuq._labels.frame import describe_sizes
from fastuq._labels.keys import is_level
from fastuq._labels.roles import MODEL_NAMES, TIME_ROLES, role
from fastuq._labels.times import holds_dates

Places = Mapping[Hashable, np.ndarray]
"""For each axis of a join, the positions along it of one piece's labels."""


@dataclass
class Placement:
    """The axes along which some pieces are joined."""

    pieces: Sequence[Piece]
    labels: Coords = field(default_factory=dict)
    """For each axis, the labels of all the pieces together."""
    places: dict[Hashable, list[np.ndarray]] = field(default_factory=dict)
    """For each axis, a vector for each piece: the positions of its labels among `labels`."""
    is_lagged: bool = False
    """Whether each run brings members of its own, which then determine init time and lead time."""

    def add(self, name: Hashable) -> None:
        """Make an axis of a dimension or a scalar coordinate."""
        self.labels[name], self.places[name] = join_labels(name, self.pieces)
        sizes = {axis: labels.size for axis, labels in self.labels.items()}
        held = sum(math.prod(map(len, own)) for own in zip(*self.places.values(), strict=True))
        if excess := too_many_points(sizes, held):
            raise ValueError(
                f"the labels in which {self.pieces[0].path} and the other files differ {excess}; "
                "open fewer files at once"
            )

    def of_piece(self, number: int) -> Places:
        return {name: places[number] for name, places in self.places.items()}

    def first_clash(
        self, kinds: Iterable[tuple[int, int]], axes: Sequence[Hashable] | None = None
    ) -> tuple[int, int] | None:
        """The first two pieces of different kinds that claim one cell of `axes`, or of all axes.

        `kinds` has a pair for each piece to consider: its number, and a number for its kind.
        """
        axes = list(self.labels) if axes is None else axes
        owner = np.full([self.labels[axis].size for axis in axes], -1, owner_type(self.pieces))
        kind_of = np.full(len(self.pieces), -1)
        for number, kind in kinds:
            cells = np.ix_(*(self.places[axis][number] for axis in axes))
            before = np.ravel(owner[cells])
            before = before[before >= 0]
            if (others := before[kind_of[before] != kind]).size:
                return int(others[0]), number
            owner[cells], kind_of[number] = number, kind
        return None

    def first_overlap(self, numbers: Iterable[int] | None = None) -> tuple[int, int] | None:
        """The first two pieces that claim one cell, among those with these `numbers` or all."""
        return self.first_clash((n, n) for n in numbers or range(len(self.pieces)))

    def determines(self, axes: Sequence[Hashable], name: Hashable) -> bool:
        """Whether the pieces that share a cell of `axes` all agree on the scalar `name`."""
        labels = np.concatenate([piece.labels(name) for piece in self.pieces], dtype=object)
        return self.first_clash(enumerate(pd.factorize(labels)[0]), axes) is None


def place(pieces: Sequence[Piece]) -> Placement:
    """Find the axes of a join. Runs go by lead time, and a lagged ensemble by valid time."""
    lagged = _as_lagged_ensemble(pieces)
    placement = find_axes(lagged or pieces, is_lagged=bool(lagged))
    runs = _by_lead(placement)
    return find_axes(runs, is_lagged=False) if runs else placement


def find_axes(pieces: Sequence[Piece], *, is_lagged: bool) -> Placement:
    """Make axes of the dimensions whose labels differ, and of the scalars that differ freely.

    A scalar that follows from the other axes, as valid time does from init time and lead time,
    is no axis.
    """
    first = pieces[0]
    placement = Placement(pieces, is_lagged=is_lagged)
    for dim in dict.fromkeys(dim for piece in pieces for dim in piece.dims):
        if _dimension_differs(pieces, dim):
            placement.add(dim)
    member = member_name(first.frame)
    ranks = [member, *MODEL_NAMES, first.times.start, first.times.lead, first.times.valid]
    scalars = [name for name in first.coords if _scalar_differs(pieces, name)]
    scalars.sort(
        key=lambda n: (ranks.index(n) if n in ranks else len(ranks), first.role(n) != "station")
    )
    for name in scalars:
        if is_lagged and name in (first.times.start, first.times.lead):
            continue
        if not placement.determines(_may_follow(name, first, placement.labels), name):
            placement.add(name)
    return placement


def _may_follow(name: Hashable, piece: Piece, axes: Coords) -> list[Hashable]:
    """The axes along which a scalar may vary as a mere coordinate.

    A time follows only from other times: files for several leads are not told apart by their
    stations, and members that are valid at different times are not one ensemble. A vertical
    level never follows from time: January at 500 hPa and February at 850 hPa are no one series.
    """
    if name == member_name(piece.frame) or name in MODEL_NAMES:
        return []
    if name in (piece.times.start, piece.times.lead):
        return [axis for axis in axes if axis in piece.dims and holds_dates(axes[axis])]
    times = [axis for axis in axes if piece.role(axis) in TIME_ROLES or holds_dates(axes[axis])]
    if piece.role(name) in TIME_ROLES:
        return times
    is_fixed = is_level(piece.frame, name) and name != "altitude"  # A station's may be corrected.
    return [axis for axis in axes if not (is_fixed and axis in times)]


def _scalar_differs(pieces: Sequence[Piece], name: Hashable) -> bool:
    if pieces[0].role(name) == "window":
        return False
    if not all(name in piece.coords and not piece.coords[name].ndim for piece in pieces):
        return False
    return not all(same_values(piece.coords[name], pieces[0].coords[name]) for piece in pieces)


def _dimension_differs(pieces: Sequence[Piece], dim: Hashable) -> bool:
    having = next(piece for piece in pieces if dim in piece.dims)
    if all(dim in piece.coords for piece in pieces):
        for piece in pieces:
            if piece.coords[dim].dims not in ((), (dim,)):
                raise _unlike(having, piece)
        return not all(same_values(piece.coords[dim], having.coords[dim]) for piece in pieces)
    for piece in pieces:
        if piece.frame.sizes.get(dim) != having.frame.sizes[dim]:
            raise _unlike(having, piece)
    return False


def _unlike(one: Piece, other: Piece) -> ValueError:
    return ValueError(
        f"{one.path} and {other.path} cannot be joined: {one.name!r} is "
        f"{describe_sizes(one.frame.sizes)} in one and {describe_sizes(other.frame.sizes)} in the "
        "other; open them separately"
    )


def join_labels(name: Hashable, pieces: Sequence[Piece]) -> tuple[xr.Variable, list[np.ndarray]]:
    """The union of the pieces' labels, and the positions of each piece's in it.

    Names keep their first order. Numbers and times are sorted, downwards if the longest set is.
    """
    first = pieces[0].coords[name]
    parts = [piece.labels(name) for piece in pieces]
    try:
        if len({"f" if part.dtype.kind in "iu" else part.dtype.kind for part in parts}) > 1:
            if role(name, first) != "member":
                raise TypeError("labels of several types")
            parts = [part.astype(str) for part in parts]
        codes, labels = pd.factorize(np.concatenate(parts), use_na_sentinel=False)
        if labels.size and labels.dtype.kind != "U" and not isinstance(labels[0], str):
            order = np.argsort(labels)
            longest = max(parts, key=len)
            if longest.size > 1 and (longest[1:] < longest[:-1]).all():
                order = order[::-1]
            codes, labels = np.argsort(order)[codes], labels[order]
    except TypeError as error:
        raise ValueError(
            f"{pieces[0].path} and the other files label {name!r} with different types or "
            "calendars; open them separately"
        ) from error
    places = np.split(codes, np.cumsum([part.size for part in parts])[:-1])
    for positions, piece in zip(places, pieces, strict=True):
        if positions.size > 1 and np.unique(positions).size < positions.size:
            raise ValueError(
                f"{piece.path}: labels of {name!r} repeat, so it cannot be joined to others"
            )
    return xr.Variable([name], labels, first.attrs, first.encoding), places


def _as_lagged_ensemble(pieces: Sequence[Piece]) -> list[Piece] | None:
    """The pieces indexed by valid time, if each run brings members of its own. Otherwise None.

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


def _by_lead(placement: Placement) -> list[Piece] | None:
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
