"""Sum the points of a block into the cells of a table, in C."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._engine import binding
from fastuq._engine.binding import CData, ffi, isa_index, lib

_C_TYPES = {"d": "double[]", "H": "uint16_t[]", "?": "uint8_t[]"}


class CellRuns:
    """The runs of neighbouring points that share a cell. A run is summed far faster than singly.

    `index` holds each point's cell, from 0 to `size` − 1.
    """

    def __init__(self, index: Array, size: int) -> None:
        changes = np.flatnonzero(index[1:] != index[:-1]) + 1
        self.edges = np.concatenate([[0], changes, [index.size]] if index.size else [[0]])
        """The first point of each run, and then the number of points."""
        self.cells = index[self.edges[:-1]].astype(np.int64)
        self._size, self._points = size, index.size
        if self.cells.size and not 0 <= self.cells.min() <= self.cells.max() < size:
            raise ValueError(f"a point's cell is not one of the {size} cells")
        edges, cells = (ffi.from_buffer("int64_t[]", each) for each in (self.edges, self.cells))
        self._runs = ffi.new("fq_runs *", [self.cells.size, edges, cells])

    def sums(self, terms: Array, weights: Array | None = None) -> Array:
        """The float64 sums of (..., point) terms, as (..., cell).

        With `weights`, one for each point, a term is multiplied by its own. One of weight 0 adds
        nothing, even if it is NaN.
        """
        self._check([terms], [] if weights is None else [weights])
        runs, points = self._runs, self._points
        factors = ffi.NULL if weights is None else _buffer(weights)
        sums = np.zeros((*terms.shape[:-1], self._size))
        rows, totals, isa = _buffer(terms), _buffer(sums), isa_index()
        for row in range(math.prod(terms.shape[:-1])):
            lib.fq_sum_cells(isa, runs, rows + row * points, factors, totals + row * self._size)
        return sums

    def event_sums(self, chances: Array, happened: Array, weights: Array, steps: int) -> Array:
        """The cases, their weight and their weighted chances, as (3, outcome, event, bin, cell).

        Each of the (event, point) `chances` goes to the nearest of the bins that lie `steps` even
        steps apart from 0 to 1. Whole numbers are taken as so many steps.
        """
        self._check([chances], [weights])
        if chances.shape != happened.shape or chances.ndim != 2 or steps < 1:
            raise ValueError("each event needs a row of chances and one of outcomes, and two bins")
        shape, is_counted = (self._size, len(chances), steps + 1, 2), chances.dtype.kind != "f"
        tally, chance_sums = np.zeros((*shape, 2)), np.zeros(0 if is_counted else shape)
        given = {"counts": _buffer(chances, "u2")} if is_counted else {"chances": _buffer(chances)}
        given["happened"] = _buffer(happened, "?")
        job = ffi.new("fq_events *", given)
        job.events, job.points, job.steps = len(chances), self._points, steps
        job.tally, job.chance_sums = _buffer(tally), _buffer(chance_sums)
        lib.fq_sum_events(isa_index(), job, self._runs, _buffer(weights))
        cases, weight = tally[..., 0], tally[..., 1]
        if is_counted:
            chance_sums = weight * (np.arange(steps + 1)[:, None] / steps)
        return np.stack([cases, weight, chance_sums]).transpose(0, 4, 2, 3, 1)

    def crps_bin_sums(self, members: Array, obs: Array, weights: Array) -> Array:
        """Hersbach's (2000) sums for (member, point) members, as (2, M + 2, cell).

        Bin k lies between the k-th smallest member and the next. The first M + 1 rows are the
        weighted lengths of the bins below and above the observation. The last has the weight of the
        observations above all members, and below all.
        """
        self._check([members], [obs, weights])
        if members.ndim != 2 or not len(members):
            raise ValueError("each point needs a column of members")
        values, obs = binding.readable(members).T, binding.readable(obs)
        sums = np.zeros((self._size, 2, len(members) + 2))
        bits = 32 if values.dtype == obs.dtype == np.float32 else 64
        job = ffi.new("fq_crps_bins *", {"bits": bits, "sums": _buffer(sums)})
        binding.describe_members(job, [(job.value, values)], [(job.obs, obs)])
        status = lib.fq_sum_crps_bins(isa_index(), job, self._runs, _buffer(weights))
        binding.check_status(status.flags)
        return np.moveaxis(sums, 0, -1)

    def _check(self, rows: Sequence[Array], fields: Sequence[Array]) -> None:
        """Each of `fields` must be one value a point, and each of `rows` any number of such."""
        shapes = [*(each.shape[-1:] for each in rows), *(each.shape for each in fields)]
        if any(shape != (self._points,) for shape in shapes):
            raise ValueError(f"the terms and weights must have {self._points} points")


def _buffer(array: Array, dtype: DTypeLike = np.float64) -> CData:
    """A pointer to the array itself if it is contiguous and of this type, and else to a copy."""
    plain = np.require(array, dtype, ("C", "A"))
    return ffi.from_buffer(_C_TYPES[plain.dtype.char], plain)
