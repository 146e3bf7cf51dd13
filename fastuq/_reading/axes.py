"""Work out along which coordinates the pieces of a variable are split."""

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._reading.members import member_name
from fastuq._reading.roles import TIME_ROLES, role, role_in
from fastuq._reading.source import Piece

_MEMBER_TAG = r"(mem(ber)?|mbr|ens|ge[cp]|[cpemr])?[_-]?\d{1,3}|r\d+i\d+p\d+(f\d+)?|ctr?l|control"


def labels_of(piece: Piece, name: Hashable) -> np.ndarray:
    """A piece's labels along a dimension, or its scalar label, as a vector."""
    return piece.array.coords.variables[name].values.reshape(-1)


def _signatures(pieces: Sequence[Piece], name: Hashable) -> list[tuple[Any, ...]]:
    # NaN must equal itself here.
    return [tuple(x if x == x else None for x in labels_of(p, name).tolist()) for p in pieces]


def _is_function(values: Iterable[Any], arguments: Iterable[Any]) -> bool:
    seen: dict[Any, Any] = {}
    return all(seen.setdefault(a, v) == v for a, v in zip(arguments, values, strict=True))


def split_axes(pieces: Sequence[Piece]) -> list[Hashable]:
    """The dimensions whose labels differ, and the scalar coordinates that must become dimensions.

    A scalar that follows from the others, as valid time does from start and lead, is not an axis.
    """
    dims = list(dict.fromkeys(dim for piece in pieces for dim in piece.array.dims))
    axes = [dim for dim in dims if _dimension_differs(pieces, dim)]
    first = pieces[0].array
    scalars = {
        name: _signatures(pieces, name)
        for name in first.coords
        if all(name in p.array.coords and not p.array.coords.variables[name].ndim for p in pieces)
    }
    differing = [name for name, values in scalars.items() if len(set(values)) > 1]
    member = member_name(first)
    axes += [name for name in differing if name == member or role_in(first, name) == "model"]
    differing = [name for name in differing if name not in axes]
    if _is_lagged(pieces, member, axes, differing):
        differing = [name for name in differing if role_in(first, name) not in ("start", "lead")]
    order = {name: i for i, name in enumerate(TIME_ROLES)}
    for name in sorted(
        differing, key=lambda name: order.get(str(role_in(first, name)), len(order))
    ):
        # Members that are valid at different times are not one ensemble.
        is_time = role_in(first, name) in TIME_ROLES
        known = [a for a in axes if not is_time or (a != member and role_in(first, a) != "model")]
        columns = [_signatures(pieces, axis) for axis in known]
        arguments = zip(*columns, strict=True) if columns else [()] * len(pieces)
        if not _is_function(scalars[name], arguments):
            axes.append(name)
    return axes


def _is_lagged(
    pieces: Sequence[Piece], member: Hashable, axes: list[Hashable], differing: list[Hashable]
) -> bool:
    """Whether each start brings members of its own, for valid times that all the starts share."""
    first = pieces[0].array
    starts = [name for name in differing if role_in(first, name) == "start"]
    valid = [name for name in first.coords if role_in(first, name) == "time"]
    if member not in axes or not starts or not valid:
        return False
    if any(valid[0] not in p.array.coords for p in pieces) or first[valid[0]].dims not in (
        (),
        (valid[0],),
    ):
        return False
    members = _signatures(pieces, member)
    times: dict[Any, set[Any]] = {}
    for group, labels in zip(members, _signatures(pieces, valid[0]), strict=True):
        times.setdefault(group, set()).update(labels)
    shared = set.intersection(*times.values())
    return bool(shared) and _is_function(_signatures(pieces, starts[0]), members)


def _dimension_differs(pieces: Sequence[Piece], dim: Hashable) -> bool:
    having = next(piece for piece in pieces if dim in piece.array.dims)
    if all(dim in piece.array.coords for piece in pieces):
        for piece in pieces:
            if piece.array[dim].dims not in ((), (dim,)):
                raise ValueError(_unlike(having, piece))
        same = all(dim in piece.array.dims for piece in pieces) and all(
            piece.array.indexes[dim].equals(having.array.indexes[dim]) for piece in pieces
        )
        return not same
    for piece in pieces:
        if piece.array.sizes.get(dim) != having.array.sizes[dim]:
            raise ValueError(_unlike(having, piece))
    return False


def _unlike(one: Piece, other: Piece) -> str:
    shapes = [", ".join(f"{d}: {n}" for d, n in p.array.sizes.items()) for p in (one, other)]
    return (
        f"{one.path} and {other.path} cannot be joined: {one.array.name!r} is ({shapes[0]}) in one "
        f"and ({shapes[1]}) in the other; open them separately"
    )


def join_labels(
    name: Hashable, coords: Sequence[xr.Variable], paths: Sequence[str]
) -> tuple[xr.Variable, list[np.ndarray]]:
    """The union of several sets of labels, and the place of each set in it.

    Names keep their first order. Numbers and times are sorted, downwards if the first set is.
    """
    parts = [coord.values.reshape(-1) for coord in coords]
    try:
        if len({"f" if part.dtype.kind in "iu" else part.dtype.kind for part in parts}) > 1:
            if role(name, coords[0]) != "member":
                raise TypeError("labels of several types")
            parts = [part.astype(str) for part in parts]
        codes, labels = pd.factorize(np.concatenate(parts), use_na_sentinel=False)
        if labels.dtype.kind != "U" and not isinstance(labels[0], str):
            order = np.argsort(labels)
            longest = max(parts, key=len)
            if longest.size > 1 and (longest[1:] < longest[:-1]).all():
                order = order[::-1]
            codes, labels = np.argsort(order)[codes], labels[order]
    except TypeError as error:
        raise ValueError(
            f"{paths[0]} and the other files label {name!r} with different types or calendars; "
            "open them separately"
        ) from error
    places = np.split(codes, np.cumsum([part.size for part in parts])[:-1])
    for place, path in zip(places, paths, strict=True):
        if np.unique(place).size < place.size:
            raise ValueError(f"{path}: labels of {name!r} repeat, so it cannot be joined to others")
    return xr.Variable([name], labels, coords[0].attrs, coords[0].encoding), places


def first_overlap(places: Sequence[Sequence[np.ndarray]]) -> tuple[int, int] | None:
    """The first two pieces that claim one cell, given each piece's places along each axis."""
    shape = [max(int(p.max(initial=0)) for p in axis) + 1 for axis in zip(*places, strict=True)]
    owner = np.full(shape, -1, np.int32)
    for number, place in enumerate(places):
        cells = np.ix_(*place)
        if (other := int(np.max(owner[cells], initial=-1))) >= 0:
            return other, number
        owner[cells] = number
    return None


def name_variants(paths: Sequence[str]) -> list[list[str]]:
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
    return sorted((v for v in variants if len(set(v)) > 1), key=lambda v: (len(set(v)), _length(v)))


def _length(labels: list[str]) -> int:
    return sum(label.count(mark) for label in labels for mark in "/\\._")


def look_like_members(labels: Iterable[str]) -> bool:
    """Whether labels from file names read as members: mem01, p03, r1i1p1f1."""
    return all(re.fullmatch(_MEMBER_TAG, label.lower()) for label in labels)
