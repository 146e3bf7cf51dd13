"""The distribution that a few quantiles describe: straight lines through them, with tails.

At each point the curve has (value, level) corners: the sorted quantiles that are not missing, and
the ends at which the two outer segments reach the levels 0 and 1. Tied values are a point mass. So
is the part of a tail beyond a bound, which lies on that bound. A lone quantile has no segments, and
its ends are infinite.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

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
        return np.asarray(self._run(_quantiles, level, 1)[0])

    def levels(self, y: np.ndarray, *, ranges: bool) -> np.ndarray:
        """P(X < y) and P(X ≤ y), along a first axis.

        Beside a lone quantile they are NaN or, with `ranges`, the ends of the levels on y's side.
        """
        return self._run(_levels, y, 2, ranges)

    def _run(
        self, kernel: Callable[..., None], given: np.ndarray, results: int, *options: bool
    ) -> np.ndarray:
        shape = np.broadcast_shapes(self._points, given.shape)
        numbers = np.arange(math.prod(self._points)).reshape(self._points)
        rows, targets = (np.broadcast_to(each, shape).flatten() for each in (numbers, given))
        out = np.full((results, rows.size), np.nan)

        def work(start: int, stop: int) -> None:
            kernel(self._curves, rows, targets, start, stop, out, *options)

        run_ranges(work, rows.size, item_ns=self._cost_ns, threads=self._threads)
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
        if count and not math.isnan(targets[i]):
            found = _interpolated(p, x, count + 2, targets[i], targets[i] == 1)
            if math.isfinite(found):
                least, most = _bounds(x[1], x[count], lower, upper)
                out[0, i] = min(max(found, least), most)


@jit
def _levels(
    curves: _Curves,
    rows: np.ndarray,
    targets: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    ranges: bool,
) -> None:
    values, order, levels, lower, upper = curves
    x, p = np.empty(len(order) + 2), np.empty(len(order) + 2)
    for i in range(start, stop):
        count, y = _corners(values, rows[i], order, levels, x, p), targets[i]
        if not count or math.isnan(y):
            continue
        if ranges and count == 1 and y != x[1]:
            out[0, i], out[1, i] = (0.0, p[1]) if y < x[1] else (p[1], 1.0)
            continue
        least, most = _bounds(x[1], x[count], lower, upper)
        below, up_to = (
            _interpolated(x, p, count + 2, y, True),
            _interpolated(x, p, count + 2, y, False),
        )
        out[0, i] = 0.0 if y <= least else 1.0 if y > most else below
        out[1, i] = 0.0 if y < least else 1.0 if y >= most else up_to
