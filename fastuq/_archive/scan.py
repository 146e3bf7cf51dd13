"""Run any function over the regions of a job's inputs, for results that are not fields."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

from fastuq._archive.executors import Resources, open_executor
from fastuq._archive.jobs import Arrays, RegionJob
from fastuq._archive.plan import make_plan
from fastuq._archive.progress import progress
from fastuq._archive.regions import Region, count_points, tile
from fastuq._core.report import Tally

_T = TypeVar("_T")


def scan(
    job: RegionJob,
    work_in: Callable[[Region], Callable[[Arrays, int], _T]],
    receive: Callable[[Region, _T], object],
    resources: Resources,
) -> Tally:
    """Read every region once, within the memory, and return the counts of missing values.

    `work_in(region)` runs here and gives a function of the region's arrays and a thread count.
    That function runs on a thread or on a cluster's worker, so it and its result must pickle.
    `receive(region, result)` runs here, in the order of `tile`.
    """
    total = Tally()
    with (
        open_executor(resources) as executor,
        progress(count_points(job.sizes), resources.progress) as advance,
    ):
        plan = make_plan(job, resources.memory, executor.slots)
        threads = executor.kernel_threads(plan.slots)
        tasks = (
            job.task(each, work_in(each), threads, plan.chunks_at_once)
            for each in tile(job.sizes, plan.shape)
        )
        with contextlib.closing(executor.run(tasks, plan.slots)) as results:
            for region, (result, tally) in zip(tile(job.sizes, plan.shape), results, strict=True):
                receive(region, result)
                total.add(tally)
                advance(region)
    return total
