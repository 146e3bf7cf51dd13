"""Sum a block's points by cell into bins: those of a reliability diagram, and those of the CRPS."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit, jit_sum

# The points that are worked on together, so that they stay in the nearest cache.
_TILE = 256


def plain(array: Array, dtype: DTypeLike = np.float64) -> Array:
    """In the one layout for which the loops are compiled."""
    return np.require(array, dtype, ("C", "A", "W"))


@jit
def add_events(
    chances: Array, happened: Array, weights: Array, cell: Array, tally: Array, chance_sums: Array
) -> None:
    """Add (event, point) chances to tables of the shape (cell, event, 2 × bins).

    A chance goes to the nearest of the bins, which lie evenly from 0 to 1, and there to the second
    entry if the event happened. `tally` is complex, so that one addition counts the case (real
    part) and sums its weight. `chance_sums` sums the weighted chances. If it is empty, the
    chances are given as the numbers of their bins.
    """
    (events, points), width = chances.shape, tally.shape[2]
    last, flat = np.float64(width // 2 - 1), tally.reshape(-1)
    scale, slots = last if chance_sums.size else 1.0, np.empty((events, _TILE), np.uint32)
    for start in range(0, points, _TILE):
        for event in range(events):
            given, seen = chances[event, start : start + _TILE], happened[event, start:]
            for at in range(given.size):
                place = np.rint(given[at] * scale)
                place = min(place, last) if place > 0 else 0.0
                slots[event, at] = np.int32(2 * place) + np.int32(seen[at]) + event * width
        for at, weight in enumerate(weights[start : start + _TILE]):
            if not weight > 0:
                continue
            first = np.uintp(cell[start + at] * events * width)
            # Neighbours often share a bin. With the events inside, their additions overlap in time.
            for event in range(events):
                flat[first + slots[event, at]] += complex(1, weight)
            for event in range(events if chance_sums.size else 0):
                chance_sums.flat[first + slots[event, at]] += weight * chances[event, start + at]


def crps_bin_sums(members: Array, obs: Array, weights: Array, cell: Array, size: int) -> Array:
    """Hersbach's (2000) sums for (member, point) members, as (2, M + 2, cell).

    Bin k lies between the k-th smallest member and the next. The first M + 1 rows are the weighted
    lengths of the bins below and above the observation. The last has the weight of the observations
    above all members, and below all. Points of weight 0 may hold anything.
    """
    kind = np.float32 if members.dtype == obs.dtype == np.float32 else np.float64
    members, obs, cell = plain(members, kind), plain(obs, kind), plain(cell, np.int32)
    sums = np.zeros((size, 2, len(members) + 2))
    _add_crps_bins(members, obs, plain(weights), cell, _sorting_network(len(members)), sums)
    return np.moveaxis(sums, 0, -1)


@functools.cache
def _sorting_network(size: int) -> Array:
    """The pairs of positions that Batcher's odd-even merge sort puts in order, one by one."""
    pairs = [
        (low, low + gap)
        for merged in (1 << power for power in range((size - 1).bit_length()))
        for gap in (merged >> power for power in range(merged.bit_length()))
        for first in range(gap % merged, size - gap, 2 * gap)
        for low in range(first, min(first + gap, size - gap))
        if low // (2 * merged) == (low + gap) // (2 * merged)
    ]
    return np.array(pairs, np.intp).reshape(-1, 2)


@jit_sum
def _add_crps_bins(
    members: Array, obs: Array, weights: Array, cell: Array, pairs: Array, sums: Array
) -> None:
    size, points = members.shape
    tile, complete = np.empty((size, _TILE), members.dtype), np.empty(_TILE)
    for start in range(0, points, _TILE):
        y, weight, at = obs[start : start + _TILE], weights[start:], cell[start:]
        count = y.size
        for member in range(size):
            given = members[member, start:]
            for n in range(count):  # A missing member sorts last.
                tile[member, n] = given[n] if given[n] == given[n] else np.inf
        for pair in range(len(pairs)):
            lows, highs = tile[pairs[pair, 0]], tile[pairs[pair, 1]]
            for n in range(count):
                low, high = lows[n], highs[n]
                lows[n], highs[n] = low if low < high else high, high if low < high else low
        for n in range(count):
            complete[n] = weight[n] if tile[size - 1, n] < np.inf else 0.0
            if complete[n] < weight[n]:
                _add_incomplete(tile[:, n], y[n], weight[n], sums[at[n]])
        first = 0
        for stop in range(1, count + 1):
            if stop == count or at[stop] != at[first]:
                _add_run(tile, first, y[first:stop], complete[first:stop], sums[at[first]])
                first = stop


@jit_sum
def _add_run(tile: Array, first: int, obs: Array, weights: Array, sums: Array) -> None:
    """Add the sorted members of the points of one cell, which begin at `first`."""
    size = len(tile)
    for k in range(1, size):
        lows, highs, below, above = tile[k - 1, first:], tile[k, first:], 0.0, 0.0
        for n in range(obs.size):
            cut = obs[n] if obs[n] > lows[n] else lows[n]
            cut = cut if cut < highs[n] else highs[n]
            below += weights[n] * (cut - lows[n]) if weights[n] > 0 else 0.0
            above += weights[n] * (highs[n] - cut) if weights[n] > 0 else 0.0
        sums[0, k] += below
        sums[1, k] += above
    for side, extremes in enumerate((tile[size - 1, first:], tile[0, first:])):
        length, share = 0.0, 0.0
        for n in range(obs.size):
            beyond = extremes[n] - obs[n] if side else obs[n] - extremes[n]
            length += weights[n] * beyond if (beyond > 0) & (weights[n] > 0) else 0.0
            share += weights[n] if beyond > 0 else 0.0
        sums[side, 0 if side else size] += length
        sums[side, size + 1] += share


@jit
def _add_incomplete(members: Array, obs: float, weight: float, sums: Array) -> None:
    """A length adds its bin's probability squared to the CRPS. So that this stays the same, each
    bin of the members that are present is split between the two nearest of a whole ensemble."""
    size, present = members.size, np.count_nonzero(members < np.inf)
    for k in range(present + 1 if present else 0):
        low = members[k - 1] if k else min(obs, members[0])
        high = members[k] if k < present else max(obs, members[present - 1])
        cut = min(max(obs, low), high)
        for side, length in enumerate((cut - low, high - cut)):
            place = (present - k if side else k) * size / present
            near = min(int(place), size - 1)
            share = (place**2 - near**2) / (2 * near + 1)
            sums[side, size - near if side else near] += weight * length * (1 - share)
            sums[side, size - near - 1 if side else near + 1] += weight * length * share
            sums[side, size + 1] += weight * (near == size - 1 and length * share > 0)
