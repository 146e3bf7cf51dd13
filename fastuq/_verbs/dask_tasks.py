"""Run a `PointFunction` as dask tasks, each with all the values of a block of points."""

from __future__ import annotations

import math
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.utils import parse_bytes

from fastuq._arguments import Data
from fastuq._core.arrays import Array
from fastuq._core.boxes import Box, box_shape
from fastuq._core.report import collect
from fastuq._labels.gather import Gather
from fastuq._verbs.components import flattened
from fastuq._verbs.deferred import Deferred, is_dask, realized
from fastuq._verbs.request import Inputs, PointFunction

_Chunks = tuple[tuple[int, ...], ...]
_SMALL = 2**16
_HELD_CHUNKS = 4


class _Task:
    """What dask calls with one chunk of each of `Inputs.arrays`. It holds no data itself."""

    def __init__(self, job: PointFunction, inputs: Inputs) -> None:
        self.job, self.structure = job, inputs.map(lambda _: True)
        self.__name__ = f"fastuq-{job.name}"  # Dask names the tasks after it.

    def __call__(self, *blocks: Array) -> Array:
        """The results as (*points, field, 1, ..., 1), with as many axes as a chunk has."""
        supply = iter(blocks)
        inputs = self.structure.map(lambda _: np.asarray(next(supply)))
        fields = self.job(flattened(inputs, keep_order=self.job.keep_order), in_task=True)
        stacked = np.moveaxis(np.stack(fields), 0, -1)
        return stacked[(..., *[None] * (inputs.core_axes - 1))]


def execute_lazily(job: PointFunction, inputs: Inputs, shape: tuple[int, ...]) -> list[Array]:
    """The job's fields as dask arrays. Whatever can be checked without reading is checked now."""
    core = inputs.core_axes
    inputs = inputs.map(lambda array: _padded(_unread(array, core), len(shape) + core))
    empty = _rehearse(job, inputs)
    arrays = inputs.arrays()
    chunks = _point_chunks(arrays, shape, job.scratch_bytes)
    result = da.map_blocks(
        _Task(job, inputs),
        *(_rechunked(array, chunks) for array in arrays),
        chunks=(*chunks, (len(empty),), *[(1,)] * (core - 1)),
        meta=np.empty((0,) * (len(shape) + core), empty[0].dtype),
    )
    return [result[(..., position, *[0] * (core - 1))] for position in range(len(empty))]


def _unread(array: Data, core: int) -> Data:
    """A laid-out input as a dask array, or as a NumPy array if it is small or needs no copy."""
    if type(array) is not Deferred:
        return _in_passes(array, range(array.ndim - core)) if is_dask(array) else array
    if array.selection.copied_bytes and dask.config.get("array.query-planning", None):
        return _from_slices(_GatheredInTasks(array), "auto", tokenize(array.selection, array.order))
    view = array.selection.view.to_base_variable()
    if is_dask(array):
        points = [axis for axis, dim in enumerate(view.dims) if dim not in array.order[-core:]]
        view = view.copy(deep=False, data=_in_passes(view.data, points))
    elif math.prod(array.shape) > _SMALL:
        view = view.chunk("auto")
    return realized(array.with_view(view))


def _in_passes(array: da.Array, points: Sequence[int]) -> Data:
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
        chunks[axis] = tuple(piece for length in array.chunks[axis] for piece in _cut(length, most))
    return _from_slices(_Recomputed(array), tuple(chunks), tokenize(array.name, chunks))


def _from_slices(source: _Recomputed, chunks: _Chunks | str, token: str) -> da.Array:
    meta = np.empty((0,) * source.ndim, source.dtype)
    return da.from_array(source, chunks, name=f"fastuq-input-{token}", meta=meta, fancy=False)


class _Recomputed:
    """A dask array that computes each slice on its own, so that no chunk outlives a slab.

    Dask turns a slice of a stored chunk into a smaller read, and makes any other chunk again.
    """

    def __init__(self, array: da.Array | Deferred) -> None:
        self.array: Data = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, box: Box) -> Array:
        # A slice is a view, which would keep its whole chunk in memory.
        pieces = self.array[box].map_blocks(np.copy, dtype=self.dtype)
        return np.asarray(pieces.compute(scheduler="synchronous"))


