"""The blocks in which a field is stored, and dask chunks that decode each of them once."""

import bisect
import math
import uuid
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
import xarray as xr

from fastuq._io.reading.mosaic import Tile
from fastuq._io.reading.pieces import member_name
from fastuq._labels.frame import Frame

ChunkSize = int | str | tuple[int, ...] | None
Chunks = Literal["auto"] | int | Mapping[str, ChunkSize]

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
    stored = dict(model.sizes) | model.encoding.get("preferred_chunks", {})
    encoding: dict[str, object] = {
        "preferred_chunks": {dim: max(stored.get(dim, 1), 1) for dim in sizes},
        "contiguous": is_contiguous(model),
    }
    if step := max(tile.variable.encoding.get("packing_step", 0) for tile in tiles):
        encoding["packing_step"] = step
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


def chunked(
    data: xr.Dataset, chunks: Chunks = "auto", chunk_bytes: int | None = None
) -> xr.Dataset:
    """A lazily indexed dataset with its fields as dask arrays. `chunk_bytes` bounds "auto"."""
    if isinstance(chunks, Mapping) and (unknown := [dim for dim in chunks if dim not in data.dims]):
        raise ValueError(f"chunks names {unknown}, but the dimensions are {list(data.dims)}")
    token = uuid.uuid4().hex  # Hashing the readers instead would be slow.
    axes = {dim: data.variables[dim] for dim in data.dims if dim in data.coords}
    fields = {}
    for name, field in data.data_vars.variables.items():
        sizes: Mapping[Hashable, ChunkSize]
        if isinstance(chunks, Mapping):
            sizes = {dim: size for dim, size in chunks.items() if dim in field.dims}
        elif chunks == "auto":
            own = Frame({}, {dim: axes[dim] for dim in field.dims if dim in axes})
            sizes = auto_chunks(field, (member_name(own), "model"), chunk_bytes)
        else:
            sizes = dict.fromkeys(field.dims, chunks)
        fields[name] = field.chunk(sizes, name=f"open_forecast-{name}-{token}")
    return data.assign(fields)


def auto_chunks(
    field: xr.Variable, whole: Collection[Hashable], chunk_bytes: int | None = None
) -> dict[Hashable, ChunkSize]:
    """Chunks of about 64 MB or `chunk_bytes` that hold whole blocks and all of the dims `whole`.

    A block is cut only where all the members' blocks together would be too large a chunk.
    """
    from fastuq._run.planning import ChunkLayout, choose_shape

    chunks: dict[Hashable, ChunkSize] = dict(field.sizes)
    if not field.size:
        return chunks
    sizes = {dim: size for dim, size in field.sizes.items() if dim not in whole}
    stored = {} if is_contiguous(field) else disk_chunks(field)
    # Edges that end elsewhere are of a dimension from which a part has since been selected.
    edges = {d: e for d, e in field.encoding.get(_EDGES, {}).items() if e[-1] == sizes.get(d)}
    blocks = stored | {dim: int(np.diff(cuts).max()) for dim, cuts in edges.items()}
    point_bytes = field.nbytes // math.prod(sizes.values())
    wanted = chunk_bytes or _CHUNK_BYTES
    most = 2 * chunk_bytes if chunk_bytes else _MOST_CHUNK_BYTES
    most = max(most, math.prod(stored.values()) * field.dtype.itemsize)
    layout = ChunkLayout(field.nbytes, blocks)
    for dim, n in choose_shape(sizes, [layout], wanted // point_bytes, most // point_bytes).items():
        chunks[dim] = _longest_parts(edges[dim], n) if dim in edges and n >= blocks[dim] else n
    return chunks


def _longest_parts(edges: Sequence[int], longest: int) -> tuple[int, ...]:
    """The lengths of the fewest parts of at most `longest` that begin and end at `edges`."""
    kept = [0]
    while kept[-1] < edges[-1]:
        kept.append(edges[bisect.bisect_right(edges, kept[-1] + longest) - 1])
    return tuple(np.diff(kept).tolist())
