"""Compute a job's share of an output, one block at a time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import xarray as xr

from fastuq._archive.counts import Counts
from fastuq._archive.executors import Executor
from fastuq._archive.jobs import Arrays, Compute, RegionJob, find_gaps
from fastuq._archive.means import Averaging, FieldSums, added
from fastuq._archive.plan import Plan
from fastuq._archive.regions import Region, Shape, count_points, region_shape, tile
from fastuq._archive.sample import Picks, SeriesSample


class Block(NamedTuple):
    """The unit of writing: one region of the output. Only a mean has several input regions."""

    name: str
    target: Region
    regions: list[Region]


@dataclass(frozen=True)
class JobOutput:
    """A job's fields as they are written: point by point, or averaged."""

    job: RegionJob
    averaging: Averaging | None = None
    sample: SeriesSample | None = None
    """Is filled from the regions as they are computed."""

    @cached_property
    def template(self) -> xr.Dataset:
        """The labels, attributes and types of what is written."""
        return self.averaging.template(self.job.fields) if self.averaging else self.job.fields

    @property
    def names(self) -> list[str]:
        """The variables that are written block by block: the fields, and the counts of means."""
        counts = self.averaging.counts.values() if self.averaging else ()
        return [*map(str, self.template.data_vars), *counts]

    def blocks(self, number: int, shape: Shape) -> Iterator[Block]:
        """The blocks of the job with this `number`, for regions of `shape`. Stores name them."""
        over = self.averaging.dims if self.averaging else ()
        kept = {dim: size for dim, size in self.job.sizes.items() if dim not in over}
        averaged = {dim: size for dim, size in self.job.sizes.items() if dim in over}
        for index, target in enumerate(tile(kept, shape)):
            regions = [target | rest for rest in tile(averaged, shape)]
            yield Block(f"{number}.{index}", target, regions)

    def compute(
        self,
        blocks: Sequence[Block],
        executor: Executor,
        plan: Plan,
        advance: Callable[[Region], object],
    ) -> Generator[tuple[Block, dict[str, xr.Variable], Counts]]:
        """Each block with its variables and counts, in order."""
        threads = executor.kernel_threads(plan.slots)
        regions = (region for block in blocks for region in block.regions)
        tasks = (
            self.job.task(region, self._work(region), threads, plan.chunks_at_once)
            for region in regions
        )
        with contextlib.closing(executor.run(tasks, plan.slots)) as results:
            for block in blocks:
                counts, sums = Counts(), dict[str, FieldSums]()
                own = itertools.islice(results, len(block.regions))
                for region, (result, tally) in zip(block.regions, own, strict=True):
                    sums = added(sums, result.sums) if sums else result.sums
                    counts.add(result.counts)
                    counts.tally.add(tally)
                    if self.sample:
                        self.sample.store(region, result.picked)
                    advance(region)
                fields = self.averaging.finish(sums) if self.averaging else result.fields
                yield block, fields, counts

    def _work(self, region: Region) -> _RegionWork:
        averaging = self.averaging.cut(region) if self.averaging else None
        picks = self.sample.picks(region) if self.sample else None
        return _RegionWork(self.job.compute, region, averaging, picks)


class _RegionResult(NamedTuple):
    """One region's fields or, for a mean, their sums."""

    fields: dict[str, xr.Variable]
    sums: dict[str, FieldSums]
    counts: Counts
    picked: dict[str, xr.Variable]
    """The region's part of the sample."""


@dataclass(frozen=True)
class _RegionWork:
    """Turns the arrays of `region` into its result. It pickles."""

    compute: Compute
    region: Region
    averaging: Averaging | None
    picks: Picks | None

    def __call__(self, arrays: Arrays, threads: int) -> _RegionResult:
        result = self.compute(arrays, threads)
        fields = {str(name): field for name, field in result.data_vars.variables.items()}
        models = self.averaging.models if self.averaging else ()
        shape = region_shape(self.region) | {dim: result.sizes[dim] for dim in models}
        counts = Counts(count_points(shape))
        if (gaps := find_gaps(fields, tuple(shape))) is not None:
            counts.undefined = int(gaps.values.sum())
        picked = self.picks(arrays) if self.picks else {}
        if not self.averaging:
            return _RegionResult(fields, {}, counts, picked)
        sums, counts.unshared = self.averaging.sums(fields)
        return _RegionResult({}, sums, counts, picked)
