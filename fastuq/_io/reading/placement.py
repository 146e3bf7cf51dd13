"""Work out along which coordinates the pieces of a variable are split, and where each one goes.

Files that hold the same labels are told apart by their names, as members or as models.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice
from fastuq._io.reading.harmonise import is_grid_axis
from fastuq._io.reading.mosaic import cells, owners
from fastuq._io.reading.pieces import Coords, Piece, is_alike, is_stated, member_name, with_gaps
from fastuq._io.reading.rows import too_many_points
from fastuq._labels.frame import broadcast, describe_sizes
from fastuq._labels.keys import is_level
from fastuq._labels.roles import MODEL_NAMES, TIME_ROLES, role
from fastuq._labels.times import holds_dates

_MEMBER_TAG = (
    r"(mem(ber)?|mbr|ens|ge[cp]|[cp])[_-]?\d{1,3}|(s\d+-)?r\d+i\d+p\d+(f\d+)?|ctr?l|control"
)
_LEAD_TAG = r"f(hr?)?\d{2,3}|\d+[hd]"


@dataclass
class Placement:
    """The axes along which some pieces are joined. A cell is one label along each of them."""

    pieces: list[Piece]
    """Each has its `places` along the axes."""
    labels: Coords = field(default_factory=dict)
    """For each axis, the labels of all the pieces together."""
    is_lagged: bool = False
    """Whether each run brings members of its own, which then determine init time and lead time."""

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {axis: labels.size for axis, labels in self.labels.items()}

    @property
    def claimed(self) -> int:
        """How many cells the pieces hold, counting those twice in which two overlap."""
        return sum(math.prod(map(len, piece.places.values())) for piece in self.pieces)

    def add(self, name: Hashable) -> None:
        """Make an axis of a dimension or a scalar coordinate."""
        self.labels[name], places = _join_labels(name, self.pieces)
        self.pieces = [
            replace(piece, places={**piece.places, name: positions})
            for piece, positions in zip(self.pieces, places, strict=True)
        ]
        if excess := too_many_points(self.sizes, self.claimed):
            raise ValueError(
                f"the labels in which {self.pieces[0].path} and the other files differ {excess}; "
                "open fewer files at once"
            )

    def first_overlap(self) -> tuple[Piece, Piece] | None:
        """The first two pieces that claim one cell."""
        return self._first_clash(np.arange(len(self.pieces)), self.labels)

    def determines(self, axes: Collection[Hashable], name: Hashable) -> bool:
        """Whether the pieces that share a cell of `axes` all agree on the scalar `name`."""
        labels = np.concatenate([piece.labels(name) for piece in self.pieces], dtype=object)
        return self._first_clash(pd.factorize(labels)[0], axes) is None

    def _first_clash(
        self, kinds: np.ndarray, axes: Collection[Hashable]
    ) -> tuple[Piece, Piece] | None:
        """The first two pieces that claim one cell of `axes`, and have different `kinds`."""
        owner = owners([p.places for p in self.pieces], {a: self.labels[a].size for a in axes})
        for piece, kind in zip(self.pieces, kinds, strict=True):
            first = np.ravel(owner[cells(piece.places, axes)])
            if (others := first[kinds[first] != kind]).size:
                return self.pieces[others[0]], piece
        return None

    def spread(self, parts: Sequence[xr.Variable], dims: Sequence[Hashable]) -> xr.Variable | None:
        """A part of each piece, laid out in memory over `dims`. None if two disagree."""
        sizes = {dim: size for part in parts for dim, size in part.sizes.items()} | self.sizes
        whole = {dim: np.arange(sizes[dim]) for dim in dims}
        try:
            values = np.zeros([sizes[d] for d in dims], np.result_type(*{p.dtype for p in parts}))
        except TypeError:
            return None
        filled = np.zeros(values.shape, bool)
        for part, piece in zip(parts, self.pieces, strict=True):
            own = cells({**whole, **piece.places}, dims)
            axes = sorted(range(part.ndim), key=lambda axis: dims.index(part.dims[axis]))
            new = part.values.transpose(axes).reshape([part.sizes.get(dim, 1) for dim in dims])
            old, seen = values[own], filled[own]
            if (seen & (old != new) & (old == old) & (new == new)).any():
                return None
            values[own], filled[own] = np.where(seen & ~is_stated(new), old, new), True
        return xr.Variable(dims, with_gaps(values, filled), parts[0].attrs, parts[0].encoding)


def place(pieces: list[Piece]) -> Placement:
    """Find the axes of a join. Runs go by lead time, and a lagged ensemble by valid time."""
    pieces = _with_init_times(pieces) or pieces
    lagged = _as_lagged_ensemble(pieces)
    placement = _find_axes(lagged or pieces, is_lagged=bool(lagged))
    runs = _by_lead(placement)
    return _find_axes(runs, is_lagged=False) if runs else placement


def _find_axes(pieces: list[Piece], *, is_lagged: bool) -> Placement:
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
    is_scalar = all(name in piece.coords and not piece.coords[name].ndim for piece in pieces)
    return is_scalar and pieces[0].role(name) != "window" and not is_alike(pieces, name)


def _dimension_differs(pieces: Sequence[Piece], dim: Hashable) -> bool:
    """Whether the labels along `dim` differ. If some piece has none, the lengths must agree."""
    having = next(piece for piece in pieces if dim in piece.dims)
    is_labelled = all(dim in piece.coords for piece in pieces)
    for piece in pieces:
        is_as_long = piece.frame.sizes.get(dim) == having.frame.sizes[dim]
        if not (piece.coords[dim].dims in ((), (dim,)) if is_labelled else is_as_long):
            raise ValueError(
                f"{having.path} and {piece.path} cannot be joined: {piece.name!r} is "
                f"{describe_sizes(having.frame.sizes)} in one and "
                f"{describe_sizes(piece.frame.sizes)} in the other; open them separately"
            )
    return is_labelled and not is_alike(pieces, dim)


def _join_labels(name: Hashable, pieces: Sequence[Piece]) -> tuple[xr.Variable, list[np.ndarray]]:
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


def _with_init_times(pieces: list[Piece]) -> list[Piece] | None:
    """The pieces with their init times, if they are runs that differ only in the valid time of each
    lead time, as GraphCast's do. Otherwise None."""
    valid, start, lead = pieces[0].times
    if start or not all(lead in p.dims and valid in p.coords.keys() - p.dims for p in pieces):
        return None
    if pieces[0].coords[lead].dtype.kind != "m" or is_alike(pieces, valid):
        return None
    starts = [np.unique((p.coords[valid] - p.coords[lead]).values) for p in pieces]
    if any(each.size != 1 for each in starts):
        return None
    labels = (xr.Variable((), s[0], {"standard_name": "forecast_reference_time"}) for s in starts)
    return [p.with_coords({"init_time": at}) for p, at in zip(pieces, labels, strict=True)]


