"""Exact order statistics at each point."""

from __future__ import annotations

import numpy as np

from fastuq._engine import binding
from fastuq._engine.binding import Array, Grid, ffi, lib
from fastuq._engine.threads import run_ranges


def order_statistics(
    values: Array, ranks: Array, threads: int | None = None
) -> tuple[Array, Array]:
    """Select from `values` (*points, n), NaN aside. Returns the values (q, *points) and the counts.

    `ranks` (q, n + 1) gives the 1-based rank wanted for each count of values that are not NaN. A
    rank above the count selects +inf, and one below 1 selects -inf.
    """
    members = values.shape[-1]
    ranks = np.ascontiguousarray(ranks, dtype=np.int64)
    if ranks.ndim != 2 or ranks.shape[1] != members + 1:
        raise ValueError(f"ranks must have shape (q, {members + 1}), not {ranks.shape}")
    dtype = np.dtype(np.float32 if values.dtype == np.float32 else np.float64)
    grid = Grid([values.shape[:-1]], values, 1)
    selected = np.empty((len(ranks), grid.size), dtype)
    count = np.zeros(grid.size, np.int64)
    if members == 0:
        selected[:] = np.where(ranks < 1, -np.inf, np.inf)
    else:
        job = ffi.new("fq_selection *")
        job.bits, job.members, job.rank_count = 8 * dtype.itemsize, members, len(ranks)
        grid.fill(job.grid)
        grid.describe(job.value, values[..., None, :, None], (1, members, 1))
        job.ranks = binding.pointer(ranks, "int64_t *")
        job.selected = binding.pointer(selected)
        job.count = binding.pointer(count, "int64_t *")
        isa = binding.isa_index()
        run_ranges(
            lambda start, stop: binding.check_status(lib.fq_select(isa, job, start, stop).flags),
            grid.size,
            item_ns=members * (1.0 if members <= 4096 else 8.0),
            threads=threads,
            multiple=32 if members <= 4096 else 1,
        )
    return grid.arrange(selected), grid.arrange(count)
