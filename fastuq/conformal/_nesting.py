"""Make the regions of several levels nested, by widening those that a narrower level exceeds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fastuq._base.arrays import Array


def nested_cutoffs(cutoffs: Sequence[Array], alphas: Sequence[float]) -> list[Array]:
    """The cutoffs of one score for each level and tail, of which the tails vary fastest."""
    cutoffs, tails = list(cutoffs), len(cutoffs) // len(alphas)
    for (inner, outer), tail in itertools.product(_pairs(alphas), range(tails)):
        own = tails * outer + tail
        cutoffs[own] = np.maximum(cutoffs[own], cutoffs[tails * inner + tail])
    return cutoffs


def nested_intervals(
    intervals: Sequence[tuple[Array, ...]], alphas: Sequence[float]
) -> list[tuple[Array, ...]]:
    """The (lower, upper) of each level. Bands may cross, and collapsed intervals lie apart."""
    intervals = list(intervals)
    for inner, outer in _pairs(alphas):
        (low, high), (lower, upper) = intervals[inner], intervals[outer]
        intervals[outer] = np.minimum(low, lower), np.maximum(high, upper)
    return intervals


def _pairs(alphas: Sequence[float]) -> Iterator[tuple[int, int]]:
    """The number of each level with that of the next wider one, from the narrowest on."""
    return itertools.pairwise(np.argsort(alphas)[::-1].tolist())
