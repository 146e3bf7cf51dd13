"""Straight lines through sorted values: the distribution that a few quantiles describe, with its
tails, and the quantiles of weighted members.

At each point the curve of quantiles has (value, level) corners: the sorted quantiles that are not
missing, and the ends at which the two outer segments reach the levels 0 and 1. Tied values are a
point mass. So is the part of a tail beyond a bound, which lies on that bound. A lone quantile has
no segments, and its ends are infinite.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit, jit_inline
from fastuq._engine.threads import run_ranges

# Packing puts dry days a little below 0. Within this share of the quantiles' range, that is 0.
_NOISE = 1e-3
_NS_PER_LEVEL = 5.0
_MOST_RANKED = 150
_TILE = 128

_Curves = tuple[Array, Array, Array, float, float]
"""The (row, level) values, the order that sorts the levels, the sorted levels, and the bounds."""


class QuantileCurves:
    """The curves of (*points, level) `values`. A point with an infinite value has none."""

    def __init__(
        self,
        values: Array,
        levels: Array,
        bounds: tuple[float, float],
        threads: int | None,
    ) -> None:
        self._shape, self._threads, order = values.shape, threads, np.argsort(levels)
        self._curves = (_as_rows(values), order, levels[order], float(bounds[0]), float(bounds[1]))

    def quantiles(self, levels: Sequence[Array]) -> Array:
        """The values at levels, along a first axis. NaN where a lone quantile has another level."""
        return _run(
            _quantiles, self._curves, self._shape, levels, len(levels), float, self._threads
        )

    def chances(
        self,
        thresholds: Sequence[tuple[Array, Array]],
        upward: Sequence[bool],
        dtype: DTypeLike,
    ) -> Array:
        """The probability above or below each threshold, along a first axis.

        Each threshold comes with an edge next to it. The quantiles that exceed the edge count as
        above the threshold, and the others as below. One as near as the edge is on the threshold.
        """
        given = [array for pair in thresholds for array in pair]
        data = self._curves, np.array(upward)
        return _run(_chances, data, self._shape, given, len(upward), dtype, self._threads)


def weighted_quantiles(
    values: Array, weights: Array, levels: Sequence[Array], threads: int | None
) -> Array:
    """Quantiles of (*points, member) `values`, along a first axis. NaN members are left out.

    The line runs through the sorted members, each at the middle of its weight, from the first at
    level 0 to the last at level 1. With equal weights that is `numpy.quantile`.
    """
    shape = np.broadcast_shapes(values.shape, weights.shape)
    members = tuple(_as_rows(np.broadcast_to(each, shape)) for each in (values, weights))
    return _run(_of_members, members, shape, levels, len(levels), np.float64, threads)


def _as_rows(values: Array) -> Array:
    kind = np.float32 if values.dtype == np.float32 else np.float64
    return np.asarray(values, kind).reshape(math.prod(values.shape[:-1]), values.shape[-1])


def _run(
    kernel: Callable[..., None],
    data: tuple[object, ...],
    data_shape: tuple[int, ...],
    given: Sequence[Array],
    results: int,
    dtype: DTypeLike,
    threads: int | None,
) -> Array:
    """The kernel gets the row of the data at each point, and `given` as (point, array), with one
    point for all if they are single numbers."""
    points = data_shape[:-1]
    shape = np.broadcast_shapes(points, *(array.shape for array in given))
    rows = np.broadcast_to(np.arange(math.prod(points)).reshape(points), shape).flatten()
    spread = shape if any(array.size != 1 for array in given) else (1,) * len(shape)
    targets = np.stack([np.broadcast_to(array, spread).ravel() for array in given], axis=-1)
    out = np.full((results, rows.size), np.nan, dtype)
    run_ranges(
        lambda start, stop: kernel(data, rows, targets, start, stop, out),
        rows.size,
        item_ns=_NS_PER_LEVEL * data_shape[-1] * results,
        threads=threads,
    )
    return out.reshape(results, *shape)


@jit_inline
def _corners(
    values: Array,
    row: int,
    order: Array,
    levels: Array,
    x: Array,
    p: Array,
) -> int:
    """Write one point's corners into `x` and `p`. Returns the number of its quantiles."""
    count, invalid = 0, False
    for k in range(len(order)):
        value = values[row, order[k]]
        invalid |= math.isinf(value)
        if not math.isnan(value):
            count += 1
            at = count
            while at > 1 and x[at - 1] > value:
                x[at] = x[at - 1]
                at -= 1
            x[at], p[count] = value, levels[k]
    p[0], p[count + 1] = 0.0, 1.0
    x[0], x[count + 1] = -math.inf, math.inf
    if count > 1:
        x[0] = x[1] - p[1] * (x[2] - x[1]) / (p[2] - p[1])
        slope = (x[count] - x[count - 1]) / (p[count] - p[count - 1])
        x[count + 1] = x[count] + (1 - p[count]) * slope
    return 0 if invalid else count


