"""Decide the regions of a job and how many run at once, or refuse a job that cannot fit."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastuq._archive.destination import format_size
from fastuq._archive.jobs import RegionJob
from fastuq._archive.regions import Shape, aligned_shape, choose_shape, count_points

# A larger region is no faster, and a smaller one makes finer progress.
_WANTED_BYTES = 400e6
_WANTED_NS = 2e10
_MOST_NS_PER_POINT = 6e11
# A chunk being decoded exists compressed and uncompressed.
_CHUNK_COPIES = 2
_MOST_CHUNKS_AT_ONCE = 64
# With nothing to decompress, a region of less memory than this takes most of its time in Python.
_LEAST_SHARE_BYTES = 50_000_000


class Plan(NamedTuple):
    shape: Shape
    slots: int
    """How many regions are in memory at once."""
    chunks_at_once: int
    """How many chunks each region may decode at once."""


def make_plan(
    job: RegionJob,
    memory: int,
    slots: int,
    shape: Shape | None = None,
    *,
    within: Shape | None = None,
    local: bool = False,
) -> Plan:
    """Fit `job` into `memory` bytes, in regions no larger than `within`.

    A resumed job passes the `shape` that it began with. With `local`, the `slots` are threads of
    this process, of which only those are used that would not queue for the interpreter.
    """
    _check_feasible(job, memory)
    sizes = within or job.sizes
    per_point, chunk = job.bytes_per_point, _CHUNK_COPIES * job.chunk_bytes
    if local and not chunk and count_points(sizes) * per_point >= _LEAST_SHARE_BYTES:
        slots = min(slots, memory // _LEAST_SHARE_BYTES)
    # Whole chunks matter more than overlap: a chunk cut in two is decoded twice.
    least = count_points(shape or aligned_shape(sizes, job.stored)) * per_point + chunk
    if shape is not None and least > memory:
        raise ValueError(
            f"the store was begun with regions that need --memory {format_size(least * 1.01)}; "
            "give that, or start afresh with --overwrite"
        )
    slots = max(1, min(slots, memory // least))
    room = memory // slots
    if shape is None:
        wanted = min(_WANTED_BYTES / per_point, _WANTED_NS / max(job.cost_ns, 1))
        shape = choose_shape(sizes, job.stored, int(wanted), (room - chunk) // per_point)
    slots = min(slots, math.prod(-(-size // shape[dim]) for dim, size in job.sizes.items()))
    spare = memory // slots - count_points(shape) * per_point
    return Plan(shape, slots, max(1, min(_MOST_CHUNKS_AT_ONCE, spare // max(chunk, 1))))


def least_memory(job: RegionJob) -> int:
    """The bytes that a region of one point needs, with the chunk that it is decoded from."""
    return job.bytes_per_point + _CHUNK_COPIES * job.chunk_bytes


def _check_feasible(job: RegionJob, memory: int) -> None:
    whole = ", ".join(sorted(job.whole)) or "inputs"
    if job.cost_ns > _MOST_NS_PER_POINT:
        raise ValueError(
            f"{job.name}: too many pairs: one point would take about {job.cost_ns / 6e10:,.0f} "
            f"minutes, and the limit is {_MOST_NS_PER_POINT / 6e10:.0f}; take less of {whole} "
            "with --select, or a cheaper --rule"
        )
    if least_memory(job) > memory:
        raise ValueError(
            f"{job.name} does not fit in --memory {format_size(memory)}: one point with all its "
            f"{whole} needs {format_size(job.bytes_per_point)}, and decoding one chunk of the "
            f"input {format_size(least_memory(job) - job.bytes_per_point)}; give --memory "
            f"{format_size(1.01 * least_memory(job))} or more"
        )
