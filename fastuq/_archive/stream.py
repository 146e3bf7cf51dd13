"""Run jobs region by region into one output."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
import zarr
from tqdm import tqdm

from fastuq import _aggregate
from fastuq._archive import zarr_sink
from fastuq._archive.destination import check_destination
from fastuq._archive.executors import Executor, Resources
from fastuq._archive.fingerprint import fingerprint
from fastuq._archive.jobs import RegionJob
from fastuq._archive.plan import Plan, make_plan
from fastuq._archive.regions import Region, Shape, count_points, region_shape, tile
from fastuq._archive.sinks import Counts, Sink, netcdf_sink
from fastuq._core.report import Tally, warn


@dataclass(frozen=True)
class Output:
    """Where results go, and what they are made from."""

    path: Path
    inputs: Sequence[str]
    options: dict[str, Any]
    """Everything besides the inputs that decides the values."""
    overwrite: bool = False
    resume: bool = False

    @property
    def is_zarr(self) -> bool:
        return self.path.suffix == ".zarr"

    def check(self) -> None:
        """Refuse now what would otherwise fail after the work."""
        if self.path.suffix not in (".nc", ".zarr"):
            raise ValueError(f"{self.path}: the output's name must end in .nc or .zarr")
        if self.resume and not self.is_zarr:
            raise ValueError(
                f"{self.path}: --resume needs a .zarr output; NetCDF appears whole or not at all"
            )
        allowed = self.overwrite or self.resume
        if not allowed and zarr_sink.is_unfinished(self.path):
            raise FileExistsError(
                f"{self.path} is unfinished; --resume finishes it, and --overwrite starts afresh"
            )
        check_destination(self.path, self.inputs, allowed)


class _Block(NamedTuple):
    """The unit of writing: one region of the output. Only a mean has several input regions."""

    name: str
    target: Region
    regions: list[Region]


def stream(
    jobs: Sequence[RegionJob],
    template: xr.Dataset,
    output: Output,
    executor: Executor,
    resources: Resources,
) -> dict[str, Any]:
    """Fill the fields of `template` by running `jobs`, and return the summary."""
    marks = fingerprint(output.inputs, output.options) if output.is_zarr else {}
    earlier = zarr_sink.earlier_run(output.path, marks) if output.resume else None
    if earlier and earlier["fastuq_status"] == "complete":
        zarr_sink.tidy(output.path)
        return {"output": str(output.path), "already_complete": True, "regions_done": 0}
    begun = json.loads(earlier["fastuq_regions"]) if earlier else [None] * len(jobs)
    plans = [
        make_plan(job, resources.memory, executor.slots, shape)
        for job, shape in zip(jobs, begun, strict=True)
    ]
    shapes = {
        str(name): plan.shape
        for job, plan in zip(jobs, plans, strict=True)
        for name in job.template.data_vars
    }
    if output.is_zarr and not earlier:
        regions = json.dumps([plan.shape for plan in plans])
        marked = template.assign_attrs(fastuq_fingerprint=json.dumps(marks), fastuq_regions=regions)
        zarr_sink.create(output.path, marked, shapes)
    sink = (
        zarr_sink.zarr_sink(output.path)
        if output.is_zarr
        else netcdf_sink(output.path, template, shapes)
    )
    points = sum(count_points(job.sizes) for job in jobs)
    with sink as opened, _Ledger(points, resources.progress) as ledger:
        for number, (job, plan) in enumerate(zip(jobs, plans, strict=True)):
            _run_job(job, plan, _blocks(number, job, plan.shape), opened, executor, ledger)
    for message in ledger.tally.messages():
        warn(message)
    return {"output": str(output.path), "variables": list(shapes), **ledger.summary()}


def _blocks(number: int, job: RegionJob, shape: Shape) -> Iterator[_Block]:
    kept = {dim: size for dim, size in job.sizes.items() if dim not in job.mean_over}
    averaged = {dim: size for dim, size in job.sizes.items() if dim in job.mean_over}
    for index, target in enumerate(tile(kept, shape)):
        regions = [target | rest for rest in tile(averaged, shape)]
        yield _Block(f"{number}.{index}", target, regions)


def _run_job(
    job: RegionJob,
    plan: Plan,
    blocks: Iterator[_Block],
    sink: Sink,
    executor: Executor,
    ledger: _Ledger,
) -> None:
    waiting = []
    for block in blocks:
        if counts := sink.finished(block.name):
            ledger.skip(counts, len(block.regions))
        else:
            waiting.append(block)
    threads = executor.kernel_threads(plan.slots)
    tasks = (job.task(region, threads) for block in waiting for region in block.regions)
    with (
        zarr.config.set({"async.concurrency": plan.chunks_at_once}),
        contextlib.closing(executor.run(tasks, plan.slots)) as pieces,
    ):
        for block in waiting:
            fields: dict[str, xr.Variable] = {}
            tally, points, undefined = Tally(), 0, 0
            for region, piece in zip(
                block.regions, itertools.islice(pieces, len(block.regions)), strict=True
            ):
                fields = _aggregate.add(fields, piece.fields) if fields else piece.fields
                tally.add(piece.tally)
                undefined += piece.undefined
                points += ledger.advance(region)
            counts = _counts(points, undefined, tally)
            fields = _aggregate.finish(fields) if job.mean_over else fields
            sink.write(block.name, block.target, fields, counts)
            ledger.add(counts)


def _counts(points: int, undefined: int, tally: Tally) -> Counts:
    """A block's marker. Its keys are part of the store's format."""
    return {
        "points": points,
        "undefined": undefined,
        "missing": tally.missing,
        "invalid": tally.invalid,
        "too_few": tally.too_few,
        "overflow": bool(tally.undefined),
    }


class _Ledger:
    """The progress bar, and the counts of this run and of those that it resumes."""

    def __init__(self, points: int, progress: bool) -> None:
        self.tally = Tally()
        self._totals = Counter(points=0, undefined=0, regions_done=0, regions_skipped=0)
        self._bar = tqdm(
            total=points,
            unit=" points",
            unit_scale=True,
            leave=False,
            disable=None if progress else True,  # None shows it on a terminal only.
        )

    def __enter__(self) -> _Ledger:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def advance(self, region: Region) -> int:
        points = count_points(region_shape(region))
        self._totals["regions_done"] += 1
        self._bar.update(points)
        return points

    def skip(self, counts: Counts, regions: int) -> None:
        self.add(counts)
        self._totals["regions_skipped"] += regions
        self._bar.total -= counts["points"]  # The rate and the time left are this run's.

    def add(self, counts: Counts) -> None:
        self._totals.update(points=counts["points"], undefined=counts["undefined"])
        missing, invalid = Counter[str](counts["missing"]), Counter[str](counts["invalid"])
        self.tally.add(Tally(missing, invalid, counts["too_few"], counts["overflow"]))

    def summary(self) -> dict[str, Any]:
        return {
            **self._totals,
            "missing": self.tally.missing.total(),
            "invalid": self.tally.invalid.total(),
        }