@jit_inline
def _bounds(least: float, most: float, lower: float, upper: float) -> tuple[float, float]:
    """A bound holds where the point's own quantiles, from `least` to `most`, keep to it."""
    slack = _NOISE * (most - least)
    return (
        min(least, lower) if least >= lower - slack else -math.inf,
        max(most, upper) if most <= upper + slack else math.inf,
    )


@jit_inline
def _interpolated(places: Array, values: Array, size: int, target: float, strict: bool) -> float:
    """The line through `size` corners at `target`. Of tied places, `strict` takes the first."""
    passed = 0
    for k in range(size):
        passed += places[k] < target if strict else places[k] <= target
    first, second = max(passed - 1, 0), min(passed, size - 1)
    start, stop, low, high = places[first], places[second], values[first], values[second]
    inside = (
        math.nan
        if math.isinf(stop - start)
        else low + (target - start) / (stop - start) * (high - low)
    )
    return float(low if first == second or target == start else high if target == stop else inside)


@jit
def _quantiles(
    curves: _Curves, rows: Array, targets: Array, start: int, stop: int, out: Array
) -> None:
    values, order, levels, lower, upper = curves
    x, p, count = np.empty(len(order) + 2), np.empty(len(order) + 2), 0
    for i in range(start, stop):
        if i == start or rows[i] != rows[i - 1]:
            count = _corners(values, rows[i], order, levels, x, p)
        least, most = _bounds(x[1], x[count], lower, upper)
        for k in range(len(out) if count else 0):
            level = targets[min(i, len(targets) - 1), k]
            found = _interpolated(p, x, count + 2, level, level == 1)
            if math.isfinite(found) and not math.isnan(level):
                out[k, i] = min(max(found, least), most)


@jit
def _chances(
    data: tuple[_Curves, Array],
    rows: Array,
    targets: Array,
    start: int,
    stop: int,
    out: Array,
) -> None:
    """Each loop runs over a tile of points and has no branch, so that it can use vectors."""
    curves, upward = data
    x, p = np.empty((len(curves[1]) + 2, _TILE)), np.empty((len(curves[1]) + 2, _TILE))
    work = np.empty((8, _TILE))
    least, most, y, edge = work[0], work[1], work[2], work[3]
    x0, x1, p0, p1 = work[4], work[5], work[6], work[7]
    for first in range(start, stop, _TILE):
        size = min(_TILE, stop - first)
        _tile_corners(curves, rows[first : first + size], x, p, least, most)
        for k in range(len(upward)):
            if len(targets) == 1:
                y[:], edge[:] = targets[0, 2 * k], targets[0, 2 * k + 1]
            for t in range(size if len(targets) > 1 else 0):
                y[t], edge[t] = targets[first + t, 2 * k], targets[first + t, 2 * k + 1]
            # The segment from the last corner that is not above the edge to the next.
            for t in range(size):
                x0[t], p0[t], x1[t], p1[t] = x[0, t], 0.0, x[1, t], p[1, t]
            for corner in range(1, len(x) - 1):
                _choose(x[corner], edge, x[corner], x0)
                _choose(x[corner], edge, p[corner], p0)
                _choose(x[corner], edge, x[corner + 1], x1)
                _choose(x[corner], edge, p[corner + 1], p1)
            for t in range(size):
                near = abs(edge[t] - y[t])
                width = x1[t] - x0[t]  # Infinite beside a lone quantile, which gives NaN.
                level = p0[t] + (y[t] - x0[t]) / width * (p1[t] - p0[t]) + 0 * width
                level = p1[t] if y[t] >= x1[t] - near else level
                level = p0[t] if y[t] <= x0[t] + near else level
                p0[t] = 0.0 if edge[t] < least[t] else 1.0 if edge[t] >= most[t] else level
            row, is_upward = out[k, first : first + size], upward[k]
            for t in range(size):
                row[t] = 1 - p0[t] if is_upward else p0[t]


