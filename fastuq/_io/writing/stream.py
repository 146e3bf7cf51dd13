"""Map jobs on files into one output, region by region."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import xarray as xr

from fastuq._base.messages import warn
from fastuq._io.writing.destination import Destination
from fastuq._io.writing.job_output import Counts, JobOutput, OutputBlock, RegionFields
from fastuq._io.writing.whole_file import region_index, whole_file
from fastuq._run.job import Resources
from fastuq._run.passes import FilePass, progress
from fastuq._run.planning import count_points, plan_regions, region_shape
from fastuq._run.workers import open_executor


@dataclass
class Written:
    """What a run did. `counts` includes the runs that it resumed."""

    counts: Counts = field(default_factory=Counts)
    regions_done: int = 0
    regions_skipped: int = 0
    values: xr.Dataset | None = None
    """The output itself, if that was asked for and this run computed all of it."""

    def add(self, block: OutputBlock, fields: RegionFields, counts: Counts) -> None:
        """Record a block that this run has written."""
        self.counts.add(counts)
        self.regions_done += len(block.regions)
        if self.values is not None:
            for name, part in fields.items():
                whole = self.values.variables[name]
                index = region_index(whole.dims, block.target)
                whole.values[index] = part.transpose(*whole.dims).values

    def skip(self, block: OutputBlock, counts: Counts) -> None:
        """Record a block that an earlier run wrote."""
        self.counts.add(counts)
        self.regions_skipped += len(block.regions)
        self.values = None


def stream(
    jobs: Sequence[JobOutput],
    template: xr.Dataset,
    destination: Destination,
    resources: Resources,
    *,
    keep: bool = False,
) -> Written | None:
    """Fill the variables of `template` by running `jobs`. None means that nothing was left.

    `keep` also holds the whole output in memory, and so suits a small one only.
    """
    store, begun = None, None
    if destination.fingerprint:
        from fastuq._io.writing.zarr_store import ZarrStore

        store = ZarrStore(destination, destination.fingerprint)
    if store and destination.resume and store.working.exists():
        if store.is_complete():
            store.tidy()
            return None
        begun = store.begun_regions(template, [each.job.cut_sizes for each in jobs])
    if begun:  # The finished regions do not pass again, so no sample could be completed.
        jobs = [replace(each, sample=None) for each in jobs]
    assert resources.memory is not None
    memory = resources.memory - sum(each.sample.nbytes for each in jobs if each.sample)
    written = Written(values=template.copy(deep=True) if keep else None)
    with open_executor(resources) as executor:
        slots, local = executor.slots, resources.scheduler is None
        plans = [
            plan_regions(each.job, memory, slots, begun[number] if begun else None, local=local)
            for number, each in enumerate(jobs)
        ]
        shapes = {n: plan.shape for each, plan in zip(jobs, plans, strict=True) for n in each.names}
        if store and not begun:
            store.create(template, shapes, [plan.shape for plan in plans])
        waiting: list[list[OutputBlock]] = [[] for _ in jobs]
        points = 0
        for number, each in enumerate(jobs):
            for block in each.blocks(number, plans[number].shape):
                if store and (counts := store.finished(block.name)):
                    written.skip(block, counts)
                else:
                    waiting[number].append(block)
                    cut = sum(count_points(region_shape(region)) for region in block.regions)
                    points += cut * each.job.whole_points
        with (
            store.filling(shapes) if store else whole_file(destination, template, shapes) as write,
            progress(points, resources.progress) as advance,
        ):
            for each, plan, blocks in zip(jobs, plans, waiting, strict=True):
                results = each.compute(blocks, FilePass(plan, executor, advance))
                with contextlib.closing(results):
                    for block, fields, counts in results:
                        write(block.target, fields)
                        if store:
                            store.mark_finished(block.name, counts)
                        written.add(block, fields, counts)
            _refuse_all_missing(written.counts)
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
        causes = [*missing, *counts.tally.messages()]
        if not counts.tally.left_out:  # Those messages have their own cures.
            causes.append(
                "check that the inputs share their times, windows and places (`fastuq info` shows "
                "them)"
            )
        raise ValueError(
            f"the result is NaN at all {counts.points:,} points, so nothing was written: "
            + "; ".join(causes)
        )
