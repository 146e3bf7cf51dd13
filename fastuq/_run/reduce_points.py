"""The runner for work whose results add up over blocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar, cast

import numpy as np

from fastuq._base.arrays import Array, Box, broadcast_box
from fastuq._base.messages import collect, deliver
from fastuq._base.parameters import Context
from fastuq._engine.threads import resolve_threads
from fastuq._labels.gather import Region
from fastuq._run.job import Block, Job, Operand, Resources, ResultType, Shape
from fastuq._run.passes import (
    by_box,
    by_box_in_regions,
    each_block,
    is_in_memory,
    open_pass,
    settled_job,
)
from fastuq._run.planning import blocks_of, region_shape

_T = TypeVar("_T")

# Results wait to be added in order: at most this many for each thread, and of this size.
_BLOCKS_PER_THREAD, _BLOCK_RESULT_BYTES = 16, 12 << 20
# The same for the results of dask's tasks.
_FEWEST_TASKS, _TASK_RESULT_BYTES = 8, 256 << 20
_CACHED_VALUES, _SUMMED_POINTS = 1 << 21, 1 << 17


class Reduction(Protocol[_T]):
    """The `work` of a job for `reduce_points`. A block's result is of the same kind as a total."""

    def __call__(self, context: Context, block: Block) -> _T: ...

    def empty(self, sizes: Mapping[Hashable, int]) -> _T:
        """The total over none of the points of `sizes`."""

    def add(self, total: _T, part: _T, region: Region) -> None:
        """Add to `total` the result for a region, which has a slice for every dimension."""

    def nbytes(self, shape: Mapping[Hashable, int]) -> int:
        """About the size of the result for a block of this shape."""


def reduce_points(
    job: Job[_T], resources: Resources, after_region: Callable[[_T], object] | None = None
) -> _T:
    """The total of a job whose work is a `Reduction`. Dask inputs are computed.

    Results are added in the order of their blocks, so the total does not depend on the threads.
    `after_region` sees the total so far after each region from dask or files, and may raise.
    """
    if is_in_memory(job, resources):
        return _reduce_in_memory(job, resources.threads)
    work = cast("Reduction[_T]", job.work)
    with open_pass(job, resources) as regions:
        total = work.empty(job.sizes)
        at_once = max(_FEWEST_TASKS, _TASK_RESULT_BYTES // max(work.nbytes(regions.shape), 1))
        for region, part in regions.run(_reduce_in_memory, job, at_once):
            work.add(total, part, job.filled(region))
            if after_region is not None:
                after_region(total)
    return total


def _reduce_in_memory(job: Job[_T], threads: int | None) -> _T:
    job, work = settled_job(job), cast("Reduction[_T]", job.work)
    total, regions = work.empty(job.sizes), blocks_of(job)
    batch = len(regions)
    if batch > 1 and (held := work.nbytes(region_shape(job.filled(regions[0])))):
        each = min(max(_BLOCK_RESULT_BYTES // held, 1), _BLOCKS_PER_THREAD)
        batch = each * resolve_threads(threads)
    with collect() as tally:
        for start in range(0, len(regions), batch):
            some = regions[start : start + batch]
            for region, part in each_block(job, some, threads, lambda *pair: pair):
                work.add(total, part, job.filled(region))
    deliver(tally, "omit")
    return total


def of_each_box(
    function: Callable[[Array], _T], array: Operand, resources: Resources
) -> list[tuple[Box, _T]]:
    """`function` of each box of one array, for quick work such as finding its extremes."""
    if type(array) is np.ndarray and array.size <= _CACHED_VALUES:
        return [((slice(None),) * array.ndim, function(array))]
    work = functools.partial(_of_values, function)
    sizes: Shape = dict(enumerate(array.shape))
    job = Job(work, {"values": array}, sizes, block_points=_CACHED_VALUES, cost_ns=0.2)
    return box_results(job, resources)


def box_results(job: Job[_T], resources: Resources) -> list[tuple[Box, _T]]:
    """The work's result for each box of a job, whether that is in memory, in dask or in files."""
    if is_in_memory(job, resources):
        return by_box(job, resources.threads)
    with open_pass(job, resources) as regions:
        return by_box_in_regions(job, regions)


def _of_values(function: Callable[[Array], _T], context: Context, block: Block) -> _T:
    return function(block["values"])


@dataclass(frozen=True)
class _AxisSums:
    """The reduction of `sum_points`."""

    function: Callable[[Block, tuple[int, ...]], Array]
    axes: Collection[int]
    columns: int

    def _kept(self, lengths: Sequence[int]) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(lengths))

    def __call__(self, context: Context, block: Block) -> Array:
        shape = np.broadcast_shapes(*(array.shape for array in block.values()))
        return self.function(block, self._kept(shape))

    def empty(self, sizes: Mapping[Hashable, int]) -> Array:
        return np.zeros((*self._kept(list(sizes.values())), self.columns))

    def add(self, total: Array, part: Array, region: Region) -> None:
        total[broadcast_box(total.shape, tuple(region.values()))] += part

    def nbytes(self, shape: Mapping[Hashable, int]) -> int:
        return 8 * self.columns * math.prod(self._kept(list(shape.values())))


def sum_points(
    function: Callable[[Block, tuple[int, ...]], Array],
    inputs: Mapping[str, Operand],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    columns: int,
    threads: int | None,
) -> Array:
    """Sums over `axes`, on the other axes and a last one of `columns`. Dask inputs stay lazy.

    `function(block, kept)` gives one block's sums with the shape (*kept, columns), where `kept` is
    the block's shape with 1 along `axes`.
    """
    work = _AxisSums(function, axes, columns)
    job = Job(work, inputs, dict(enumerate(shape)), block_points=_SUMMED_POINTS, cost_ns=20)
    if not job.has_dask:
        return _reduce_in_memory(job, threads).sum(axes)
    from fastuq._run.dask_adapter import as_tasks

    return as_tasks(_chunk_sums, job, [ResultType(last=columns)], threads, axes)[0].sum(axes)


def _chunk_sums(job: Job[Array], threads: int) -> list[Array]:
    return [_reduce_in_memory(job, threads)]
