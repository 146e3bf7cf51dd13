"""Map jobs on files into one output, region by region."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import xarray as xr

from fastuq._base.messages import warn
from fastuq._io.writing import zarr_sink
from fastuq._io.writing.destination import Destination
from fastuq._io.writing.fingerprint import Fingerprint
from fastuq._io.writing.job_output import JobOutput, OutputBlock
from fastuq._io.writing.sinks import Counts, Sink, netcdf_sink, place
from fastuq._io.writing.table_sink import table_sink
from fastuq._labels.gather import Region
from fastuq._run.job import Resources
from fastuq._run.passes import FilePass, progress
from fastuq._run.planning import Plan, count_points, plan_regions, region_shape
from fastuq._run.workers import open_executor


@dataclass(frozen=True)
class Output:
    """Where fields go."""

    destination: Destination
    fingerprint: Fingerprint | None = None
    """What a Zarr store records in order to be resumed. Other outputs have none."""
    resume: bool = False

    @property
    def path(self) -> Path:
        return self.destination.path


@dataclass
class Written:
    """What a run did. `counts` includes the runs that it resumed."""

    counts: Counts = field(default_factory=Counts)
    regions_done: int = 0
    regions_skipped: int = 0
    values: xr.Dataset | None = None
    """The output itself, if that was asked for and this run computed all of it."""


def stream(
    jobs: Sequence[JobOutput],
    template: xr.Dataset,
    output: Output,
    resources: Resources,
    *,
    keep: bool = False,
) -> Written | None:
    """Fill the variables of `template` by running `jobs`. None means that nothing was left.

    `keep` also holds the whole output in memory, and so suits a small one only.
    """
    begun = None
    if output.resume and output.fingerprint:
        if zarr_sink.is_complete(output.path, output.fingerprint):
            zarr_sink.tidy(output.path)
            return None
        begun = zarr_sink.begun_regions(
            output.path, template, [each.job.cut_sizes for each in jobs]
        )
    if begun:  # The finished regions do not pass again, so no sample could be completed.
        jobs = [replace(each, sample=None) for each in jobs]
    assert resources.memory is not None
    memory = resources.memory - sum(each.sample.nbytes for each in jobs if each.sample)
    with open_executor(resources) as executor:
        slots, local = executor.slots, resources.scheduler is None
        plans = [
            plan_regions(each.job, memory, slots, begun[number] if begun else None, local=local)
            for number, each in enumerate(jobs)
        ]
        kept = template.copy(deep=True) if keep else None
        written = Written()
        with _sink(jobs, plans, template, output, fresh=begun is None) as sink:
            waiting = [
                _unfinished(each.blocks(number, plan.shape), sink, written)
                for number, (each, plan) in enumerate(zip(jobs, plans, strict=True))
            ]
            written.regions_done = sum(len(b.regions) for blocks in waiting for b in blocks)
            points = sum(
                each.job.whole_points * count_points(region_shape(region))
                for each, blocks in zip(jobs, waiting, strict=True)
                for block in blocks
                for region in block.regions
            )
            with progress(points, resources.progress) as advance:
                for each, plan, blocks in zip(jobs, plans, waiting, strict=True):
                    results = each.compute(blocks, FilePass(plan, executor, advance))
                    with contextlib.closing(results):
                        for block, fields, counts in results:
                            sink.write(block.name, block.target, fields, counts)
                            written.counts.add(counts)
                            if kept is not None:
                                _copy_into(kept, block.target, fields)
            _refuse_all_missing(written.counts)
    written.values = None if written.regions_skipped else kept
    for message in written.counts.tally.messages():
        warn(message)
    return written


def _refuse_all_missing(counts: Counts) -> None:
    if counts.undefined == counts.points > 0:
        observed = counts.tally.missing["obs"]
        lacking = {
            "the forecast lacks": counts.tally.missing.total() - observed,
            "the observations lack": observed,
        }
        missing = [f"{side} {n:,} value(s)" for side, n in lacking.items() if n]
        causes = "".join(f"{cause}; " for cause in [*missing, *counts.tally.messages()])
        raise ValueError(
            f"the result is NaN at all {counts.points:,} points, so nothing was written: {causes}"
            "check that the inputs share their times, windows and places (`fastuq info` shows them)"
        )


def _sink(
    jobs: Sequence[JobOutput],
    plans: Sequence[Plan],
    template: xr.Dataset,
    output: Output,
    *,
    fresh: bool,
) -> contextlib.AbstractContextManager[Sink]:
    shapes = {n: plan.shape for each, plan in zip(jobs, plans, strict=True) for n in each.names}
    if output.fingerprint is None:
        whole = table_sink if output.path.suffix == ".csv" else netcdf_sink
        return whole(output.destination, template, shapes)
    if fresh:
        regions = [plan.shape for plan in plans]
        zarr_sink.create(output.path, template, shapes, output.fingerprint, regions)
    return zarr_sink.zarr_sink(output.destination, shapes)


def _unfinished(blocks: Iterable[OutputBlock], sink: Sink, written: Written) -> list[OutputBlock]:
    """The blocks that are still to do. The others are added to `written`."""
    waiting = []
    for block in blocks:
        if counts := sink.finished(block.name):
            written.counts.add(counts)
            written.regions_skipped += len(block.regions)
        else:
            waiting.append(block)
    return waiting


def _copy_into(kept: xr.Dataset, region: Region, fields: Mapping[str, xr.Variable]) -> None:
    for name, variable in fields.items():
        whole = kept.variables[name]
        whole.values[place(whole.dims, region)] = variable.transpose(*whole.dims).values