def _as_lagged_ensemble(pieces: list[Piece]) -> list[Piece] | None:
    """The pieces indexed by valid time, if each run brings members of its own. Otherwise None.

    The members must also have some valid time in common, or they would be no ensemble.
    """
    member, (valid, start, _) = member_name(pieces[0].frame), pieces[0].times
    if not all({member, valid, start} <= piece.coords.keys() for piece in pieces):
        return None
    if any(piece.coords[start].ndim or piece.coords[valid].ndim > 1 for piece in pieces):
        return None
    if is_alike(pieces, start) or is_alike(pieces, member):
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


def with_label(piece: Piece, name: str, label: str, **attrs: str) -> Piece:
    """Give a piece a scalar label, along which it can be joined to others."""
    if name in piece.dims:
        raise ValueError(f"{piece.path} already has a dimension {name!r}; open it on its own")
    return piece.with_coords({name: xr.Variable((), label, attrs)})


def place_by_file(
    placement: Placement, one: Piece, other: Piece, member_dim: str | None
) -> Placement:
    """Place the pieces again, labelled with the part of their files' names that tells them apart.

    `one` and `other` claim one cell. Raises ValueError unless the files fall into groups that are
    whole alternatives to one another.
    """
    pieces = placement.pieces
    first, member = pieces[0], member_name(pieces[0].frame)
    name_them = advice(
        "name them, as in {'a': 'a/*.nc', 'b': ...}", "name them with --model NAME=GLOB"
    )
    for dim in first.dims:
        if dim not in first.coords and role(dim) == "time":
            raise ValueError(
                f"{first.path} has no labels along {dim!r}, so the files could be periods or "
                f"models; add the times or, if they are models, {name_them}"
            )
    _check_windows(one, other)
    for names in _name_variants([piece.path for piece in pieces]):
        groups: dict[str, list[Piece]] = {}
        for piece, name in zip(pieces, names, strict=True):
            groups.setdefault(name, []).append(piece)
        if member is None and (member_dim or _read_as_members(groups)):
            dim, attrs = member_dim or "member", {"standard_name": "realization"}
        else:
            dim, attrs = "model", {}
        if dim in first.coords or not _are_alternatives(list(groups.values()), placement.labels):
            continue
        if dim != member_dim and _may_be_times(groups):
            raise ValueError(
                f"{one.path} and {other.path} state the same labels, and their names differ in "
                "numbers that may be leads or dates or levels; add those as coordinates. If "
                "they are members, name their dimension with "
                f"{advice('member_dim=', '--member-dim')}; if they are models, {name_them}"
            )
        labelled = [with_label(p, dim, n, **attrs) for p, n in zip(pieces, names, strict=True)]
        return _find_axes(labelled, is_lagged=placement.is_lagged)
    shared = ", ".join(
        f"{axis} {labels.values[np.intersect1d(one.places[axis], other.places[axis])[0]]}"
        for axis, labels in placement.labels.items()
    )
    example = f", such as {shared}" if shared else ""
    raise ValueError(
        f"{one.path} and {other.path} overlap: both hold {first.name!r} for some of the same "
        f"labels{example}. Leave one out or, if they are different models, {name_them}"
    )


