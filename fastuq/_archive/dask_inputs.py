"""A job's inputs as dask arrays, for work that spans regions: a conformal fit, or a median."""

from __future__ import annotations

import contextlib
import functools
import math
import uuid
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from typing import Any

import dask
import dask.array
import numpy as np
import xarray as xr
import zarr
from tqdm.dask import TqdmCallback

from fastuq._archive.destination import format_size
from fastuq._archive.executors import Cluster, Local, Resources, connect
from fastuq._archive.inputs import RegionReader
from fastuq._archive.jobs import RegionJob
from fastuq._archive.plan import Plan, make_plan
from fastuq._archive.regions import Shape, choose_shape, count_points

# A case at a point leaves its score, mean and spread and a number for each other input. They are
# float64, and are held as computed, as joined along the cases, and as the model's matrix.
_COLUMNS = 2
_COLUMN_BYTES = 8 * 3


@contextlib.contextmanager
def as_dask(
    job: RegionJob, resources: Resources, together: Collection[Hashable] | None = None
) -> Iterator[dict[str, xr.DataArray]]:
    """The inputs, with dask set up to compute them within the memory while the block lasts.

    A fit names `together`: the dimensions along which it needs all the scores at once.
    """
    memory = resources.memory
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(connect(resources.scheduler)) if resources.scheduler else None
        slots = (Cluster(client) if client else Local(resources.threads)).slots
        if together is None:
            plan = make_plan(job, memory, slots)
        else:
            plan = _plan_fit(job, together, memory, slots)
        settings = {"scheduler": client.get if client else "threads", "num_workers": plan.slots}
        # The fit would cut larger chunks again, and so hold several tiles at once.
        stack.enter_context(dask.config.set({**settings, "array.chunk-size": 4 * memory}))
        stack.enter_context(zarr.config.set({"async.concurrency": plan.chunks_at_once}))
        if resources.progress and not client:
            stack.enter_context(TqdmCallback(leave=False, disable=None, unit=" tasks"))
        yield {key: _lazy(each, plan.shape) for key, each in job.inputs.items()}


def _plan_fit(job: RegionJob, together: Collection[Hashable], memory: int, slots: int) -> Plan:
    """Half the memory is for reading regions, and half for the scores of tiles of points."""
    rows = math.prod(size for dim, size in job.sizes.items() if dim in together)
    per_fit = rows * (len(job.inputs) + _COLUMNS) * _COLUMN_BYTES
    if per_fit > memory // 2:
        raise ValueError(
            f"{job.name} does not fit in --memory {format_size(memory)}: one fit has {rows:,} "
            f"scores; give --memory {format_size(2.02 * per_fit)}, or take fewer with --select"
        )
    slots = min(slots, memory // 2 // per_fit)
    free = {dim: size for dim, size in job.sizes.items() if dim not in together}
    most = memory // 2 // per_fit
    if count_points(free) > most:  # The next tile is begun while one is being fitted.
        most = max(1, most // (slots + 1))
    tile = choose_shape(free, job.stored, most, most)
    return make_plan(job, memory // 2, slots, within={**job.sizes, **tile})


def _lazy(source: RegionReader, shape: Shape) -> xr.DataArray:
    """Dask tasks that each read one region. Slicing dask's chunks would read them whole."""
    if not source.sizes:
        return source.load()
    lengths = tuple(shape.get(str(dim), size) for dim, size in source.sizes.items())
    chunks = dask.array.core.normalize_chunks(lengths, tuple(source.sizes.values()))
    values = dask.array.map_blocks(
        functools.partial(_read, replace(source, coords={})),
        name=f"read-{uuid.uuid4().hex}",
        chunks=chunks,
        meta=np.empty((0,) * len(chunks), source.dtype),
    )
    return source.labelled(values)


def _read(source: RegionReader, block_info: Any = None) -> np.ndarray:
    spans = block_info[None]["array-location"]
    region = {dim: slice(*span) for dim, span in zip(source.sizes, spans, strict=True)}
    return source.cut(region).load().values
