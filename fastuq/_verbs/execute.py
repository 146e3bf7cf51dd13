"""Run a `PointFunction` on all points: at once, in blocks if it needs copies, or as dask tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastuq._core.arrays import Array
from fastuq._core.boxes import box_shape, boxes, part_of
from fastuq._core.report import collect, deliver
from fastuq._verbs.components import flattened
from fastuq._verbs.deferred import Deferred, is_dask, realized
from fastuq._verbs.request import Inputs, PointFunction

# A block is gathered and masked, so up to three copies of this size exist at once.
_BLOCK_BYTES = 16 * 2**20


def execute(job: PointFunction, inputs: Inputs, shape: tuple[int, ...]) -> Sequence[Array]:
    """The job's fields, each of `shape`. They are dask arrays if any input is."""
    arrays = inputs.arrays()
    if set(map(type, arrays)) != {np.ndarray}:
        if any(map(is_dask, arrays)):
            from fastuq._verbs.dask_tasks import execute_lazily

            return execute_lazily(job, inputs, shape)
        inputs = inputs.map(lambda a: a if _gathered_bytes(a) > _BLOCK_BYTES / 8 else realized(a))
        arrays = inputs.arrays()
    elif not job.scratch_bytes:
        return job(flattened(inputs, keep_order=job.keep_order))
    copied = sum(job.scratch_bytes * math.prod(a.shape) + _gathered_bytes(a) for a in arrays)
    if copied <= _BLOCK_BYTES or math.prod(shape) <= 1:
        return job(flattened(inputs.map(realized), keep_order=job.keep_order))
    return _in_blocks(job, inputs, shape, copied // math.prod(shape) + 24)


def _gathered_bytes(array: Array | Deferred) -> int:
    return array.selection.copied_bytes if isinstance(array, Deferred) else 0


def _in_blocks(
    job: PointFunction, inputs: Inputs, shape: tuple[int, ...], point_bytes: int
) -> list[Array]:
    def run(region: tuple[slice, ...]) -> Sequence[Array]:
        block = inputs.map(lambda array: part_of(array, region, inputs.core_axes))
        return job(flattened(block, keep_order=job.keep_order))

    fields: list[Array] = []
    with collect() as tally:
        for region in boxes(shape, box_shape(shape, _BLOCK_BYTES // point_bytes)):
            results = run(region)
            fields = fields or [np.empty(shape, result.dtype) for result in results]
            for field, result in zip(fields, results, strict=True):
                field[region] = result
    deliver(tally, job.nan_policy)
    return fields
