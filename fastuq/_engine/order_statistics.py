"""Exact order statistics at each point, and the range of a whole array, in C."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine import binding
from fastuq._engine.binding import ffi, isa_index, lib, pointer
from fastuq._engine.threads import run_ranges

_NETWORK_LIMIT = 4096  # As in select.h.


def order_statistics(
    values: Array, ranks: Array, threads: int | None = None
) -> tuple[Array, Array]:
    """Select from `values` (*points, n), NaN aside. Returns the values (q, *points) and the counts.

    `ranks` (q, n + 1) gives the 1-based rank wanted for each count of values that are not NaN. A
    rank above the count selects +inf, and one below 1 selects -inf.
    """
    return _select(values, None, ranks, threads)


def error_statistics(
    a: Array, b: Array, ranks: Array, threads: int | None = None
) -> tuple[Array, Array] | None:
    """`order_statistics` of |a − b| in float64, to the same bits, without making that array.

    `a` and `b` have one shape, with at least one point axis. Gives None where this has no answer
    or no gain: for an infinite entry, or a very long last axis.
    """
    if a.shape[-1] > _NETWORK_LIMIT:
        return None
    selected, count = _select(a, b, ranks, threads)
    unsettled = np.argwhere(count < 0)
    for first in range(0, len(unsettled), 1024):
        where = tuple(unsettled[first : first + 1024].T)
        if np.isinf(a[where]).any() or np.isinf(b[where]).any():
            return None
        with np.errstate(over="ignore"):
            errors = np.abs(np.subtract(a[where], b[where], dtype=np.float64))
        selected[:, *where], count[where] = order_statistics(errors, ranks, threads)
    return selected, count


def _select(
    values: Array, reference: Array | None, ranks: Array, threads: int | None
) -> tuple[Array, Array]:
    members = values.shape[-1]
    ranks = np.ascontiguousarray(ranks, dtype=np.int64)
    if ranks.ndim != 2 or ranks.shape[1] != members + 1:
        raise ValueError(f"ranks must have shape (q, {members + 1}), not {ranks.shape}")
    single = all(array is None or array.dtype == np.float32 for array in (values, reference))
    job = ffi.new("fq_selection *", {"bits": 32 if single else 64, "rank_count": len(ranks)})
    others = [] if reference is None else [(job.reference, reference)]
    grid = binding.describe_members(job, [(job.value, values), *others])
    dtype = np.float32 if single and reference is None else np.float64
    selected, count = np.empty((len(ranks), grid.size), dtype), np.zeros(grid.size, np.int64)
    if members == 0:
        selected[:] = np.where(ranks < 1, -np.inf, np.inf)
        return grid.arrange(selected), grid.arrange(count)
    job.ranks = binding.pointer(ranks, "int64_t")
    job.selected = binding.pointer(selected)
    job.count = binding.pointer(count, "int64_t")
    isa = binding.isa_index()
    by_network = members <= _NETWORK_LIMIT
    run_ranges(
        lambda start, stop: binding.check_status(lib.fq_select(isa, job, start, stop).flags),
        grid.size,
        item_ns=members * (1.0 if by_network else 8.0),
        threads=threads,
        multiple=64 if by_network else 1,
    )
    return grid.arrange(selected), grid.arrange(count)


class Scan(NamedTuple):
    """NaN counts only as `missing`. Without any number, `lowest` is ∞ and `highest` is −∞."""

    lowest: float
    highest: float
    missing: int
    zeros: int
    not_positive: int


def scan(values: Array) -> Scan:
    """For real numbers of any type and layout. All but contiguous floats are copied first."""
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    flat = np.require(np.ravel(values, "K"), dtype, ["C", "A"])
    found = lib.fq_scan_values(isa_index(), 8 * flat.itemsize, pointer(flat), flat.size)
    return Scan(found.lowest, found.highest, found.missing, found.zeros, found.not_positive)
