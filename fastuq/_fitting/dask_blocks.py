"""Fit on dask arrays: each chunk is computed once, and the rows of only some fits are in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from fastuq._arguments import is_lazy
from fastuq._core.arrays import Array
from fastuq._core.boxes import Box
from fastuq._fitting.blocks import (
    Block,
    Columns,
    FitStep,
    State,
    StepOutput,
    in_slabs,
    joined,
    over_points,
    parts,
    slabs,
)
from fastuq._fitting.spill import Spill

Shape = tuple[int, ...]
Chunks = tuple[tuple[int, ...], ...]

MEMORY_SETTING = "fastuq.fit-memory"
"""The dask setting for the most bytes of columns that a fit holds at once."""
# Its default, in dask's `array.chunk-size`.
_HELD_CHUNKS = 4
_ITEM_BYTES = 8


def in_chunks(
    step: FitStep, arrays: Block, shape: Shape, threads: int | None, columns: Columns
) -> State:
    """`in_slabs`, where some of the arrays are lazy.

    A fit needs all its rows at once, but an archive's chunks often hold one case of all points.
    Then the columns are gathered in memory or, if they are too large, in a temporary file.
    """
    outputs = [StepOutput()] * len(columns.names)
    made = over_points(columns.work, columns.inputs, shape, outputs, threads)
    arrays = dict(zip(columns.names, made, strict=True)) | arrays
    lazy = [da.asarray(array) for array in arrays.values() if is_lazy(array)]
    chunk_bytes = parse_bytes(dask.config.get("array.chunk-size"))
    memory = parse_bytes(dask.config.get(MEMORY_SETTING, _HELD_CHUNKS * chunk_bytes))
    most_values = max(1, memory // (_ITEM_BYTES * len(lazy)))
    chunks = _common_chunks(lazy, shape)
    if step.serial or not step.separate:
        return in_slabs(step, dask.compute(arrays)[0], shape, threads)
    if all(len(chunks[axis]) == 1 for axis in step.rows):
        return _chunk_by_chunk(step, arrays, chunks)
    if math.prod(shape) <= most_values:
        return in_slabs(step, dask.compute(arrays)[0], shape, threads)
    return _through_a_file(step, arrays, chunks, most_values, threads)


def _common_chunks(lazy: Sequence[da.Array], shape: Shape) -> Chunks:
    """Along each axis, the chunks of the first array that does not broadcast there."""
    return tuple(
        next((array.chunks[axis] for array in lazy if array.shape[axis] == size), (size,))
        for axis, size in enumerate(shape)
    )


def _chunk_by_chunk(step: FitStep, arrays: Block, chunks: Chunks) -> State:
    """Each chunk holds all the rows of its fits, so each is one task, on any scheduler."""
    # Optimised one by one, each column's graph would get its own copy of the work that they share.
    cut = [_cut(da.asarray(array), chunks) for array in arrays.values()]
    pieces = [array.to_delayed(optimize_graph=False).ravel() for array in cut]
    task = dask.delayed(functools.partial(_on_chunk, step, list(arrays)))
    states = dask.compute(*(task(*piece) for piece in zip(*pieces, strict=True)))
    lengths = [chunks[axis] for axis in step.separate]
    sizes = [sum(each) for each in lengths]
    numbers = np.arange(math.prod(sizes)).reshape(sizes)
    found = [numbers[box].ravel() for box in da.core.slices_from_chunks(lengths)]
    order = np.argsort(np.concatenate(found))
    return {name: values[order] for name, values in joined(states).items()}


def _on_chunk(step: FitStep, names: list[str], *arrays: Array) -> State:
    return in_slabs(step, dict(zip(names, arrays, strict=True)), arrays[0].shape, 1)


def _cut(array: da.Array, chunks: Chunks) -> da.Array:
    own = tuple(size if array.shape[axis] > 1 else (1,) for axis, size in enumerate(chunks))
    return da.broadcast_to(array.rechunk(own), tuple(map(sum, chunks)), chunks=chunks)


def _through_a_file(
    step: FitStep, arrays: Block, chunks: Chunks, most_values: int, threads: int | None
) -> State:
    """Compute a batch of chunks at a time into a file, then fit a tile of points at a time."""
    shape = tuple(map(sum, chunks))
    lazy = {name: array for name, array in arrays.items() if is_lazy(array)}
    plain = {name: array for name, array in arrays.items() if name not in lazy}
    rows = math.prod(shape[axis] for axis in step.rows)
    tiles = slabs(shape, step.separate, max(1, most_values // rows))
    with Spill(tiles, dask.config.get("temporary-directory", None)) as spill:
        for batch in _batches(chunks, most_values):
            spill.write(batch, dask.compute(parts(lazy, batch))[0])
        return joined([_on_tile(step, plain, spill, tile, threads) for tile in tiles])


def _on_tile(
    step: FitStep, plain: Mapping[str, Array], spill: Spill, tile: Box, threads: int | None
) -> State:
    shape = tuple(part.stop - part.start for part in tile)
    return in_slabs(step, spill.read(tile) | parts(plain, tile), shape, threads)


def _batches(chunks: Chunks, most_values: int) -> list[Box]:
    """Boxes of whole chunks. Joining a box's chunks copies them, so each takes half the room."""
    most_chunks = max(1, most_values // 2 // math.prod(map(max, chunks)))
    edges = [np.cumsum([0, *lengths]).tolist() for lengths in chunks]
    return [
        tuple(slice(at[part.start], at[part.stop]) for at, part in zip(edges, box, strict=True))
        for box in slabs(tuple(map(len, chunks)), range(len(chunks)), most_chunks)
    ]
