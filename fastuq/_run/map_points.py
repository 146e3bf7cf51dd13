"""The runner for work that gives results at each point, from that point's inputs alone."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastuq._base.arrays import Array
from fastuq._labels.gather import Region
from fastuq._run.job import Job, ResultType
from fastuq._run.passes import each_block, in_one_block, settled_job
from fastuq._run.planning import blocks_of


def map_points(
    job: Job[Sequence[Array]], results: Sequence[ResultType] | None, threads: int | None
) -> Sequence[Array]:
    """The results of the job's work at all its points. They are dask arrays if any input is.

    The work's arrays are broadcast to the block's points and converted to the types in `results`.
    In memory `results` may be None, for work whose arrays already have the shape of its block.

    To map files into a file, see `stream`.
    """
    if job.has_dask:
        from fastuq._run.dask_adapter import as_tasks

        assert results is not None
        return as_tasks(functools.partial(_in_memory, results), job, results, threads)
    return _in_memory(results, job, threads)


def _in_memory(
    results: Sequence[ResultType] | None, job: Job[Sequence[Array]], threads: int | None
) -> Sequence[Array]:
    job = settled_job(job)
    regions = blocks_of(job)
    if results is None and len(regions) == 1:
        return in_one_block(job, threads)
    if not job.sizes:  # With an axis, not even a single point decays to a scalar.
        inputs = {key: array[None] for key, array in job.block({}).items()}
        found = _in_memory(results, replace(job, inputs=inputs, sizes={0: 1}), threads)
        return [field[0, ...] for field in found]
    fields = [_empty(job.shape, result) for result in results or ()]

    def store(region: Region, found: Sequence[Array]) -> None:
        if not fields:
            fields.extend(np.empty(job.shape, values.dtype) for values in found)
        for field, values in zip(fields, found, strict=True):
            field[job.box(region)] = values

    assert results is not None or job.block_points is None, "threads would race to make the fields"
    each_block(job, regions, threads, store)
    return fields


def _empty(shape: tuple[int, ...], result: ResultType) -> Array:
    return np.empty(shape if result.last is None else (*shape, result.last), result.dtype)
