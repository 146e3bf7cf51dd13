"""Find the member dimension of a file, and mark it so that `Samples` finds it too."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._io.reading.pieces import Piece, with_attrs
from fastuq._labels.dropping import check_alike
from fastuq._labels.frame import Labelled
from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.times import holds_dates

_VARIANT = re.compile(r"r\d+i\d+p\d+(f\d+)?")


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
