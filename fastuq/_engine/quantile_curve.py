"""The distribution that a few quantiles describe: straight lines through them, with tails.

At each point the curve has (value, level) corners: the sorted quantiles that are not missing, and
the ends at which the two outer segments reach the levels 0 and 1. Tied values are a point mass. So
is the part of a tail beyond a bound, which lies on that bound. A lone quantile has no segments, and
its ends are infinite.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastuq._engine.jit import jit
from fastuq._engine.threads import run_ranges

# Packing puts dry days a little below 0. Within this share of the quantiles' range, that is 0.
_NOISE = 1e-3
_NS_PER_LEVEL = 5.0

_Curves = tuple[np.ndarray, np.ndarray, np.ndarray, float, float]
"""The (row, level) values, the order that sorts the levels, the sorted levels, and the bounds."""


class QuantileCurves:
    """The curves of (*points, level) `values`. A point with an infinite value has none."""

    def __init__(
        self,
        values: np.ndarray,
        levels: np.ndarray,
        bounds: tuple[float, float],
        threads: int | None,
    ) -> None:
        self._points, self._threads = values.shape[:-1], threads
        order, kind = np.argsort(levels), np.float32 if values.dtype == np.float32 else np.float64
        rows = np.ascontiguousarray(values, kind).reshape(-1, levels.size)
        self._cost_ns = _NS_PER_LEVEL * levels.size
        self._curves = (rows, order, levels[order], float(bounds[0]), float(bounds[1]))

    def quantile(self, level: np.ndarray) -> np.ndarray:
        """The value at a level. NaN where a lone quantile has another level."""
        return np.asarray(self._run(_quantiles, [level], 1, np.float64)[0])

    def ranges(self, y: np.ndarray) -> np.ndarray:
        """P(X < y) and P(X ≤ y) along a first axis, or beside a lone quantile y's side of it."""
        return self._run(_ranges, [y], 2, np.float64)

    def chances(
        self,
        thresholds: Sequence[tuple[np.ndarray, np.ndarray]],
        upward: Sequence[bool],
        dtype: DTypeLike,
    ) -> np.ndarray:
        """The probability above or below each threshold, along a first axis.

        Each threshold comes with an edge next to it. The quantiles that exceed the edge count as
        above the threshold, and the others as below. One as near as the edge is on the threshold.
        """
        given = [array for pair in thresholds for array in pair]
        return self._run(_chances, given, len(upward), dtype, np.array(upward))

    def _run(
        self,
        kernel: Callable[..., None],
        given: Sequence[np.ndarray],
        results: int,
        dtype: DTypeLike,
        *options: np.ndarray,
    ) -> np.ndarray:
        """The kernel gets the row of the values at each point, and `given` as (point, array), with
        one point for all if they are single numbers."""
        shape = np.broadcast_shapes(self._points, *(array.shape for array in given))
        numbers = np.arange(math.prod(self._points)).reshape(self._points)
        rows = np.broadcast_to(numbers, shape).flatten()
        spread = shape if any(array.size != 1 for array in given) else (1,) * len(shape)
        targets = np.stack([np.broadcast_to(array, spread).ravel() for array in given], axis=-1)
        out = np.full((results, rows.size), np.nan, dtype)

        def work(start: int, stop: int) -> None:
            kernel(self._curves, rows, targets, start, stop, out, *options)

        run_ranges(work, rows.size, item_ns=self._cost_ns * results, threads=self._threads)
        return out.reshape(results, *shape)


@jit
def _corners(
    values: np.ndarray,
    row: int,
    order: np.ndarray,
    levels: np.ndarray,
    x: np.ndarray,
    p: np.ndarray,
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


@jit
def _bounds(least: float, most: float, lower: float, upper: float) -> tuple[float, float]:
    """A bound holds where the point's own quantiles, from `least` to `most`, keep to it."""
    slack = _NOISE * (most - least)
    return (
        min(least, lower) if least >= lower - slack else -math.inf,
        max(most, upper) if most <= upper + slack else math.inf,
    )


@jit
def _interpolated(
    places: np.ndarray, values: np.ndarray, size: int, target: float, strict: bool
) -> float:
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
    curves: _Curves, rows: np.ndarray, targets: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    values, order, levels, lower, upper = curves
    x, p, count = np.empty(len(order) + 2), np.empty(len(order) + 2), 0
    for i in range(start, stop):
        if i == start or rows[i] != rows[i - 1]:
            count = _corners(values, rows[i], order, levels, x, p)
        level = targets[min(i, len(targets) - 1), 0]
        if count and not math.isnan(level):
            found = _interpolated(p, x, count + 2, level, level == 1)
            if math.isfinite(found):
                least, most = _bounds(x[1], x[count], lower, upper)
                out[0, i] = min(max(found, least), most)


@jit
def _level(
    x: np.ndarray, p: np.ndarray, count: int, y: float, least: float, most: float, strict: bool
) -> float:
    """P(X < y) if `strict`, and else P(X ≤ y), for a curve that lies from `least` to `most`."""
    if y < least or (strict and y == least):
        return 0.0
    if y > most or (not strict and y == most):
        return 1.0
    return _interpolated(x, p, count + 2, y, strict)


@jit
def _ranges(
    curves: _Curves, rows: np.ndarray, targets: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    values, order, levels, lower, upper = curves
    x, p = np.empty(len(order) + 2), np.empty(len(order) + 2)
    for i in range(start, stop):
        count = _corners(values, rows[i], order, levels, x, p)
        y = targets[min(i, len(targets) - 1), 0]
        if not count or math.isnan(y):
            continue
        if count == 1 and y != x[1]:
            out[0, i], out[1, i] = (0.0, p[1]) if y < x[1] else (p[1], 1.0)
            continue
        least, most = _bounds(x[1], x[count], lower, upper)
        out[0, i] = _level(x, p, count, y, least, most, True)
        out[1, i] = _level(x, p, count, y, least, most, False)


@jit
def _chances(
    curves: _Curves,
    rows: np.ndarray,
    targets: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    upward: np.ndarray,
) -> None:
    values, order, levels, lower, upper = curves
    x, p = np.empty(len(order) + 2), np.empty(len(order) + 2)
    for i in range(start, stop):
        count, at = _corners(values, rows[i], order, levels, x, p), min(i, len(targets) - 1)
        if not count:
            continue
        least, most = _bounds(x[1], x[count], lower, upper)
        for k in range(len(upward)):
            y, edge = targets[at, 2 * k], targets[at, 2 * k + 1]
            passed = 0
            for corner in range(count + 2):
                passed += x[corner] <= edge
            first, second = max(passed - 1, 0), min(passed, count + 1)
            if y <= x[first] + abs(edge - y) or first == second:
                level = p[first]
            elif y >= x[second] - abs(edge - y):
                level = p[second]
            else:
                share = (y - x[first]) / (x[second] - x[first]) if count > 1 else math.nan
                level = p[first] + share * (p[second] - p[first])
            level = 0.0 if edge < least else 1.0 if edge >= most else level
            if not math.isnan(y):
                out[k, i] = 1 - level if upward[k] else level