def _may_be_times(labels: Collection[str]) -> bool:
    """Whether a label is written as a lead time, or each differs from another in numbers alone."""
    if _read_as_members(labels) or all(re.fullmatch(r"model[_-]?\d+", each) for each in labels):
        return False
    if any(re.fullmatch(_LEAD_TAG, label.lower()) for label in labels):
        return True
    return min(Counter(re.sub(r"\d+", "0", label) for label in labels).values()) > 1


def _check_windows(one: Piece, other: Piece) -> None:
    """Totals over different windows are different variables, and no alternatives."""
    ours, theirs = one.coords.get(one.window_name), other.coords.get(other.window_name)
    if ours is None or theirs is None:
        return
    for axis, positions in one.places.items():
        _, here, there = np.intersect1d(positions, other.places[axis], return_indices=True)
        ours = ours.isel({axis: here}, missing_dims="ignore")
        theirs = theirs.isel({axis: there}, missing_dims="ignore")
    for first, second in zip(*(w.values.flat for w in broadcast(ours, theirs)), strict=True):
        if first and second and first != second:
            raise ValueError(
                f"{one.path} and {other.path} hold {one.name!r} for the same time, but one has the "
                f"{first} and the other the {second}; open them separately"
            )


def _are_alternatives(groups: list[list[Piece]], axes: Coords) -> bool:
    """Whether no group of placed pieces overlaps itself, and all cover the same cases."""
    if any(Placement(group, axes).first_overlap() for group in groups if len(group) > 1):
        return False
    for axis, labels in axes.items():
        held = [np.unique(np.concatenate([p.places[axis] for p in group])) for group in groups]
        if all(np.array_equal(positions, held[0]) for positions in held):
            continue
        if axis == member_name(groups[0][0].frame):
            if not _are_whole_ensembles([labels.values[at] for at in held]):
                return False
        elif not is_grid_axis(groups[0][0], axis):  # Grids have their own message.
            return False
    return True


def _are_whole_ensembles(members: list[np.ndarray]) -> bool:
    """Whether unequal sets of members could be different models', and not parts of one ensemble.

    A control beside an ensemble that holds it too is a part, and so is a batch from 10 to 20.
    """
    if min(labels.size for labels in members) == 1:
        return False
    return members[0].dtype.kind not in "fiu" or all(labels.min() <= 1 for labels in members)


def _name_variants(paths: Sequence[str]) -> list[list[str]]:
    """Ways of labelling files by the parts of their names that differ, the shortest first."""
    names = [str(Path(path).with_suffix("")) for path in paths]
    variants = []
    for separators in (r"[/\\]", r"[/\\.]", r"[/\\._]", r"[/\\._-]"):
        words = [re.split(separators, name) for name in names]
        if len(set(map(len, words))) == 1:
            variants += [list(column) for column in zip(*words, strict=True)]
    variants += [[Path(name).name for name in names], [str(Path(name).parent) for name in names]]
    variants += [names, list(paths)]
    # Ties go to the earlier separators, which keep names such as "ACCESS1-3" whole.
    return sorted(
        (labels for labels in variants if len(set(labels)) > 1),
        key=lambda labels: (len(set(labels)), len(re.findall(r"[/\\._]", "".join(labels)))),
    )


def _read_as_members(labels: Collection[str]) -> bool:
    """Whether these parts of files' names are members': mem01, r1i1p1f1, or p01, p02 and so on.

    With gaps, as in p10 and p90, a plain p may stand for a percentile or a pressure.
    """
    plain = [int(found[1]) for each in labels if (found := re.fullmatch(r"[pP][_-]?(\d+)", each))]
    has_gaps = bool(plain) and max(plain) - min(plain) >= len(plain)
    return not has_gaps and all(re.fullmatch(_MEMBER_TAG, label.lower()) for label in labels)
