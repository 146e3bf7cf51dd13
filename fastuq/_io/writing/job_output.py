"""Compute a job's share of an output, one block at a time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.messages import Tally
from fastuq._io.writing.means import Averaging
from fastuq._io.writing.sample import Picks, SeriesSample
from fastuq._labels.gather import Region
from fastuq._run.job import Block, Job, Shape
from fastuq._run.passes import FilePass, in_one_block
from fastuq._run.planning import count_points, tile
from fastuq._run.sums import Sums

# A result is also averaged or encoded, and waits for the writer while the next region is begun.
_OUTPUT_COPIES = 6

RegionFields = dict[str, xr.Variable]
"""The results of one region, by their names in the output."""


@dataclass
class Counts:
    """What was met in a region, in a block, or in any sum of those."""

    points: int = 0
    undefined: int = 0
    """Points at which some result is NaN."""
    tally: Tally = field(default_factory=Tally)
    unshared: int = 0
    """Results that a mean leaves out because another model has none there."""

    def add(self, other: Counts) -> None:
        self.points += other.points
        self.undefined += other.undefined
        self.tally.add(other.tally)
        self.unshared += other.unshared


class OutputBlock(NamedTuple):
    """The unit of writing: one region of the output. Only a mean has several input regions."""

    name: str
    target: Region
    regions: Sequence[Region]


@dataclass(frozen=True)
class JobOutput:
    """A job's fields as they are written: point by point, or averaged."""

    job: Job[RegionFields]
    fields: xr.Dataset
    """The labels, attributes and types of the results, with placeholders as values."""
    averaging: Averaging | None = None
    sample: SeriesSample | None = None
    """Is filled from the regions as they are computed."""

    @classmethod
    def of(cls, job: Job[RegionFields], fields: xr.Dataset) -> JobOutput:
        """With the memory that the results take counted among the job's needs."""
        values = sum(each.size for each in fields.data_vars.variables.values())
        per_point = _OUTPUT_COPIES * 8 * values / max(count_points(job.sizes), 1)
        return cls(replace(job, scratch_bytes=job.scratch_bytes + per_point), fields)

    @cached_property
    def template(self) -> xr.Dataset:
        """The labels, attributes and types of what is written."""
        return self.averaging.template(self.fields) if self.averaging else self.fields

    @property
    def names(self) -> list[str]:
        """The variables that are written block by block: the fields, and the counts of means."""
        counts = self.averaging.counts.values() if self.averaging else ()
        return [*map(str, self.template.data_vars), *counts]

    def blocks(self, number: int, shape: Shape) -> Iterator[OutputBlock]:
        """The blocks of the job with this `number`, for regions of `shape`. Stores name them."""
        over = self.averaging.dims if self.averaging else ()
        kept = {dim: size for dim, size in self.job.cut_sizes.items() if dim not in over}
        averaged: Shape = {dim: size for dim, size in self.job.cut_sizes.items() if dim in over}
        for index, target in enumerate(tile(kept, shape)):
            regions = [{**target, **rest} for rest in tile(averaged, shape)]
            yield OutputBlock(f"{number}.{index}", target, regions)

    def compute(
        self, blocks: Sequence[OutputBlock], reader: FilePass
    ) -> Generator[tuple[OutputBlock, RegionFields, Counts]]:
        """Each block with its variables and counts, in order."""
        regions = (region for block in blocks for region in block.regions)
        with contextlib.closing(reader.results(self._work, self.job, regions)) as results:
            for block in blocks:
                counts, sums = Counts(), dict[str, Sums]()
                own = itertools.islice(results, len(block.regions))
                for region, (result, tally) in zip(block.regions, own, strict=True):
                    sums = {n: sums[n] + each if sums else each for n, each in result.sums.items()}
                    counts.add(result.counts)
                    counts.tally.add(tally)
                    if self.sample:
                        self.sample.store(region, result.picked)
                fields = self.averaging.finish(sums) if self.averaging else result.fields
                yield block, fields, counts

    def _work(self, region: Region) -> Callable[[Job[RegionFields], int], _RegionResult]:
        averaging = self.averaging.cut(region) if self.averaging else None
        picks = self.sample.picks(region) if self.sample else None
        return partial(_region_result, averaging, picks)


class _RegionResult(NamedTuple):
    """One region's fields or, for a mean, their sums."""

    fields: dict[str, xr.Variable]
    sums: dict[str, Sums]
    counts: Counts
    picked: Block
    """The region's part of the sample."""


def _region_result(
    averaging: Averaging | None, picks: Picks | None, job: Job[RegionFields], threads: int
) -> _RegionResult:
    """Run the job of one region, which is in memory."""
    fields = in_one_block(job, threads)
    models = averaging.models if averaging else ()
    shape = job.cut_sizes | {dim: job.sizes[dim] for dim in models}
    counts = Counts(count_points(shape), _count_undefined(fields, list(shape)))
    picked = picks(job.block({})) if picks else {}
    if not averaging:
        return _RegionResult(fields, {}, counts, picked)
    sums, counts.unshared = averaging.sums(fields)
    return _RegionResult({}, sums, counts, picked)


def _count_undefined(fields: RegionFields, dims: list[Hashable]) -> int:
    """At how many points along `dims` some field is NaN throughout its other dimensions."""
    gaps = np.zeros((), bool)
    for each in fields.values():
        if each.dtype.kind == "f" and (absent := np.isnan(each.transpose(*dims, ...).values)).any():
            gaps = gaps | absent.all(tuple(range(len(dims), each.ndim)))
    return int(gaps.sum())
