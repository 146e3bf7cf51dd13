"""Sum the points of a block into the cells of a table, in C."""

from __future__ import annotations

import math

import numpy as np

from fastuq._engine.binding import Array, CData, ffi, isa_index, lib


class CellRuns:
    """The runs of neighbouring points that share a cell. A run is summed far faster than singly.

    `index` holds each point's cell, from 0 to `size` − 1.
    """

    def __init__(self, index: Array, size: int) -> None:
        changes = np.flatnonzero(index[1:] != index[:-1]) + 1
        self.edges = np.concatenate([[0], changes, [index.size]] if index.size else [[0]])
        """The first point of each run, and then the number of points."""
        self.cells = index[self.edges[:-1]].astype(np.int64)
        self._size = size
        if self.cells.size and not 0 <= self.cells.min() <= self.cells.max() < size:
            raise ValueError(f"a point's cell is not one of the {size} cells")

    def sums(self, terms: Array, weights: Array | None = None) -> Array:
        """The float64 sums of (..., point) terms, as (..., cell).

        With `weights`, one for each point, a term is multiplied by its own. One of weight 0 adds
        nothing, even if it is NaN.
        """
        points = (int(self.edges[-1]),)
        if terms.shape[-1:] != points or (weights is not None and weights.shape != points):
            raise ValueError(f"the terms and weights must have {points[0]} points")
        edges, cells = (ffi.from_buffer("int64_t[]", each) for each in (self.edges, self.cells))
        runs = ffi.new("fq_runs *", [self.cells.size, edges, cells])
        factors = ffi.NULL if weights is None else _doubles(weights)
        sums = np.zeros((*terms.shape[:-1], self._size))
        rows, totals, isa = _doubles(terms), _doubles(sums), isa_index()
        for row in range(math.prod(terms.shape[:-1])):
            lib.fq_sum_cells(isa, runs, rows + row * points[0], factors, totals + row * self._size)
        return sums


def _doubles(array: Array) -> CData:
    """A pointer to the array itself if it is contiguous float64, and else to a copy that is."""
    return ffi.from_buffer("double[]", np.require(array, np.float64, ("C", "A")))
