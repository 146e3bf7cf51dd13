"""Files that hold the same labels: tell them apart by their names, as members or as models."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._io.reading.axes import Placement
from fastuq._io.reading.members import member_name
from fastuq._io.reading.pieces import Piece
from fastuq._io.reading.site_labels import is_grid_axis
from fastuq._labels.roles import role

_MEMBER_TAG = r"(mem(ber)?|mbr|ens|ge[cp]|[cp])[_-]?\d{1,3}|r\d+i\d+p\d+(f\d+)?|ctr?l|control"
_LEAD_TAG = r"f(hr?)?\d{2,3}|\d+[hd]"


def with_label(piece: Piece, name: str, label: str, **attrs: str) -> Piece:
    """Give a piece a scalar label, along which it can be joined to others."""
    if name in piece.dims:
        raise ValueError(f"{piece.path} already has a dimension {name!r}; open it on its own")
    return piece.with_coords({name: xr.Variable((), label, attrs)})


def label_by_file(
    placement: Placement, overlap: tuple[int, int], member_dim: str | None
) -> list[Piece]:
    """Label each piece with the part of its file's name that tells the repeats apart.

    `overlap` has the numbers of two pieces that claim one cell. Raises ValueError unless the files
    fall into groups that are whole alternatives to one another.
    """
    pieces = placement.pieces
    first, member = pieces[0], member_name(pieces[0].frame)
    one, other = (pieces[number] for number in overlap)
    name_them = advice(
        "name them, as in {'a': 'a/*.nc', 'b': ...}", "name them with --model NAME=GLOB"
    )
    for dim in first.dims:
        if dim not in first.coords and role(dim) == "time":
            raise ValueError(
                f"{first.path} has no labels along {dim!r}, so the files could be periods or "
                f"models; add the times or, if they are models, {name_them}"
            )
    _check_windows(placement, overlap)
    for names in _name_variants([piece.path for piece in pieces]):
        groups: dict[str, list[int]] = {}
        for number, name in enumerate(names):
            groups.setdefault(name, []).append(number)
        if not _are_alternatives(placement, list(groups.values()), member):
            continue
        if member is None and (member_dim or _read_as_members(groups)):
            dim, attrs = member_dim or "member", {"standard_name": "realization"}
        else:
            dim, attrs = "model", {}
        if dim not in first.coords:
            if dim != member_dim and _may_be_times(groups):
                raise ValueError(
                    f"{one.path} and {other.path} state the same labels, and their names differ in "
                    "numbers that may be leads or dates or levels; add those as coordinates. If "
                    "they are members, name their dimension with "
                    f"{advice('member_dim=', '--member-dim')}; if they are models, {name_them}"
                )
            return [with_label(p, dim, n, **attrs) for p, n in zip(pieces, names, strict=True)]
    raise ValueError(
        f"{one.path} and {other.path} overlap: both hold {first.name!r} for some of the same "
        f"labels{_shared_labels(placement, *overlap)}. Leave one out or, if they are different "
        f"models, {name_them}"
    )


def _may_be_times(labels: Collection[str]) -> bool:
    """Whether a label is written as a lead time, or each differs from another in numbers alone."""
    if _read_as_members(labels) or all(re.fullmatch(r"model[_-]?\d+", each) for each in labels):
        return False
    if any(re.fullmatch(_LEAD_TAG, label.lower()) for label in labels):
        return True
    return min(Counter(re.sub(r"\d+", "0", label) for label in labels).values()) > 1


def _shared_labels(placement: Placement, one: int, other: int) -> str:
    shared = [
        f"{name} {placement.labels[name].values[np.intersect1d(places[one], places[other])[0]]}"
        for name, places in placement.places.items()
    ]
    return f", such as {', '.join(shared)}" if shared else ""


def _check_windows(placement: Placement, overlap: tuple[int, int]) -> None:
    """Totals over different windows are different variables, and no alternatives."""
    one, other = (placement.pieces[number] for number in overlap)
    if not all(piece.window_name in piece.coords for piece in (one, other)):
        return
    windows = [piece.coords[piece.window_name] for piece in (one, other)]
    for axis, places in placement.places.items():
        _, *shared = np.intersect1d(places[overlap[0]], places[overlap[1]], return_indices=True)
        windows = [
            window.isel({axis: positions}, missing_dims="ignore")
            for window, positions in zip(windows, shared, strict=True)
        ]
    ours, theirs = windows
    sizes = {**ours.sizes, **theirs.sizes}
    for first, second in zip(*(w.set_dims(sizes).values.flat for w in windows), strict=True):
        if first and second and first != second:
            raise ValueError(
                f"{one.path} and {other.path} hold {one.name!r} for the same time, but one has the "
                f"{first} and the other the {second}; open them separately"
            )


def _are_alternatives(placement: Placement, groups: list[list[int]], member: Hashable) -> bool:
    """Whether no group of pieces overlaps itself, and all cover the same cases."""
    if any(placement.first_overlap(group) for group in groups if len(group) > 1):
        return False
    for axis, places in placement.places.items():
        held = [np.unique(np.concatenate([places[n] for n in group])) for group in groups]
        if all(np.array_equal(positions, held[0]) for positions in held):
            continue
        if axis == member:
            if not _are_whole_ensembles([placement.labels[axis].values[at] for at in held]):
                return False
        elif not is_grid_axis(placement.pieces[0], axis):  # Grids have their own message.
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
    return sorted((v for v in variants if len(set(v)) > 1), key=lambda v: (len(set(v)), _length(v)))


def _length(labels: list[str]) -> int:
    return sum(label.count(mark) for label in labels for mark in "/\\._")


def _read_as_members(labels: Collection[str]) -> bool:
    """Whether these parts of files' names are members': mem01, r1i1p1f1, or p01, p02 and so on.

    With gaps, as in p10 and p90, a plain p may stand for a percentile or a pressure.
    """
    plain = [int(found[1]) for each in labels if (found := re.fullmatch(r"[pP][_-]?(\d+)", each))]
    has_gaps = bool(plain) and max(plain) - min(plain) >= len(plain)
    return not has_gaps and all(re.fullmatch(_MEMBER_TAG, label.lower()) for label in labels)
