"""Rank each point's members, and give each the value that belongs to its rank."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from fastuq._engine.binding import Array
from fastuq._engine.jit import jit

MOST_MEMBERS = 512
"""Comparing all the pairs in vectors is quicker than sorting up to about this many members."""
_LANES = 64


@jit
def by_rank(
    raw: Array,
    keys: tuple[Array, Array, np.uint64],
    table: Array,
    mu: Array,
    scale: Array,
    shape: tuple[float, float, bool],
    out: Array,
) -> None:
    """out = mu + scale × table[members that are not NaN, rank], and NaN where `raw` is.

    `raw` and `out` are (points, members). `shape` holds two bounds to clip to, and whether to
    square after that. Ties go by the members' `lots`, from the `keys` of the points, those of the
    members, and a seed.
    """
    (point_keys, member_keys, seed), (lower, upper, squared) = keys, shape
    points, members = raw.shape
    values, lot = _tile(members, raw.dtype), _tile(members, np.int32)
    rank, quantiles = _tile(members, np.uint32), np.empty(members, out.dtype)
    for first in range(0, points, _LANES):
        lanes, own_keys = min(_LANES, points - first), point_keys[first:]
        for m in range(members):
            own, member_key = raw[first:, m], member_keys[m]
            for k in range(lanes):
                values[m, k] = own[k]
            for k in range(lanes):
                lot[m, k] = lots(own_keys[k] + member_key, seed)
        count = _rank(values, lot, rank)
        for k in range(lanes):
            row, point, centre, width = (
                count[k],
                np.uint64(first + k),
                mu[first + k],
                scale[first + k],
            )
            for m in range(members):
                value = centre + table[row, m] * width
                value = lower if value < lower else value
                value = upper if value > upper else value
                quantiles[m] = value * value if squared else value
            for m in range(members):
                out[point, m] = quantiles[rank[m, k]]


@jit
def _tile(members: int, dtype: DTypeLike) -> Array:
    """(members, lanes) zeros that start on a cache line, which makes the loops a third quicker."""
    spare = np.zeros((members + 1) * _LANES, dtype)
    start = (64 - np.int64(spare.ctypes.data) % 64) // spare.itemsize
    return spare[start : start + members * _LANES].reshape(members, _LANES)


@jit
def lots(keys: Array, seed: np.uint64) -> Array:
    """Random-looking whole numbers, each from its own key and the seed."""
    return (_mixed(_mixed(keys) ^ seed) >> np.uint64(32)) - np.uint64(2**31)


@jit
def _mixed(bits: Array) -> Array:
    """The last step of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit
def _rank(values: Array, lot: Array, rank: Array) -> Array:
    """Fill `rank`, from (members, lanes) arrays, and count each lane's members. NaN ranks last."""
    count = np.zeros(_LANES, np.uint32)
    for i in range(len(values)):
        for k in range(_LANES):
            is_known = values[i, k] == values[i, k]
            values[i, k] = values[i, k] if is_known else np.inf
            count[k] += is_known
            rank[i, k] = i
    for i in range(len(values)):
        for j in range(i):
            for k in range(_LANES):
                a, b = values[i, k], values[j, k]
                is_before = np.int32((a < b) | ((a == b) & (lot[i, k] < lot[j, k])))
                rank[i, k] -= is_before
                rank[j, k] += is_before
    return count
