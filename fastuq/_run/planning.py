"""The one planner: into which blocks a job is cut.

- In memory, `block_shape` keeps copies small and temporaries in the cache.
- On dask arrays, `task_chunks` follows their chunks.
- On files, `plan_regions` follows the stored chunks, within the memory that was given.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastuq._base.arrays import box_shape, boxes
from fastuq._base.files import format_size
from fastuq._labels.gather import Region
from fastuq._run.job import Input, Job, Operand, Shape, copied_bytes

if TYPE_CHECKING:
    import dask.array as da

# A block is gathered and masked, so up to three copies of this size exist at once.
_BLOCK_BYTES = 16 * 2**20
_FEWEST_BLOCK_POINTS = 2048
_RESULT_BYTES = 24
# A larger region is no faster, and a smaller one makes finer progress.
_WANTED_BYTES = 400e6
_WANTED_NS = 2e10
_MOST_NS_PER_POINT = 6e11
# Reading fewer adjacent values than this from a contiguous file costs as much.
_SHORTEST_READ = 1024
# A chunk being decoded exists compressed and uncompressed.
_CHUNK_COPIES = 2
_MOST_CHUNKS_AT_ONCE = 64
# With nothing to decompress, a region of less memory than this takes most of its time in Python.
_LEAST_SHARE_BYTES = 50_000_000

Chunks = tuple[tuple[int, ...], ...]
"""The lengths into which each axis is cut, as dask lists them."""


def tile(sizes: Mapping[Hashable, int], shape: Mapping[Hashable, int]) -> Iterator[Region]:
    """The regions of `shape` that cover `sizes`, the last dimension varying fastest."""
    cut = boxes(list(sizes.values()), [shape[dim] for dim in sizes])
    return (dict(zip(sizes, box, strict=True)) for box in cut)


def count_points(shape: Mapping[Hashable, int]) -> int:
    return math.prod(shape.values())


def region_shape(region: Region) -> Shape:
    return {dim: part.stop - part.start for dim, part in region.items()}


def even_shape(sizes: Mapping[Hashable, int], most: int) -> Shape:
    """A shape of at most `most` points, or of one, that cuts `sizes` into nearly equal parts."""
    longest = box_shape(list(sizes.values()), most)
    return {dim: cut_evenly(sizes[dim], n)[0] for dim, n in zip(sizes, longest, strict=True)}


def cut_evenly(length: int, most: int) -> list[int]:
    """`length` in pieces of at most `most`, all alike but the last."""
    if length <= most:
        return [length]
    step = math.ceil(length / math.ceil(length / most))
    return [min(step, length - start) for start in range(0, length, step)]


# In memory.


def is_one_block(copied: float) -> bool:
    """Whether work that uses the threads itself may make copies of this many bytes at once."""
    return copied <= _BLOCK_BYTES


def block_shape(job: Job[object]) -> Shape | None:
    """The shape of a job's blocks in memory, or None if one block may hold all its points."""
    points, sizes = count_points(job.sizes), job.cut_sizes
    copied = sum(map(copied_bytes, job.inputs.values())) / max(points, 1)
    if job.block_points is not None:
        most = min(job.block_points, max(_FEWEST_BLOCK_POINTS, int(_BLOCK_BYTES / max(copied, 1))))
    elif not is_one_block((copied + job.scratch_bytes) * points):
        most = int(_BLOCK_BYTES / (copied + job.scratch_bytes + _RESULT_BYTES))
    else:
        return None
    if points <= max(most, job.whole_points):
        return None
    first = next(iter(job.inputs.values()))
    if not job.whole and isinstance(first, np.ndarray) and first.shape == job.shape:
        strides = dict(zip(sizes, np.abs(first.strides), strict=True))
        sizes = {dim: sizes[dim] for dim in sorted(sizes, key=lambda dim: -strides[dim])}
    return even_shape(sizes, most // job.whole_points)


def blocks_of(job: Job[object]) -> list[Region]:
    """The regions of a job's blocks in memory. One empty region stands for all the points."""
    shape = block_shape(job)
    return [{}] if shape is None else list(tile(job.cut_sizes, shape))


# On dask arrays.


def task_chunks(job: Job[object], lazy: Sequence[da.Array], most_bytes: int) -> Chunks:
    """The chunks of the largest `lazy` input, cut until a task's inputs fit `most_bytes`."""
    lazy = sorted(lazy, key=lambda array: -array.size * array.dtype.itemsize)
    chunks = [
        next((array.chunks[axis] for array in lazy if array.shape[axis] == length), (length,))
        for axis, length in enumerate(job.shape)
    ]
    point_bytes = (job.scratch_bytes + _RESULT_BYTES) + sum(
        math.prod(array.shape[len(job.shape) :]) * array.dtype.itemsize
        for array in job.inputs.values()
    )
    cut = {dim: own for dim, own in zip(job.sizes, chunks, strict=True) if dim not in job.whole}
    most_points = int(most_bytes / point_bytes / job.whole_points)
    longest = dict(zip(cut, box_shape(list(map(max, cut.values())), most_points), strict=True))
    return tuple(
        tuple(piece for length in cut.get(dim, ()) for piece in cut_evenly(length, longest[dim]))
        or (size,)
        for dim, size in job.sizes.items()
    )


# On files.


class Plan(NamedTuple):
    shape: Shape
    """Of a region, along the dimensions that may be cut."""
    slots: int
    """How many regions are in memory at once."""
    chunks_at_once: int
    """How many chunks each region may decode at once."""


class ChunkLayout(NamedTuple):
    """What it costs to read a part of one input."""

    nbytes: int
    chunks: Mapping[Hashable, int]
    """For each dimension that the input has, the length that is decoded as a whole."""
    chunk_bytes: int = 0
    """The size of the largest piece that is decoded as a whole."""
    copies: int = 2
    """At most how many times the values of a part are in memory at once."""

    @classmethod
    def of(cls, array: Operand, dims: Iterable[Hashable]) -> ChunkLayout:
        """From the encoding that the readers of files leave. `dims` name the array's first axes."""
        nbytes = array.size * array.dtype.itemsize
        if not isinstance(array, Input):
            return cls(nbytes, {d: 1 for d, n in zip(dims, array.shape, strict=False) if n > 1})
        encoding, selection = array.encoding, array.selection
        stored = {} if encoding.get("contiguous") else encoding.get("preferred_chunks")
        lengths = stored or dict.fromkeys(array.source_dims[-1:], _SHORTEST_READ)
        own = dict.fromkeys(selection.sizes, 1)
        sources = _names_in_source(selection.view.dims, array.source_dims)
        for dim in selection.view.dims:
            target = dim if dim in own else selection.gathers[dim].dims[0]
            own[target] = lengths.get(sources.get(dim), 1)
        chunks = {d: own[name] for d, name in zip(dims, array.order, strict=False) if own.get(name)}
        chunk_bytes = math.prod(stored.values()) * selection.view.dtype.itemsize if stored else 0
        # Values are read, and may be copied once by the reader or the computation, and once more
        # if they are gathered or masked.
        copies = encoding.get("overread", 1) + 1 + bool(selection.copied_bytes)
        return cls(nbytes, chunks, encoding.get("chunk_bytes", chunk_bytes), copies)


def _names_in_source(
    dims: tuple[Hashable, ...], source: tuple[Hashable, ...]
) -> Mapping[Hashable, Hashable]:
    """What each of `dims` is called in the source. Matching renames, but keeps the order."""
    if len(dims) == len(source):
        return dict(zip(dims, source, strict=True))
    same = [dim for dim in dims if dim in source]
    new, old = ([dim for dim in names if dim not in same][::-1] for names in (dims, source))
    return dict(zip([*same, *new], [*same, *old], strict=False))


class Needs(NamedTuple):
    """What reading and computing a job takes. A point has all of the job's whole dimensions."""

    layouts: list[ChunkLayout]
    point_bytes: int
    chunk_bytes: int
    """The size of the largest stored chunk."""

    @classmethod
    def of(cls, job: Job[object]) -> Needs:
        layouts = [ChunkLayout.of(array, job.sizes) for array in job.inputs.values()]
        point_bytes = job.scratch_bytes * job.whole_points
        for array, layout in zip(job.inputs.values(), layouts, strict=True):
            lengths = zip(job.sizes, array.shape, strict=False)
            cut = math.prod(n for dim, n in lengths if dim not in job.whole)
            point_bytes += array.size // max(cut, 1) * max(array.dtype.itemsize, 4) * layout.copies
        return cls(layouts, math.ceil(point_bytes), max(each.chunk_bytes for each in layouts))

    @property
    def least(self) -> int:
        """The bytes that a region of one point needs, with the chunk that it is decoded from."""
        return self.point_bytes + _CHUNK_COPIES * self.chunk_bytes


def plan_regions(
    job: Job[object], memory: int, slots: int, shape: Shape | None = None, *, local: bool = False
) -> Plan:
    """Fit a job into `memory` bytes, with at most `slots` regions in hand at once.

    A resumed job passes the `shape` that it began with. With `local`, the slots are threads of this
    process, of which only those are used that would not queue for the interpreter.
    """
    needs, sizes = Needs.of(job), job.cut_sizes
    _check_feasible(job, needs, memory)
    per_point, chunk = needs.point_bytes, _CHUNK_COPIES * needs.chunk_bytes
    if local and not chunk and count_points(sizes) * per_point >= _LEAST_SHARE_BYTES:
        slots = min(slots, memory // _LEAST_SHARE_BYTES)
    # Whole chunks matter more than overlap: a chunk cut in two is decoded twice.
    least = count_points(shape or aligned_shape(sizes, needs.layouts)) * per_point + chunk
    if shape is not None and least > memory:
        raise ValueError(
            f"the store was begun with regions that need --memory {format_size(least * 1.01)}; "
            "give that, or start afresh with --overwrite"
        )
    slots = max(1, min(slots, memory // least))
    room = memory // slots
    if shape is None:
        wanted = min(_WANTED_BYTES / per_point, _WANTED_NS / max(job.cost_ns * job.whole_points, 1))
        shape = choose_shape(sizes, needs.layouts, int(wanted), (room - chunk) // per_point)
    slots = min(slots, math.prod(-(-size // shape[dim]) for dim, size in sizes.items()))
    spare = memory // slots - count_points(shape) * per_point
    return Plan(shape, slots, max(1, min(_MOST_CHUNKS_AT_ONCE, spare // max(chunk, 1))))


def aligned_shape(sizes: Shape, inputs: Sequence[ChunkLayout]) -> Shape:
    """The smallest region that holds a whole chunk of every input."""
    return {
        dim: max(1, min(size, max(stored.chunks.get(dim, 1) for stored in inputs)))
        for dim, size in sizes.items()
    }


def choose_shape(sizes: Shape, inputs: Sequence[ChunkLayout], wanted: int, most: int) -> Shape:
    """A region of about `wanted` points if the chunks allow, and never of more than `most`.

    `sizes` runs from the slowest dimension on disk to the fastest.
    """
    shape = aligned_shape(sizes, inputs)
    while count_points(shape) > max(most, 1):
        halves = [{**shape, dim: -(-step // 2)} for dim, step in shape.items() if step > 1]
        shape = min(halves, key=lambda half: bytes_read(sizes, inputs, half))
    for dim in reversed(sizes):
        multiple = max(1, min(wanted, most) // count_points(shape))
        units = -(-sizes[dim] // shape[dim])
        parts = -(-units // multiple)
        shape[dim] = min(sizes[dim], shape[dim] * -(-units // parts))
    return shape


def bytes_read(sizes: Shape, inputs: Sequence[ChunkLayout], shape: Shape) -> int:
    """What a whole pass decodes, since a chunk is decoded once for each region that it meets."""
    return sum(
        stored.nbytes
        * math.prod(-(-stored.chunks.get(dim, sizes[dim]) // shape[dim]) for dim in sizes)
        for stored in inputs
    )


def refuse_empty(name: str, sizes: Mapping[Hashable, int]) -> None:
    if empty := [dim for dim, size in sizes.items() if not size]:
        raise ValueError(f"{name} holds no values: its dimension {empty[0]!r} is empty")


def _check_feasible(job: Job[object], needs: Needs, memory: int) -> None:
    refuse_empty(job.name, job.sizes)
    first = next(iter(job.inputs.values()))
    own = [dim for dim in getattr(first, "source_dims", ()) if dim not in job.sizes]
    whole = ", ".join(sorted(map(str, {*own, *job.whole}))) or "inputs"
    if (cost_ns := job.cost_ns * job.whole_points) > _MOST_NS_PER_POINT:
        raise ValueError(
            f"{job.name}: too many pairs: one point would take about {cost_ns / 6e10:,.0f} "
            f"minutes, and the limit is {_MOST_NS_PER_POINT / 6e10:.0f}; take less of {whole} "
            "with --select, or a cheaper --rule"
        )
    if needs.least > memory:
        raise ValueError(
            f"{job.name} does not fit in --memory {format_size(memory)}: one point with all its "
            f"{whole} needs {format_size(needs.point_bytes)}, and decoding one chunk of the "
            f"input {format_size(needs.least - needs.point_bytes)}; give --memory "
            f"{format_size(1.01 * needs.least)} or more"
        )
