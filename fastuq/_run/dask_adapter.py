"""The one dask adapter: a job's blocks as dask tasks, each with all the values of its points.

`as_tasks` gives lazy results. `DaskPass` computes at once, a batch of tasks at a time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.utils import parse_bytes

from fastuq._base.arrays import Array, Box, box_shape, part_of
from fastuq._base.messages import Tally, collect
from fastuq._labels.gather import Gather, Region
from fastuq._run.job import (
    Input,
    Job,
    Operand,
    RegionFunction,
    ResultType,
    Shape,
    is_dask,
    reported_once,
    shape_of,
)
from fastuq._run.planning import Chunks, cut_evenly, task_chunks

_T = TypeVar("_T")
_U = TypeVar("_U")

FIT_MEMORY_SETTING = "fastuq.fit-memory"
"""The dask setting for the most bytes of columns that a fit holds at once."""
# A NumPy input of more values than this is gathered by tasks, and not while the graph is built.
_SMALL = 2**16
# This many chunks of dask's usual size may be held for one task, or for the columns of a fit.
_HELD_CHUNKS = 4
_MOST_TASKS = 512


def chunk_bytes() -> int:
    """The size that dask is set to aim for."""
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def fit_memory() -> int:
    return int(parse_bytes(dask.config.get(FIT_MEMORY_SETTING, _HELD_CHUNKS * chunk_bytes())))


def as_tasks(
    function: RegionFunction[_T, Sequence[Array]],
    job: Job[_T],
    results: Sequence[ResultType],
    threads: int | None,
    summed_axes: Collection[int] = (),
) -> list[Array]:
    """Dask arrays of the `results` of `function`, which is called for each chunk.

    Along `summed_axes`, the results of each chunk have length 1.
    """
    points = len(job.sizes)
    arrays = [_chunked(array, points) for array in job.inputs.values()]
    chunks = task_chunks(job, [a for a in arrays if isinstance(a, da.Array)], chunk_bytes())
    # map_blocks pairs axes from the right, so all arrays get as many axes as any of them has.
    own = max(1, *(array.ndim - points for array in arrays))
    padded = [_rechunked(a, chunks)[(..., *[None] * (points + own - a.ndim))] for a in arrays]
    chunks = tuple((1,) * len(c) if axis in summed_axes else c for axis, c in enumerate(chunks))
    task, meta = _Task.of(function, job, {}, threads), np.empty((0,) * (points + own))
    together = da.map_blocks(task, *padded, chunks=(*chunks, *[(1,)] * own), meta=meta)
    found = []
    for number, (dtype, last) in enumerate(results):
        pick = functools.partial(_result, number, points + own)
        lengths = (*chunks, (1 if last is None else last,), *[(1,)] * (own - 1))
        picked = da.map_blocks(pick, together, chunks=lengths, meta=meta.astype(dtype))
        found.append(picked[(..., *[0] * (own - (last is not None)))])
    return found


def _result(number: int, ndim: int, results: Sequence[Array]) -> Array:
    values = np.asarray(results[number])
    return values[(..., *[None] * (ndim - values.ndim))]


@dataclass(frozen=True)
class _Task(Generic[_T, _U]):
    """What dask calls with one chunk of each input. It holds no data."""

    function: RegionFunction[_T, _U]
    job: Job[_T]
    ndims: dict[str, int]
    """The number of axes of each input. A chunk may have more, of length 1."""
    threads: int

    __name__ = "fastuq"  # Dask names the tasks after it.

    @classmethod
    def of(
        cls, function: RegionFunction[_T, _U], job: Job[_T], region: Region, threads: int | None
    ) -> _Task[_T, _U]:
        ndims = {key: array.ndim for key, array in job.inputs.items()}
        return cls(function, replace(job, inputs={}).cut(region), ndims, threads or 1)

    def __call__(self, *chunks: Array) -> _U:
        block = {
            key: np.asarray(chunk).reshape(chunk.shape[:ndim])
            for (key, ndim), chunk in zip(self.ndims.items(), chunks, strict=True)
        }
        sizes = dict(zip(self.job.sizes, shape_of(block, len(self.job.sizes)), strict=True))
        return self.function(replace(self.job, inputs=block, sizes=sizes), self.threads)

    def counted(self, *chunks: Array) -> tuple[_U, Tally]:
        with collect() as tally:
            return self(*chunks), tally


class DaskPass:
    """One pass over a job that has dask inputs, on dask's current scheduler."""

    def __init__(self, job: Job[object], threads: int | None) -> None:
        points = len(job.sizes)
        lazy = {k: da.asarray(_chunked(a, points)) for k, a in job.inputs.items() if is_dask(a)}
        largest = max(lazy.values(), key=lambda array: array.nbytes)
        # A chunk that was cut in two might be computed in two batches, and so twice.
        own_bytes = math.prod(map(max, largest.chunks)) * largest.dtype.itemsize
        most = max(chunk_bytes(), (len(job.inputs) + _HELD_CHUNKS) * own_bytes)
        self._chunks = task_chunks(job, list(lazy.values()), most)
        self._threads = threads
        self._pieces = {key: _rechunked(array, self._chunks) for key, array in lazy.items()}
        self.shape: Shape = dict(zip(job.sizes, map(max, self._chunks), strict=True))
        """That of the largest region."""

    def run(
        self, function: RegionFunction[_T, _U], job: Job[_T], at_once: int
    ) -> Iterator[tuple[Region, _U]]:
        """Each region in order, with the result of `function`. `at_once` are computed together."""
        # Optimised one by one, each input's graph would get its own copy of their shared work.
        pieces = {k: array.to_delayed(optimize_graph=False) for k, array in self._pieces.items()}
        boxes = da.core.slices_from_chunks(self._chunks)
        regions = [dict(zip(job.sizes, box, strict=True)) for box in boxes]

        def delayed(index: tuple[int, ...], region: Region) -> object:
            chunks = [
                _piece(pieces[key], index) if key in pieces else part_of(array, job.box(region))
                for key, array in job.inputs.items()
            ]
            task = _Task.of(function, job, region, self._threads)
            return dask.delayed(task.counted)(*chunks)

        tasks = map(delayed, np.ndindex(*map(len, self._chunks)), regions)
        size = max(1, min(at_once, _MOST_TASKS))
        batches = (dask.compute(*itertools.islice(tasks, size)) for _ in regions[::size])
        return zip(regions, reported_once(itertools.chain.from_iterable(batches)), strict=True)


