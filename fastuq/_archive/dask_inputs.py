"""A job's inputs as dask arrays, for work that spans regions: a fit, or a median."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array
import numpy as np
import xarray as xr
from tqdm.dask import TqdmCallback

from fastuq._archive.destination import format_size
from fastuq._archive.executors import Cluster, Local, Resources, connect
from fastuq._archive.inputs import RegionReader
from fastuq._archive.jobs import RegionJob
from fastuq._archive.plan import least_memory, make_plan
from fastuq._archive.regions import Shape
from fastuq._fitting.dask_blocks import MEMORY_SETTING
from fastuq._reading.decoding import decoding

# A column is float64, and is held as computed, as joined along the cases, and in a model's matrix.
_COLUMN_COPIES = 3


class FitSize(NamedTuple):
    """The least that a fit needs in memory at once: some columns of numbers."""

    rows: int
    columns: int

    @property
    def nbytes(self) -> int:
        return self.rows * self.columns * 8 * _COLUMN_COPIES


def check_memory(fits: Sequence[tuple[RegionJob, FitSize]], memory: int) -> None:
    """Refuse unless each fit has half the memory for its columns, and half for reading."""

    def needed(fit: tuple[RegionJob, FitSize]) -> int:
        job, size = fit
        return 2 * max(size.nbytes, least_memory(job))

    job, size = largest = max(fits, key=needed)
    if needed(largest) > memory:
        raise ValueError(
            f"{job.name} does not fit in --memory {format_size(memory)}: one fit has {size.rows:,} "
            f"cases, and one chunk of the input {format_size(job.chunk_bytes)}; give --memory "
            f"{format_size(1.01 * needed(largest))} or more, or take less with --select"
        )


@contextlib.contextmanager
def as_dask(
    job: RegionJob, resources: Resources, fit: FitSize | None = None, folder: Path | None = None
) -> Iterator[dict[str, xr.DataArray]]:
    """The inputs, with dask set up to compute them within the memory while the block lasts.

    A `fit` keeps half the memory for its columns. What exceeds that goes to a temporary file in
    `folder`, unless dask's setting `temporary-directory` names another.
    """
    memory = resources.memory
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(connect(resources.scheduler)) if resources.scheduler else None
        executor = Cluster(client) if client else Local(resources.threads)
        plan = make_plan(job, memory // 2 if fit else memory, executor.slots)
        settings = {
            "scheduler": client.get if client else "threads",
            "num_workers": plan.slots,
            "array.chunk-size": 4 * memory,  # The regions are planned; dask is not to cut them.
            MEMORY_SETTING: memory // 2 // _COLUMN_COPIES,
            "temporary-directory": dask.config.get("temporary-directory", None) or folder,
        }
        stack.enter_context(dask.config.set(settings))
        if resources.progress and not client:
            stack.enter_context(TqdmCallback(leave=False, disable=None, unit=" tasks"))
        threads = min(executor.kernel_threads(plan.slots), plan.chunks_at_once)
        yield {key: _lazy(each, plan.shape, threads) for key, each in job.inputs.items()}


def _lazy(source: RegionReader, shape: Shape, threads: int) -> xr.DataArray:
    """Dask tasks that each read one region. Slicing dask's chunks would read them whole."""
    if not source.sizes:
        return source.load()
    lengths = tuple(shape.get(str(dim), size) for dim, size in source.sizes.items())
    chunks = dask.array.core.normalize_chunks(lengths, tuple(source.sizes.values()))
    values = dask.array.map_blocks(
        functools.partial(_read, replace(source, coords={}), threads),
        name=f"read-{uuid.uuid4().hex}",
        chunks=chunks,
        meta=np.empty((0,) * len(chunks), source.dtype),
    )
    return source.labelled(values)


def _read(
    source: RegionReader,
    threads: int,
    block_info: Mapping[None, Mapping[str, Sequence[tuple[int, int]]]],
) -> np.ndarray:
    spans = block_info[None]["array-location"]
    region = {dim: slice(*span) for dim, span in zip(source.sizes, spans, strict=True)}
    with decoding(threads):
        return source.cut(region).load().values
