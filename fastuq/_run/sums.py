"""Weighted sums: over axes, and by cell, which is any set of points, such as a lead or a region.

`Cells` says which cell each point of a block adds to, and with what weight. A `Summand` is what the
points add. Its `add_up` gives float64 sums whose last axis is the cells. The arrays of both have
the points of the block, flattened, on their last axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.cell_sums import CellRuns
from fastuq._engine.member_statistics import MemberStatistics


@dataclass(frozen=True)
class Sums:
    """Σ w·x and Σ w in float64, and the number of terms. The three arrays have one shape.

    Sums over separate chunks, workers or months are added with `+`, and `mean()` ends the work.
    Dask arrays stay lazy, and no step raises a floating-point warning.
    """

    total: Array
    weight: Array
    count: Array

    @classmethod
    def of(
        cls, values: Array, weights: Array | float, axes: Sequence[int], *, keepdims: bool = False
    ) -> Sums:
        """Sum over `axes`, leaving out NaN and whatever has no weight. `weights` broadcast."""
        used = ~np.isnan(values) & (weights > 0)
        weights = np.where(used, weights, np.float64(0))
        terms = np.where(used, values, 0) * weights
        with np.errstate(invalid="ignore"):  # Infinities of both signs.
            return cls(*(x.sum(tuple(axes), keepdims=keepdims) for x in (terms, weights, used)))

    def __add__(self, other: Sums) -> Sums:
        with np.errstate(invalid="ignore"):
            total = self.total + other.total
        return Sums(total, self.weight + other.weight, self.count + other.count)

    def mean(self) -> Array:
        """The weighted mean, which is NaN where there was no term."""
        return self.total / np.where(self.weight > 0, self.weight, np.nan)


class Cells:
    """Each point's cell, from 0 to `size` − 1, and its float64 weight. 0 leaves a point out."""

    def __init__(self, index: Array, size: int, weights: Array) -> None:
        self.index, self.size, self.weights = index, size, weights
        self.used = weights > 0
        self._all_used = bool(self.used.all())

    @cached_property
    def runs(self) -> CellRuns:
        return CellRuns(self.index, self.size)

    def masked(self, values: Array) -> Array:
        """The values, with 0 at the points that are left out, where they may be NaN."""
        return values if self._all_used else np.where(self.used, values, values.dtype.type(0))

    def total(self, values: Array) -> Array:
        """The sum in each cell of (..., point) values times the weights, as (..., cell)."""
        return self.runs.sums(values, self.weights)

    @cached_property
    def weight_totals(self) -> Array:
        return self.runs.sums(self.weights)

    def counts(self) -> Array:
        """How many points are used in each cell."""
        if not self._all_used:
            return self.runs.sums(self.used)
        return np.bincount(self.runs.cells, np.diff(self.runs.edges), self.size)


class Values(NamedTuple):
    """One number at each point, or one for each index of `dims`."""

    values: Array
    dims: tuple[str, ...] = ()

    @property
    def lacking(self) -> Array:
        missing = np.isnan(self.values)
        return np.asarray(missing.any(tuple(range(len(self.dims))))) if self.dims else missing

    def add_up(self, cells: Cells) -> Array:
        return cells.total(self.values)


class Derived(NamedTuple):
    """Sums that need no array of what each point adds, but come from a function of the cells."""

    add_up: Callable[[Cells], Array]
    dims: tuple[str, ...] = ()
    lacking: Array = np.zeros((), np.bool_)


Summand = Values | Derived
"""`dims` names the axes that the sums have before that of the cells. `lacking` marks the points
that have nothing to add, and must be left out."""


def range_histogram(cells: Cells, low: Array, high: Array, *, bins: int) -> Array:
    """(bin, cell) sums, where each point's weight is spread evenly over a range of probability."""
    weights = cells.weights
    start, stop = (_snapped(cells.masked(edge) * bins) for edge in (low, high))
    first = np.minimum(start.astype(np.intp), bins - 1)
    last = np.clip(np.ceil(stop).astype(np.intp) - 1, first, bins - 1)

    def added(position: Array, amount: Array) -> Array:
        slots = position * cells.size + cells.index
        return np.bincount(slots, amount, bins * cells.size).reshape(bins, cells.size)

    several = last > first
    if not several.any():
        return added(first, weights).astype(np.float64)
    density = weights * several / np.where(several, stop - start, 1.0)
    sums = added(first, np.where(several, density * (first + 1 - start), weights))
    sums += added(last, density * (stop - last))
    # The bins in between are filled by a step up after the first and a step down at the last.
    inner = density * (last > first + 1)
    steps = added(np.minimum(first + 1, last), inner) - added(last, inner)
    return sums + np.maximum(np.cumsum(steps, axis=0), 0)


def _snapped(position: Array) -> Array:
    """Keep rounding from leaking a rank's weight into its neighbour."""
    edge = np.round(position)
    return np.where(np.abs(position - edge) < 1e-9, edge, position)


def rank_codes(found: MemberStatistics, members: int) -> Array:
    """One whole number for the members below the observation, equal to it and missing, or NaN."""
    codes = found["equal"]
    if found.missing:
        codes = codes + (members + 1) * (members - found["count"])
    return codes * (members + 1) + found["below"]


def rank_code_histogram(
    cells: Cells, codes: Array, *, members: int, fair: float, bins: int
) -> Array:
    """The `range_histogram` of the probabilities that `rank_codes` stand for.

    With `fair` at 1 the observation counts as one more member, so that members + 1 bins are ranks.
    """
    codes = cells.masked(codes).astype(np.intp)
    # Few distinct codes occur, so the points are first added up by code where that is shorter.
    if (int(codes.max(initial=0)) + 1) * cells.size <= 4 * codes.size:
        slots = codes if cells.size == 1 else codes * cells.size + cells.index
        weights = np.bincount(slots, cells.weights)
        found = np.flatnonzero(weights)
        codes, index = np.divmod(found, cells.size)
        cells = Cells(index, cells.size, weights[found])
    rest, below = np.divmod(codes, members + 1)
    missing, equal = np.divmod(rest, members + 1)
    whole = np.maximum(members - missing, 1) + fair
    return range_histogram(cells, below / whole, (below + equal + fair) / whole, bins=bins)