def _piece(pieces: np.ndarray, index: tuple[int, ...]) -> object:
    """The chunk of an input for the task at `index`. It has one along each axis of its own."""
    own = (0,) * (pieces.ndim - len(index))
    return pieces[(*(min(at, n - 1) for at, n in zip(index, pieces.shape, strict=False)), *own)]


def _rechunked(array: Array | da.Array, points: Chunks) -> da.Array:
    chunks = tuple(
        points[axis] if axis < len(points) and length != 1 else (length,)
        for axis, length in enumerate(array.shape)
    )
    return array.rechunk(chunks) if isinstance(array, da.Array) else da.from_array(array, chunks)


def _chunked(array: Operand, points: int) -> Array | da.Array:
    """An input as a dask array, or as a NumPy array if it is small or needs no copy."""
    if not isinstance(array, Input):
        return _in_passes(array, range(points)) if isinstance(array, da.Array) else array
    if array.selection.copied_bytes and dask.config.get("array.query-planning", None):
        return _from_slices(_SlicedAlone(array), "auto", tokenize(array.selection, array.order))
    view = array.selection.view.to_base_variable()
    if is_dask(array):
        axes = [axis for axis, dim in enumerate(view.dims) if dim not in array.order[points:]]
        view = xr.Variable(view.dims, _in_passes(view.data, axes))
    elif array.size > _SMALL:
        view = view.chunk("auto")
    return array.with_selection(replace(array.selection, view=view))[()]


def _in_passes(array: da.Array, points: Sequence[int]) -> da.Array:
    """The array in slabs that hold every member, if its chunks are long runs of single members.

    Rechunking alone would hold a whole chunk of every member at once. `points` are the axes that
    may be cut.
    """
    longest = [max(array.chunks[axis]) for axis in points]
    others = [axis for axis in range(array.ndim) if axis not in points]
    point_bytes = array.dtype.itemsize * math.prod(array.shape[axis] for axis in others)
    scattered = any(array.numblocks[axis] > 1 for axis in others)
    fits = point_bytes * math.prod(longest) <= _HELD_CHUNKS * chunk_bytes()
    if fits or not scattered or not longest or _needs_cluster(array):
        return array
    slab = box_shape(longest, _HELD_CHUNKS // 2 * chunk_bytes() // point_bytes)
    chunks: list[tuple[int, ...]] = [(length,) for length in array.shape]
    for axis, most in zip(points, slab, strict=True):
        chunks[axis] = tuple(
            piece for length in array.chunks[axis] for piece in cut_evenly(length, most)
        )
    return _from_slices(_SlicedAlone(array), tuple(chunks), tokenize(array.name, chunks))


def _from_slices(source: _SlicedAlone, chunks: Chunks | str, token: str) -> da.Array:
    meta = np.empty((0,) * source.ndim, source.dtype)
    return da.from_array(source, chunks, name=f"fastuq-input-{token}", meta=meta, fancy=False)


def _needs_cluster(array: da.Array) -> bool:
    """Whether the graph holds futures or a peer-to-peer rechunk. A cluster spills those to disk."""
    tasks = dict(array.__dask_graph__()).values()
    return any(type(task).__module__.startswith("distributed.") for task in tasks)


class _SlicedAlone:
    """An input of which each slice is computed on its own, inside the task that needs it.

    No chunk then outlives a slab: dask turns a slice of a stored chunk into a smaller read, and
    makes any other chunk again. And an `Input` is then gathered in NumPy, which dask's query
    planning cannot do.
    """

    def __init__(self, array: da.Array | Input) -> None:
        self.array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, box: Box) -> Array:
        if not isinstance(self.array, Input):
            # A slice is a view, which would keep its whole chunk in memory.
            pieces = self.array[box].map_blocks(np.copy, dtype=self.dtype)
            return np.asarray(pieces.compute(scheduler="synchronous"))
        part = self.array.cut(box).selection
        ranges = {dim: slice(int(at.min()), int(at.max()) + 1) for dim, at in part.gathers.items()}
        view = part.view.isel(ranges).compute(scheduler="synchronous")
        gathers = {dim: at - ranges[dim].start for dim, at in part.gathers.items()}
        return np.asarray(self.array.with_selection(Gather(view, gathers, part.gaps))[()])
