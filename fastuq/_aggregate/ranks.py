"""An observation's place among members of equal weight, summed for rank and PIT histograms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastuq._aggregate.cells import Cells, Ranges
from fastuq._core.arrays import Array
from fastuq._engine.member_statistics import MemberStatistics


def rank_codes(found: MemberStatistics, members: int) -> Array:
    """One whole number for the members below the observation, equal to it and missing, or NaN."""
    codes = found["equal"]
    if found.missing:
        codes = codes + (members + 1) * (members - found["count"])
    return codes * (members + 1) + found["below"]


@dataclass(frozen=True)
class Ranks:
    """The `Ranges` of probability that `rank_codes` stand for, in `bins` bins.

    With `fair` at 1 the observation counts as one more member, so that members + 1 bins are ranks.
    """

    codes: Array
    members: int
    fair: float
    bins: int
    dims: tuple[str]

    def undefined(self) -> Array:
        return np.isnan(self.codes)

    def add_up(self, cells: Cells) -> Array:
        codes = cells.masked(self.codes).astype(np.intp)
        # Few distinct codes occur, so the points are first added up by code where that is shorter.
        if (int(codes.max(initial=0)) + 1) * cells.size <= 4 * codes.size:
            slots = codes if cells.size == 1 else codes * cells.size + cells.index
            weights = np.bincount(slots, cells.weights)
            found = np.flatnonzero(weights)
            codes, index = np.divmod(found, cells.size)
            cells = Cells(index, cells.size, weights[found])
        rest, below = np.divmod(codes, self.members + 1)
        missing, equal = np.divmod(rest, self.members + 1)
        whole = np.maximum(self.members - missing, 1) + self.fair
        ranges = Ranges(below / whole, (below + equal + self.fair) / whole, self.bins, self.dims)
        return ranges.add_up(cells)
