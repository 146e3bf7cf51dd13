"""Go once through the blocks of a job: on threads in memory, or by regions from dask or files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fastuq._base.arrays import Box
from fastuq._base.messages import Tally, collect
from fastuq._base.parameters import Context
from fastuq._engine.decoding import decoding
from fastuq._engine.threads import run_ranges
from fastuq._labels.gather import Region
from fastuq._run.job import (
    Input,
    Job,
    RegionFunction,
    Resources,
    Shape,
    moved,
    reported_once,
    settled,
)
from fastuq._run.planning import Plan, blocks_of, count_points, plan_regions, region_shape, tile
from fastuq._run.workers import Executor, open_executor

_T = TypeVar("_T")
_U = TypeVar("_U")


def is_in_memory(job: Job[object], resources: Resources) -> bool:
    """Whether a runner can take the job's blocks as they are, with no pass by regions."""
    if resources.memory is None:
        return not job.has_dask
    return not any(isinstance(array, Input) for array in job.inputs.values())


def settled_job(job: Job[_T]) -> Job[_T]:
    """The job with those of its inputs as NumPy arrays that need no large copy.

    Work that takes large blocks also reads its files now, so as to decode each chunk once.
    """
    if not any(isinstance(array, Input) for array in job.inputs.values()):
        return job
    read = job.block_points is None
    return replace(job, inputs={key: settled(a, read=read) for key, a in job.inputs.items()})


def each_block(
    job: Job[_T], regions: Sequence[Region], threads: int | None, use: Callable[[Region, _T], _U]
) -> list[_U]:
    """Do the work on these regions of a job in memory, and `use` each result on its own thread.

    An input that is the same in several blocks has its invalid values counted in each of them.
    """
    side_by_side = job.block_points is not None and len(regions) > 1

    def run(region: Region) -> tuple[_U, Tally]:
        with collect() as tally, np.errstate(all="ignore"):
            context = Context(1 if side_by_side else threads, tally)
            return use(region, job.work_in(region)(context, job.block(region))), tally

    if not side_by_side:
        return list(reported_once(map(run, regions)))
    cost = job.cost_ns * job.whole_points * count_points(region_shape(regions[0]))
    runs = run_ranges(
        lambda a, b: list(map(run, regions[a:b])), len(regions), item_ns=cost, threads=threads
    )
    return list(reported_once(itertools.chain(*runs)))


def in_one_block(job: Job[_T], threads: int | None) -> _T:
    """The work's result for all the points of a job in memory."""
    return each_block(job, [{}], threads, lambda _, result: result)[0]


def by_box(job: Job[_T], threads: int | None) -> list[tuple[Box, _T]]:
    """The work's result for each block of a job in memory, beside the block's box."""
    job = settled_job(job)
    return each_block(job, blocks_of(job), threads, lambda region, found: (job.box(region), found))


class Pass(Protocol):
    """The regions of a job that is in dask or in files, and the means to compute them."""

    @property
    def shape(self) -> Shape:
        """That of the largest region."""

    def run(
        self, function: RegionFunction[_T, _U], job: Job[_T], at_once: int
    ) -> Iterator[tuple[Region, _U]]:
        """Each region in order, with the result of `function`.

        `job` has the inputs for which the pass was opened. At most `at_once` results are held.
        """


def by_box_in_regions(job: Job[_T], regions: Pass) -> list[tuple[Box, _T]]:
    """`by_box` for a job in dask or in files, through a pass that is open already."""
    found = []
    for region, blocks in regions.run(by_box, job, at_once=sys.maxsize):
        corner = [at.start for at in job.box(region)]
        found += [(moved(box, corner), result) for box, result in blocks]
    return found


@contextlib.contextmanager
def open_pass(job: Job[object], resources: Resources) -> Iterator[Pass]:
    if resources.memory is None:
        from fastuq._run.dask_adapter import DaskPass

        yield DaskPass(job, resources.threads)
        return
    with (
        open_executor(resources) as executor,
        progress(count_points(job.sizes), resources.progress) as advance,
    ):
        yield FilePass(plan_regions(job, resources.memory, executor.slots), executor, advance)


class FilePass(NamedTuple):
    """Reads and computes regions on this process's threads, or on a cluster's workers."""

    plan: Plan
    executor: Executor
    advance: Callable[[int], object]
    """Is told the number of points in each finished region."""

    @property
    def shape(self) -> Shape:
        return self.plan.shape

    def run(
        self, function: RegionFunction[_T, _U], job: Job[_T], at_once: int
    ) -> Iterator[tuple[Region, _U]]:
        regions = list(tile(job.cut_sizes, self.shape))
        with contextlib.closing(self.results(lambda _: function, job, regions)) as results:
            yield from zip(regions, reported_once(results), strict=True)

    def results(
        self,
        function_in: Callable[[Region], RegionFunction[_T, _U]],
        job: Job[_T],
        regions: Iterable[Region],
    ) -> Generator[tuple[_U, Tally]]:
        """For chosen regions, each with its own function: the results, and their counts."""
        threads, regions = self.executor.kernel_threads(self.plan.slots), list(regions)
        decoders = min(threads, self.plan.chunks_at_once)
        tasks = (
            functools.partial(_region_task, function_in(each), job.cut(each), threads, decoders)
            for each in regions
        )
        with contextlib.closing(self.executor.run(tasks, self.plan.slots)) as results:
            for region, result in zip(regions, results, strict=True):
                self.advance(count_points(region_shape(region)) * job.whole_points)
                yield result


def _region_task(
    function: RegionFunction[_T, _U], job: Job[_T], threads: int, decoding_threads: int
) -> tuple[_U, Tally]:
    """Read one region's inputs and compute it. This may run in another process."""
    with collect() as tally:
        with decoding(decoding_threads):
            job = replace(job, inputs=job.block({}))
        return function(job, threads), tally


@contextlib.contextmanager
def progress(points: int, wanted: bool) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with each number of finished points. The bar shows on a terminal
    only."""
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda finished: None
        return
    from tqdm import tqdm

    with tqdm(total=points, unit=" points", unit_scale=True, leave=False) as bar:
        yield bar.update
