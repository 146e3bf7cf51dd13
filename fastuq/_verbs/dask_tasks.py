"""Run a job as dask tasks, each with every model, member and component of a block of points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask._task_spec import DataNode, convert_legacy_graph
from dask.core import flatten
from dask.utils import parse_bytes

from fastuq._core.arrays import Array
from fastuq._core.boxes import box_shape
from fastuq._core.report import collect
from fastuq._verbs.components import flattened
from fastuq._verbs.deferred import Deferred, is_dask, realized
from fastuq._verbs.execute import PointFunction
from fastuq._verbs.request import Inputs

_Chunks = tuple[tuple[int, ...], ...]
_SMALL = 2**16
_HELD_CHUNKS = 4


class _Task:
    """The job with the structure of its inputs, waiting for a block of each array."""

    def __init__(self, job: PointFunction, inputs: Inputs) -> None:
        self.job, self.structure = job, inputs.map(lambda _: True)

    def __call__(self, *blocks: Array) -> Array:
        """The fields along the model axis. The other core axes stay, with length 1."""
        supply = iter(blocks)
        inputs = self.structure.map(lambda _: np.asarray(next(supply)))
        fields = self.job(flattened(inputs, keep_order=self.job.keep_order), in_task=True)
        stacked = np.moveaxis(np.stack(fields), 0, -1)
        return stacked[(..., *[None] * (inputs.core_axes - 1))]


def execute_lazily(job: PointFunction, inputs: Inputs, shape: tuple[int, ...]) -> list[Any]:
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
        token=f"fastuq-{job.name}",
    )
    return [result[(..., position, *[0] * (core - 1))] for position in range(len(empty))]


def _unread(array: Any, core: int) -> Any:
    """An input as an array, with nothing large read or gathered yet."""
    if type(array) is not Deferred:
        return _in_passes(array, range(array.ndim - core)) if is_dask(array) else array
    view = array.selection.view.to_base_variable()
    if is_dask(array):
        points = [axis for axis, dim in enumerate(view.dims) if dim not in array.order[-core:]]
        view = view.copy(deep=False, data=_in_passes(view.data, points))
    elif math.prod(array.shape) > _SMALL:
        view = view.chunk("auto")
    return realized(array.with_view(view))


def _in_passes(array: Any, points: Sequence[int]) -> Any:
    """Cut long chunks of single members into slabs, each from its own copy of the graph.

    Rechunking alone would hold a whole chunk of every member at once. Dask turns each slice of a
    stored array into a smaller read, and otherwise makes the chunk again for each pass.
    """
    longest = {axis: max(array.chunks[axis]) for axis in points}
    held = array.itemsize * math.prod(longest.get(axis, n) for axis, n in enumerate(array.shape))
    passes = math.ceil(held / (_HELD_CHUNKS * chunk_bytes()))
    scattered = any(n > 1 for axis, n in enumerate(array.numblocks) if axis not in longest)
    if passes < 2 or not scattered or not longest:
        return array
    axis = next((a for a in longest if longest[a] >= passes), max(longest, key=longest.__getitem__))
    step = math.ceil(longest[axis] / passes)
    graph = dict(array.dask)
    if any(hasattr(value, "client") for value in graph.values()):
        return array  # Futures: a cluster holds the chunks already.
    graph = convert_legacy_graph(graph)
    copies = [_cloned(array, graph, turn) for turn in range(math.ceil(longest[axis] / step))]
    slabs, start = [], 0
    for length in array.chunks[axis]:
        for copy, offset in zip(copies, range(0, length, step), strict=False):
            at = slice(start + offset, start + min(offset + step, length))
            slabs.append(copy[(*[slice(None)] * axis, at)].map_blocks(np.copy))
        start += length
    return da.concatenate(slabs, axis)


def _cloned(array: Any, graph: dict[Any, Any], turn: int) -> Any:
    """The same array from tasks of its own. Dask's `clone` breaks graphs that are materialised."""

    def renamed(key: Any) -> Any:
        return (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else f"pass{turn}-{key}"

    # Data stays shared, but the array's own chunks need keys under its new name.
    own = set(flatten(array.__dask_keys__()))
    keys = {
        key: renamed(key) if key in own or not isinstance(node, DataNode) else key
        for key, node in graph.items()
    }
    tasks = {
        keys[key]: node.substitute({old: keys[old] for old in node.dependencies}, key=keys[key])
        for key, node in graph.items()
    }
    return da.Array(tasks, renamed(array.name), array.chunks, meta=array)


def chunk_bytes() -> int:
    """The size that dask is set to aim for."""
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def _padded(array: Any, ndim: int) -> Any:
    return array[(*[None] * (ndim - array.ndim), ...)] if array.ndim < ndim else array


def _rehearse(job: PointFunction, inputs: Inputs) -> Sequence[Array]:
    """Run the job on no points, with the true weights and bandwidth where they are in memory."""
    options = [inputs.weights, inputs.gamma, *(part.weights for part in inputs.parts)]

    def stand_in(array: Any) -> Array:
        if isinstance(array, np.ndarray) and any(array is option for option in options):
            return array[None]
        points = (1,) * (array.ndim - inputs.core_axes)
        return np.empty((0, *points, *array.shape[-inputs.core_axes :]), array.dtype)

    with collect():
        return job(flattened(inputs.map(stand_in)), in_task=True)


def _point_chunks(arrays: list[Any], shape: tuple[int, ...], scratch_bytes: int) -> _Chunks:
    """The chunks of the largest input, cut further until a task's inputs fit dask's chunk size."""
    lazy = sorted(filter(is_dask, arrays), key=lambda array: -array.nbytes)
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


def _rechunked(array: Any, points: _Chunks) -> Any:
    chunks = tuple(
        points[axis] if axis < len(points) and length != 1 else (length,)
        for axis, length in enumerate(array.shape)
    )
    return array.rechunk(chunks) if is_dask(array) else da.from_array(array, chunks=chunks)
