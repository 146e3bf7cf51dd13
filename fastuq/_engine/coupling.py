"""Rank each point's members, and give each the value that belongs to its rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit

# Comparing all the pairs in vectors is quicker than sorting up to about this many members.
_MOST_MEMBERS = 512
_LANES = 128


class Keys(NamedTuple):
    """The uint64 numbers from which each member at each point draws its lot, which breaks ties."""

    points: Array
    members: Array
    seed: np.uint64


class Transform(NamedTuple):
    """Takes z to mu + scale × z, clips that to the bounds, and then squares it if asked."""

    mu: Array = np.zeros(())
    scale: Array = np.ones(())
    lower: float = -np.inf
    upper: float = np.inf
    squared: bool = False


def by_rank(
    raw: Array, keys: Keys, standard: Callable[[Array], Array], then: Transform, dtype: DTypeLike
) -> Array:
    """`then` of `standard` of each member's level, (rank + ½) / count.

    `raw` is (*points, members), finite or NaN. NaN stays, and is not counted. The keys, mu and
    scale broadcast to its points.
    """
    shape, members = raw.shape, raw.shape[-1]
    point_keys, mu, scale = (
        np.broadcast_to(x, shape[:-1]).flatten() for x in (keys.points, *then[:2])
    )
    if raw.strides[-1] == raw.itemsize:  # Keep the order in memory: a transposing copy is slow.
        raw = raw.reshape(-1, members)
    else:
        raw = np.moveaxis(raw, -1, 0).reshape(members, -1).T
    if members > _MOST_MEMBERS:
        lots = _lots(point_keys[:, None] + keys.members, keys.seed).astype(np.int32)
        z = standard(_levels(np.lexsort((lots, raw)).argsort(), (raw == raw).sum(1, keepdims=True)))
        found = np.clip(mu[:, None] + z * scale[:, None], then.lower, then.upper)
        return (found * found if then.squared else found).reshape(shape)
    counts, ranks = np.ogrid[: members + 1, :members]
    table, out = standard(_levels(ranks, counts)), np.empty(raw.shape, dtype)
    _fill(raw, keys._replace(points=point_keys), table, then._replace(mu=mu, scale=scale), out)
    return out.reshape(shape)


def _levels(rank: Array, count: Array) -> Array:
    return np.where(rank < count, (rank + 0.5) / count, np.nan)


@jit
def _fill(raw: Array, keys: Keys, table: Array, then: Transform, out: Array) -> None:
    """`by_rank` on (points, members), in tiles of points. `table` holds z by count and rank."""
    (point_keys, member_keys, seed), (mu, scale, lower, upper, squared) = keys, then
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
                lot[m, k] = _lots(own_keys[k] + member_key, seed)
        count = _rank(values, lot, rank)
        for k in range(lanes):
            row, point = count[k], np.uint64(first + k)
            centre, width = mu[first + k], scale[first + k]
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
def _lots(keys: Array, seed: np.uint64) -> Array:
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
