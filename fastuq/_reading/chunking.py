"""The blocks in which a field is stored, and dask chunks that decode each of them once."""

import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from fastuq._reading.mosaic import Tile

_CHUNK_BYTES = 64 << 20
# To keep the members together a chunk may grow this far, or to the size of one stored block.
_MOST_CHUNK_BYTES = 512 << 20
_EDGES = "block_edges"


def disk_chunks(array: xr.DataArray | xr.Variable) -> dict[Hashable, int]:
    """The block that is decoded as a whole, by dimension; the whole array if it is contiguous."""
    stored = array.encoding.get("preferred_chunks", {})
    return {dim: min(stored.get(dim, size), size) for dim, size in array.sizes.items()}


def is_contiguous(array: xr.DataArray | xr.Variable) -> bool:
    """Whether any slice can be read without decoding what lies around it."""
    return bool(array.encoding.get("contiguous", "preferred_chunks" not in array.encoding))


def joined_encoding(
    model: xr.Variable, tiles: Sequence[Tile], sizes: Mapping[Hashable, int]
) -> dict[str, object]:
    """How a join of `tiles` is stored, taking `model` for a typical one.

    Files of unequal length, such as months, make blocks of unequal size. So for the joined
    dimensions the encoding also lists the positions at which a cut passes through no block.
    """
    stored = disk_chunks(model)
    encoding: dict[str, object] = {
        "preferred_chunks": {dim: stored.get(dim, 1) for dim in sizes},
        "contiguous": is_contiguous(model),
    }
    if not is_contiguous(model):
        blocked = [dim for dim in tiles[0].places if stored.get(dim, 1) > 1]
        encoding[_EDGES] = {dim: _free_cuts(tiles, dim, sizes[dim]) for dim in blocked}
    return encoding


def _free_cuts(tiles: Sequence[Tile], dim: Hashable, size: int) -> list[int]:
    spanning = np.zeros(size + 2, int)  # Its running sum counts the blocks across each cut.
    for tile in tiles:
        positions = tile.places[dim]
        starts = np.arange(0, positions.size, max(disk_chunks(tile.variable).get(dim, 1), 1))
        np.add.at(spanning, np.minimum.reduceat(positions, starts) + 1, 1)
        np.add.at(spanning, np.maximum.reduceat(positions, starts) + 1, -1)
    return [int(cut) for cut in np.flatnonzero(np.cumsum(spanning)[:-1] == 0)]


def auto_chunks(field: xr.Variable, whole: Collection[Hashable]) -> dict[Hashable, tuple[int, ...]]:
    """Chunks of about 64 MB, made of whole stored blocks, that span the dimensions `whole`.

    A block is cut only where all the members' blocks together would be too large a chunk.
    """
    if not field.size:
        return {dim: (size,) for dim, size in field.sizes.items()}
    stored = dict.fromkeys(field.dims, 1) if is_contiguous(field) else disk_chunks(field)
    cuts = {
        dim: field.encoding.get(_EDGES, {}).get(dim) or [*range(0, size, stored[dim]), size]
        for dim, size in field.sizes.items()
    }
    cuts |= {dim: [0, field.sizes[dim]] for dim in whole if dim in cuts}
    lengths = {dim: int(np.diff(edges).max()) for dim, edges in cuts.items()}

    def nbytes(shape: Mapping[Hashable, int]) -> int:
        return math.prod(shape.values()) * int(field.dtype.itemsize)

    free = [dim for dim in field.dims if dim not in whole]
    most = max(_MOST_CHUNK_BYTES, nbytes(stored))
    for dim in free:  # Cut the slowest dimensions first, and grow along the fastest.
        if nbytes(lengths) > most:
            lengths[dim] = max(lengths[dim] * most // nbytes(lengths), 1)
            cuts[dim] = list(range(field.sizes[dim] + 1))
    for dim in reversed(free):
        longest = max(lengths[dim] * _CHUNK_BYTES // nbytes(lengths), lengths[dim])
        cuts[dim] = _thinned(cuts[dim], longest)
        lengths[dim] = int(np.diff(cuts[dim]).max())
    return {dim: tuple(np.diff(edges).tolist()) for dim, edges in cuts.items()}


def _thinned(cuts: list[int], longest: int) -> list[int]:
    """As few of the cuts as leave no part longer than `longest`."""
    kept = [0]
    for cut, following in itertools.pairwise(cuts[1:]):
        if following - kept[-1] > longest:
            kept.append(cut)
    return [*kept, cuts[-1]]
