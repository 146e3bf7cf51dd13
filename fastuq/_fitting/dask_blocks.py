"""Do a job of calibrations on dask arrays, with the rows of only some of them in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastuq._arguments import is_lazy
from fastuq._core.arrays import Array
from fastuq._fitting.blocks import (
    Derived,
    FitStep,
    State,
    StepOutput,
    in_slabs,
    joined,
    over_points,
    parts,
)
from fastuq._verbs.dask_tasks import chunk_bytes

Shape = tuple[int, ...]
Chunks = tuple[tuple[int, ...], ...]

# The most rows that one pass over the input may leave in memory, in dask's `array.chunk-size`.
_PASS_CHUNKS = 4


def in_chunks(
    job: FitStep, arrays: Mapping[str, Any], shape: Shape, threads: int | None, derived: Derived
) -> State:
    """`in_slabs`, where some of the arrays are lazy.

    A calibration needs all its rows at once. So where chunks have few cases and too many points,
    the input is read in several passes, each for a tile of the points.
    """
    if job.serial or not job.own:
        columns = _columns(arrays, shape, threads, derived)
        return in_slabs(job, dask.compute(columns)[0], shape, threads)
    limit = chunk_bytes() // (len(arrays) + len(derived.names))
    given = _whole_rows(job, [*derived.inputs.values(), *arrays.values()], shape)
    tiles = _within(job, given, _PASS_CHUNKS * limit)
    if tiles == given.chunks:
        return _one_pass(job, _columns(arrays, shape, threads, derived), shape, limit)
    states = []
    for tile in da.core.slices_from_chunks(tiles):
        size = tuple(part.stop - part.start for part in tile)
        own = derived._replace(inputs=parts(derived.inputs, tile))
        states.append(
            _one_pass(job, _columns(parts(arrays, tile), size, threads, own), size, limit)
        )
    return _in_order(job, states, tiles)


def _columns(
    arrays: Mapping[str, Any], shape: Shape, threads: int | None, derived: Derived
) -> dict[str, Any]:
    outputs = [StepOutput()] * len(derived.names)
    made = over_points(derived.work, derived.inputs, shape, outputs, threads)
    return {**dict(zip(derived.names, made, strict=True)), **arrays}


def _one_pass(job: FitStep, columns: Mapping[str, Any], shape: Shape, limit: int) -> State:
    chunks = _within(job, _whole_rows(job, list(columns.values()), shape), limit)
    pieces = [_cut(da.asarray(array), chunks).to_delayed().ravel() for array in columns.values()]
    task = dask.delayed(functools.partial(_on_chunk, job, list(columns)))
    states = dask.compute(*(task(*piece) for piece in zip(*pieces, strict=True)))
    return _in_order(job, states, chunks)


def _on_chunk(job: FitStep, names: list[str], *arrays: Array) -> State:
    return in_slabs(job, dict(zip(names, arrays, strict=True)), arrays[0].shape, 1)


def _whole_rows(job: FitStep, arrays: Sequence[Any], shape: Shape) -> Any:
    """A stand-in for a column, whose calibrations are chunked like the first lazy array's."""
    lazy = next(filter(is_lazy, arrays))
    cut = [axis in job.own and lazy.shape[axis] > 1 for axis in range(len(shape))]
    return da.empty(shape, chunks=tuple(lazy.chunks[a] if c else -1 for a, c in enumerate(cut)))


def _within(job: FitStep, column: Any, limit: int) -> Chunks:
    """The column's own chunks if none has more than `limit` bytes, and else fewer calibrations."""
    if column.itemsize * math.prod(column.chunksize) > limit:
        column = column.rechunk(dict.fromkeys(job.own, "auto"), block_size_limit=limit)
    return column.chunks


def _cut(array: Any, chunks: Chunks) -> Any:
    own = tuple(size if array.shape[axis] > 1 else (1,) for axis, size in enumerate(chunks))
    return da.broadcast_to(array.rechunk(own), tuple(map(sum, chunks)), chunks=chunks)


def _in_order(job: FitStep, states: Sequence[State], chunks: Chunks) -> State:
    """One state in the calibrations' order, from one for each chunk."""
    own = [chunks[axis] for axis in job.own]
    sizes = [sum(lengths) for lengths in own]
    numbers = np.arange(math.prod(sizes)).reshape(sizes)
    found = [numbers[where].ravel() for where in da.core.slices_from_chunks(own)]
    order = np.argsort(np.concatenate(found))
    return {name: values[order] for name, values in joined(states).items()}
