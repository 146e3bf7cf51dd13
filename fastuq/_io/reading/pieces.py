"""The unit in which files are joined: what one file holds of one variable, and its members."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.dropping import check_alike
from fastuq._labels.frame import Frame, Labelled
from fastuq._labels.gather import renamed
from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.times import TimeNames, holds_dates, time_names

Coords = dict[Hashable, xr.Variable]

_VARIANT = re.compile(r"r\d+i\d+p\d+(f\d+)?")


@dataclass(frozen=True)
class Piece:
    """A lazy field with its labels, or several such joined into one.

    This is a DataArray without indexes, whose upkeep would cost more than opening the file does.
    Pieces share their coordinates with one another, so a coordinate is replaced, never changed.
    """

    name: str
    variable: xr.Variable
    coords: Coords
    """In memory. One with cell bounds names them in its `encoding["bounds"]`."""
    path: str
    """The file that messages name."""
    bounds: Coords = field(default_factory=dict)
    other_times: tuple[object, ...] = ()
    """Its file's labels along the dimensions of time that it lacks, as a land mask does."""
    places: Mapping[Hashable, np.ndarray] = field(default_factory=dict)
    """Once it is placed: for each axis of the join, the positions of its labels along that."""

    @cached_property
    def frame(self) -> Frame:
        return Frame(dict(self.variable.sizes), self.coords)

    @cached_property
    def times(self) -> TimeNames:
        return time_names(self.frame)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return self.variable.dims

    @property
    def window_name(self) -> str:
        """What the coordinate of its time windows is called, if it has one."""
        return f"{self.name}_window"

    def role(self, name: Hashable) -> str | None:
        """The role of one of its coordinates or dimensions."""
        return role(name, self.coords.get(name))

    def labels(self, name: Hashable) -> np.ndarray:
        """The values of a coordinate as a vector, also where it is a scalar."""
        return self.coords[name].values.reshape(-1)

    def with_coords(self, coords: Mapping[Hashable, xr.Variable]) -> Piece:
        """The piece with coordinates added or replaced, and so yet to be placed."""
        return replace(self, coords={**self.coords, **coords}, places={})

    def renamed(self, names: Mapping[Hashable, Hashable]) -> Piece:
        """The piece with other names for some dimensions, and for the coordinates so called."""
        moved = self.with_dims(names)
        return replace(moved, coords={names.get(n, n): c for n, c in moved.coords.items()})

    def with_dims(self, names: Mapping[Hashable, Hashable]) -> Piece:
        """The piece with other names for some dimensions. Its coordinates keep theirs."""
        variable = renamed(self.variable, names)
        if stored := variable.encoding.get("preferred_chunks"):
            chunks = {names.get(dim, dim): size for dim, size in stored.items()}
            variable.encoding = {**variable.encoding, "preferred_chunks": chunks}
        coords, bounds = (
            {name: renamed(coord, names) for name, coord in each.items()}
            for each in (self.coords, self.bounds)
        )
        return Piece(self.name, variable, coords, self.path, bounds)


def with_attrs(variable: xr.Variable, attrs: Mapping[str, object]) -> xr.Variable:
    """The same values, unread, with attributes added or replaced. None removes one."""
    result = variable.to_base_variable()
    result.attrs = {k: v for k, v in {**variable.attrs, **attrs}.items() if v is not None}
    return result


def same_values(one: xr.Variable, other: xr.Variable) -> bool:
    """Whether two coordinates are equal, in any order of dimensions. NaN equals NaN."""
    if one.dims != other.dims:
        if set(one.dims) != set(other.dims):
            return False
        other = other.transpose(*one.dims)
    first, second = one.values, other.values
    if first is second:
        return True
    kinds = {first.dtype.kind, second.dtype.kind}
    if first.shape != second.shape or not (len(kinds) == 1 or kinds <= set("fiu")):
        return False
    try:
        return bool(((first == second) | ((first != first) & (second != second))).all())
    except TypeError:  # Dates on different calendars.
        return False


def is_alike(pieces: Sequence[Piece], name: Hashable) -> bool:
    """Whether a coordinate that all the pieces have is the same in each."""
    return all(same_values(piece.coords[name], pieces[0].coords[name]) for piece in pieces)


def is_stated(values: np.ndarray) -> np.ndarray:
    """Where labels are not missing: NaN, NaT and empty text state nothing."""
    return np.asarray(values != "" if values.dtype.kind == "U" else values == values)


def with_gaps(values: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """`values` where `filled`, and elsewhere whatever stands for a missing label of their type."""
    if filled.all():
        return values
    kind = values.dtype.kind
    missing = "" if kind == "U" else np.array("NaT", values.dtype) if kind in "mM" else np.nan
    return np.where(filled, values, missing)


def _candidates(piece: Piece) -> list[Hashable]:
    """The dimensions that could hold members, by the strongest kind of evidence there is."""
    free = [dim for dim in piece.dims if piece.role(dim) is None]
    marked = [piece.coords[name].dims for name in _marked(piece.frame)]
    found = (
        [dim for dim in piece.dims if piece.role(dim) == "member"]
        or [dim for dim in free if (dim,) in marked]
        or [dim for dim in free if _hinted(dim, piece.coords.get(dim))]
    )
    return [dim for dim in found if piece.frame.sizes[dim] > 1] or found[:1]


def _hinted(dim: Hashable, coord: xr.Variable | None) -> bool:
    is_run = str(dim).lower() in ("run", "runs")
    if coord is None:
        return is_run
    if holds_dates(coord):
        return False  # A "run" may also be an init time.
    if re.search(r"ensemble.?member|reali[sz]ation", str(coord.attrs.get("long_name")).lower()):
        return True
    return is_run or all(_VARIANT.fullmatch(str(label)) for label in coord.values)


def _marked(data: Labelled) -> list[Hashable]:
    return [
        name for name, c in data.coords.items() if c.attrs.get("standard_name") == "realization"
    ]


def mark_members(piece: Piece, member_dim: str | None) -> Piece:
    """Give the member dimension, and nothing else, the standard name "realization"."""
    chosen: Hashable
    if member_dim is not None and (member_dim in piece.dims or member_dim in piece.coords):
        chosen = member_dim
    elif len(found := _candidates(piece)) == 1:
        chosen = found[0]
    elif found:
        raise ValueError(
            f"{piece.path}: the members of {piece.name!r} could lie along "
            f"{' or '.join(map(repr, found))}; choose with " + advice("member_dim=", "--member-dim")
        )
    else:
        return piece
    marked = _marked(piece.frame)
    if marked == [chosen]:
        return piece
    # The mark hides what the labels meant, so this is the last chance to see that they are times.
    if piece.role(chosen) in TIME_ROLES and chosen in piece.dims:
        try:
            check_alike(piece.frame, chosen, "members")
        except ValueError as error:
            raise ValueError(f"{piece.path}: {error}") from None
    elif piece.role(chosen) == "lead":  # One of several files, which are checked once joined.
        return piece
    labels = piece.coords.get(chosen)
    if labels is None:
        labels = xr.Variable([chosen], np.arange(piece.frame.sizes[chosen]))
    changed = {name: with_attrs(piece.coords[name], {"standard_name": None}) for name in marked}
    changed[chosen] = with_attrs(labels, {"standard_name": "realization"})
    return piece.with_coords(changed)


def member_name(data: Labelled) -> Hashable | None:
    """The marked member dimension, else a scalar coordinate that labels a single member."""
    scalars = (n for n, c in data.coords.items() if not c.ndim and role(n, c) == "member")
    return next(iter(_marked(data)), None) or next(scalars, None)
