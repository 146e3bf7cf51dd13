"""Join the pieces of one variable into one lazy array."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from fastuq._base.messages import warn
from fastuq._io.reading.axes import Placement, Places, find_axes, place
from fastuq._io.reading.chunking import joined_encoding
from fastuq._io.reading.harmonise import different_grids, harmonise
from fastuq._io.reading.mosaic import Mosaic, Tile
from fastuq._io.reading.pieces import Coords, Piece, is_stated, same_values, with_gaps
from fastuq._io.reading.repeats import label_by_file
from fastuq._io.reading.site_labels import check_sites_of_models, is_grid_axis
from fastuq._labels.frame import WINDOW_LINK
from fastuq._labels.layers import LAYERS
from fastuq._labels.roles import GRID_ROLES, MODEL_NAMES, role
from fastuq._labels.unread import Key, UnreadArray


def join(pieces: list[Piece], member_dim: str | None) -> Piece:
    """Place every piece by its labels. Files that repeat the same labels get a new dimension."""
    if len(pieces) == 1:
        return pieces[0]
    periods: dict[object, list[Piece]] = {}
    for piece in pieces:
        periods.setdefault(piece.other_times, []).append(piece)
    if len(periods) > 1:
        pieces = [join(each, member_dim) for each in periods.values()]
    placement = place(harmonise(pieces))
    if overlap := placement.first_overlap():
        if len(periods) > 1:
            joined = assemble(placement)[0]
            whole = joined.variable
            once = _Repeated(placement, whole).as_variable(whole.dims, whole.attrs, {})
            return replace(joined, variable=once)
        labelled = label_by_file(placement, overlap, member_dim)
        placement = find_axes(labelled, is_lagged=placement.is_lagged)
    _check_grid(placement)
    joined, gaps = assemble(placement)
    check_sites_of_models(joined)
    if gaps and placement.labels.keys().isdisjoint(MODEL_NAMES):
        warn(
            f"{pieces[0].path} and the other files leave out {gaps} combinations of "
            f"{', '.join(map(str, placement.labels))} for {joined.name!r}; they read as NaN",
            UserWarning,
        )
    return joined


class _Repeated(UnreadArray):
    """A field that the files of every period repeat. The first read checks that they agree."""

    def __init__(self, placement: Placement, like: xr.Variable) -> None:
        self.placement, self.sizes = placement, dict(like.sizes)
        self.shape, self.dtype = like.shape, like.dtype

    @cached_property
    def _whole(self) -> xr.Variable:
        pieces = self.placement.pieces
        places = [self.placement.of_piece(number) for number in range(len(pieces))]
        whole = _spread([piece.variable for piece in pieces], places, self.sizes, list(self.sizes))
        if whole is None:
            raise ValueError(
                f"{pieces[0].name!r} has no time, but differs between {pieces[0].path} and the "
                "files of other times; open it from one file"
            )
        return whole

    def read(self, key: Key) -> np.ndarray:
        return self._whole[key].values.astype(self.dtype)


def _check_grid(placement: Placement) -> None:
    """Files may be tiles of one grid, but two grids are never merged into a sparse third."""
    pieces, labels = placement.pieces, placement.labels
    grid = [name for name in labels if is_grid_axis(pieces[0], name)]
    if not grid:
        return
    places = [placement.of_piece(number) for number in range(len(pieces))]
    cases = [
        tuple(np.sort(index).tobytes() for name, index in each.items() if name not in grid)
        for each in places
    ]
    covered = dict.fromkeys(cases, 0)
    for case, each in zip(cases, places, strict=True):
        covered[case] += int(np.prod([each[name].size for name in grid]))
    whole = np.prod([labels[name].size for name in grid])
    for case, piece in zip(cases, pieces, strict=True):
        if covered[case] < whole:
            raise different_grids(piece, pieces[piece is pieces[0]], f"{grid[0]!r} differs")


def _joined_layers(pieces: Sequence[Piece]) -> dict[str, str]:
    """The attribute that lists layers, with the entries of all the pieces."""
    texts = [str(p.variable.attrs[LAYERS]) for p in pieces if LAYERS in p.variable.attrs]
    return {LAYERS: ", ".join(dict.fromkeys(", ".join(texts).split(", ")))} if texts else {}


def assemble(placement: Placement) -> tuple[Piece, int]:
    """The pieces as one, and the number of cells along the joined axes that none of them fills."""
    pieces, labels = placement.pieces, placement.labels
    model = max(pieces, key=lambda piece: len(piece.dims))
    new = sorted((n for n in labels if n not in model.dims), key=lambda n: n not in MODEL_NAMES)
    sizes = {
        d: labels[d].size if d in labels else model.frame.sizes[d] for d in (*new, *model.dims)
    }
    places = [placement.of_piece(number) for number in range(len(pieces))]
    tiles = [Tile(piece.variable, each) for piece, each in zip(pieces, places, strict=True)]
    mosaic = Mosaic(tiles, sizes)
    coords = _joined_coords(placement, places, {d: sizes[d] for d in sizes if d in labels})
    link = {WINDOW_LINK: model.window_name} if model.window_name in coords else {}
    encoding = joined_encoding(model.variable, tiles, sizes)
    attrs = {**model.variable.attrs, **link, **_joined_layers(pieces)}
    variable = mosaic.as_variable(tuple(sizes), attrs, encoding)
    bounds = {name: coords.pop(name) for name in pieces[0].bounds if name in coords}
    return Piece(model.name, variable, coords, pieces[0].path, bounds), mosaic.gaps


def _joined_coords(
    placement: Placement, places: Sequence[Places], joined: Mapping[Hashable, int]
) -> Coords:
    """The labels of the axes, and the other coordinates and bounds that all the pieces have."""
    pieces, coords = placement.pieces, dict(placement.labels)
    described = [piece.coords | piece.bounds for piece in pieces]
    window = pieces[0].window_name
    if stated := next((each for each in described if window in each), None):
        unstated = xr.Variable((), "", stated[window].attrs)
        described = [{window: unstated} | each for each in described]
    for name in described[0]:
        if name not in coords and all(name in each for each in described):
            parts = [each[name] for each in described]
            coord = _join_coordinate(parts, places, joined)
            # Points without labels are joined by position, so they must lie in the same places.
            is_bare = any(dim not in pieces[0].coords for dim in parts[0].dims)
            varies = coord is None or coord.ndim > parts[0].ndim
            if varies and is_bare and role(name, parts[0]) in GRID_ROLES:
                odd = next(i for i, part in enumerate(parts) if not _same(part, parts[0]))
                raise different_grids(pieces[0], pieces[odd], f"{name!r} differs")
            if coord is not None:
                coords[name] = coord
    return coords


def _same(one: xr.Variable, other: xr.Variable) -> bool:
    """Whether two coordinates agree, to the precision of the less precise one."""
    if one.dtype != other.dtype and one.dtype.kind == other.dtype.kind == "f":
        one, other = one.astype(np.float32), other.astype(np.float32)
    return same_values(one, other)


def _join_coordinate(
    parts: list[xr.Variable], places: Sequence[Places], joined: Mapping[Hashable, int]
) -> xr.Variable | None:
    """A secondary coordinate, over the fewest joined dimensions that determine it."""
    own = list(dict.fromkeys(dim for part in parts for dim in part.dims))
    if not joined.keys() & set(own) and all(_same(part, parts[0]) for part in parts[1:]):
        return parts[0]
    best, extra = None, [dim for dim in joined if dim not in own]
    for dim in list(extra):
        fewer = [other for other in extra if other != dim]
        if (simpler := _spread(parts, places, joined, [*fewer, *own])) is not None:
            best, extra = simpler, fewer
    return _spread(parts, places, joined, [*extra, *own]) if best is None else best


def _spread(
    parts: list[xr.Variable],
    places: Sequence[Places],
    joined: Mapping[Hashable, int],
    dims: list[Hashable],
) -> xr.Variable | None:
    """The parts laid out over `dims`; None where two of them disagree about a cell."""
    sizes = {dim: size for part in parts for dim, size in part.sizes.items()} | dict(joined)
    whole = {dim: np.arange(sizes[dim]) for dim in dims}
    try:
        values = np.zeros([sizes[d] for d in dims], np.result_type(*{p.dtype for p in parts}))
    except TypeError:
        return None
    filled = np.zeros(values.shape, bool)
    for part, each in zip(parts, places, strict=True):
        cells = np.ix_(*(each.get(dim, whole[dim]) for dim in dims))
        axes = sorted(range(part.ndim), key=lambda axis: dims.index(part.dims[axis]))
        new = part.values.transpose(axes).reshape([part.sizes.get(dim, 1) for dim in dims])
        old, seen = values[cells], filled[cells]
        if (seen & (old != new) & (old == old) & (new == new)).any():
            return None
        values[cells], filled[cells] = np.where(seen & ~is_stated(new), old, new), True
    return xr.Variable(dims, with_gaps(values, filled), parts[0].attrs, parts[0].encoding)