class _GatheredInTasks(_Recomputed):
    """A `Deferred` input whose slices are each gathered in NumPy, from the range that they need.

    Under query planning, dask arrays cannot be indexed by positions, reshaped or masked.
    """

    def __init__(self, array: Deferred) -> None:
        super().__init__(array)
        if array.selection.gaps and array.dtype.kind != "f":
            self.dtype = np.dtype(np.float64)

    def __getitem__(self, box: Box) -> Array:
        selection, region = self.array.selection, dict(zip(self.array.order, box, strict=False))
        at = {d: v.isel(region, missing_dims="ignore") for d, v in selection.gathers.items()}
        ranges = {dim: slice(int(v.min()), int(v.max()) + 1) for dim, v in at.items()}
        view = selection.view.isel(region | ranges, missing_dims="ignore")
        gathers = {dim: positions - ranges[dim].start for dim, positions in at.items()}
        gaps = [gap.isel(region, missing_dims="ignore") for gap in selection.gaps]
        read = Gather(view.compute(scheduler="synchronous"), gathers, gaps)
        return np.asarray(realized(Deferred(read, self.array.order)))


def _needs_cluster(array: da.Array) -> bool:
    """Whether the graph holds futures or a peer-to-peer rechunk. A cluster spills those to disk."""
    tasks = dict(array.__dask_graph__()).values()
    return any(type(task).__module__.startswith("distributed.") for task in tasks)


def chunk_bytes() -> int:
    """The size that dask is set to aim for."""
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def _padded(array: Array, ndim: int) -> Array:
    return array[(*[None] * (ndim - array.ndim), ...)] if array.ndim < ndim else array


def _rehearse(job: PointFunction, inputs: Inputs) -> Sequence[Array]:
    """Run the job on no points, to raise its errors now and to learn its results' types.

    Weights and bandwidths that are in memory are passed as they are, so that they get checked.
    """
    options = [inputs.weights, inputs.gamma, *(part.weights for part in inputs.parts)]

    def stand_in(array: Array) -> Array:
        if isinstance(array, np.ndarray) and any(array is option for option in options):
            return array[None]
        points = (1,) * (array.ndim - inputs.core_axes)
        return np.empty((0, *points, *array.shape[-inputs.core_axes :]), array.dtype)

    with collect():
        return job(flattened(inputs.map(stand_in)), in_task=True)


def _point_chunks(arrays: list[Data], shape: tuple[int, ...], scratch_bytes: int) -> _Chunks:
    """The chunks of the largest input, cut further until a task's inputs fit dask's chunk size."""
    lazy = sorted(filter(is_dask, arrays), key=lambda array: -array.size * array.dtype.itemsize)
    chunks = [
        next((array.chunks[axis] for array in lazy if array.shape[axis] == length), (length,))
        for axis, length in enumerate(shape)
    ]
    point_bytes = sum(
        math.prod(array.shape[len(shape) :]) * (array.dtype.itemsize + scratch_bytes)
        for array in arrays
    )
    longest = box_shape([max(own) for own in chunks], chunk_bytes() // (point_bytes + 24))
    return tuple(
        tuple(piece for length in lengths for piece in _cut(length, most))
        for lengths, most in zip(chunks, longest, strict=True)
    )


def _cut(length: int, most: int) -> list[int]:
    """`length` in pieces of at most `most`, all alike but the last."""
    if length <= most:
        return [length]
    step = math.ceil(length / math.ceil(length / most))
    return [min(step, length - start) for start in range(0, length, step)]


def _rechunked(array: Data, points: _Chunks) -> da.Array:
    chunks = tuple(
        points[axis] if axis < len(points) and length != 1 else (length,)
        for axis, length in enumerate(array.shape)
    )
    return array.rechunk(chunks) if is_dask(array) else da.from_array(array, chunks=chunks)