@jit_inline
def _choose(corner: Array, edge: Array, new: Array, held: Array) -> None:
    for t in range(_TILE):
        value, old = new[t], held[t]
        held[t] = value if corner[t] <= edge[t] else old


@jit
def _tile_corners(
    curves: _Curves,
    rows: Array,
    x: Array,
    p: Array,
    least: Array,
    most: Array,
) -> None:
    """Fill in the corners, as (corner, point), and the range of each curve, or NaN."""
    values, order, levels, lower, upper = curves
    last, size = len(order), len(rows)
    is_plain = np.ones(size, np.bool_)
    for k in range(last):
        for t in range(size):
            x[k + 1, t], p[k + 1, t] = values[np.uint64(rows[t]), order[k]], levels[k]
    for k in range(1, last):
        for t in range(size):
            is_plain[t] &= (x[k, t] <= x[k + 1, t]) & (x[k + 1, t] - x[k, t] < math.inf)
    down, up = levels[0] / (levels[1] - levels[0]), (1 - levels[-1]) / (levels[-1] - levels[-2])
    for t in range(size):
        x[0, t], p[last + 1, t] = x[1, t] - down * (x[2, t] - x[1, t]), 1.0
        x[last + 1, t] = x[last, t] + up * (x[last, t] - x[last - 1, t])
    own_x, own_p = np.empty(last + 2), np.empty(last + 2)
    for t in range(size):
        count = last
        if not is_plain[t]:  # Its quantiles cross, or one is missing. The last corner pads them.
            count = _corners(values, rows[t], order, levels, own_x, own_p)
            for k in range(last + 2):
                x[k, t] = own_x[min(k, count + 1)] if count else math.nan
                p[k, t] = own_p[min(k, count + 1)]
        low, high = _bounds(x[1, t], x[count, t], lower, upper)
        least[t], most[t] = (max(low, x[0, t]), min(high, x[-1, t])) if count else (np.nan, np.nan)


@jit
def _of_members(
    data: tuple[Array, Array],
    rows: Array,
    targets: Array,
    start: int,
    stop: int,
    out: Array,
) -> None:
    values, weights = data
    size, count = values.shape[1], 0
    padded = -(-size // 32) * 32  # Whole vectors.
    kept, ranks = np.zeros(padded, values.dtype), np.empty(padded, np.int32)
    shares, x, middles = np.empty(size), np.empty(size), np.empty(size)
    places = np.arange(padded).astype(np.int32)
    for i in range(start, stop):
        if i == start or rows[i] != rows[i - 1]:
            count, total = 0, 0.0
            for member in range(size):
                kept[count], shares[count] = values[rows[i], member], weights[rows[i], member]
                count += shares[count] > 0 and not math.isnan(kept[count])
            if count > _MOST_RANKED:
                order = np.argsort(kept[:count], kind="mergesort")
                x[:count], middles[:count] = kept[order], shares[order]
            else:  # Counting has no branches to mispredict, and so beats a sort of a few.
                ranks[:] = 0
                for j in range(count):
                    other, place = kept[j], places[j]
                    for k in range(padded):
                        ranks[k] += (other < kept[k]) | ((other == kept[k]) & (place < places[k]))
                for k in range(count):
                    x[np.uint32(ranks[k])], middles[np.uint32(ranks[k])] = kept[k], shares[k]
            for k in range(count):
                total += middles[k]
                middles[k] = total - middles[k] / 2
        for k in range(len(out) if count else 0):
            level = targets[min(i, len(targets) - 1), k]
            place = (1 - level) * middles[0] + level * middles[count - 1]
            out[k, i] = _interpolated(middles, x, count, place, False) + 0 * level
