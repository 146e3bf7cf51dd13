"""Where the density of a normal mixture is at or above a level: a union of intervals."""

from __future__ import annotations

import math

import numpy as np

from fastuq._engine.binding import Array
from fastuq._engine.jit import jit
from fastuq._engine.threads import run_ranges

MOST_PIECES = 8
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Turning points are sought in steps of this many standard deviations of the nearest term.
_STRIDE = 1 / 16
_HALVINGS = 60


def surprise(mu: Array, sigma: Array, weights: Array, y: Array, threads: int | None) -> Array:
    """−log f(y). Terms lie on the last axis; weights sum to 1, and are 0 for a missing term."""
    shape, terms, flat = _flatten(mu, sigma, weights, y)
    out = np.empty(flat.size)
    run_ranges(
        lambda start, stop: _surprises(terms, flat, start, stop, out),
        flat.size,
        item_ns=15.0 * terms.shape[2],
        threads=threads,
    )
    return out.reshape(shape)


def level_sets(
    mu: Array, sigma: Array, weights: Array, cutoff: Array, threads: int | None
) -> tuple[Array, Array]:
    """The ends of {y: −log f(y) ≤ cutoff}, with the pieces in order on a NaN-padded last axis.

    An empty set becomes the highest mode. Beyond `MOST_PIECES`, the narrowest gaps are filled.
    """
    shape, terms, flat = _flatten(mu, sigma, weights, cutoff)
    pieces = min(terms.shape[2], MOST_PIECES)
    ends = np.full((2, flat.size, pieces), np.nan)
    run_ranges(
        lambda start, stop: _level_sets(terms, flat, start, stop, ends),
        flat.size,
        item_ns=5e3 * terms.shape[2],
        threads=threads,
    )
    return ends[0].reshape(*shape, pieces), ends[1].reshape(*shape, pieces)


def _flatten(mu: Array, sigma: Array, weights: Array, at: Array) -> tuple[tuple, Array, Array]:
    """(points, 3, terms): each term's mean, standard deviation and log of its peak height."""
    with np.errstate(divide="ignore"):
        peak = np.log(weights) - np.log(sigma) - _HALF_LOG_TWO_PI
    *arrays, wide = np.broadcast_arrays(mu, sigma, peak, np.asarray(at, np.float64)[..., None])
    terms = np.stack(arrays, axis=-2, dtype=np.float64).reshape(-1, 3, wide.shape[-1])
    return wide.shape[:-1], np.ascontiguousarray(terms), wide[..., 0].flatten()


@jit
def _log_density(terms: Array, y: float) -> tuple:
    """log f(y), and a number with the sign of the slope of f."""
    top, total, slope = -np.inf, 0.0, 0.0
    for k in range(terms.shape[1]):
        if terms[2, k] > -np.inf:
            z = (y - terms[0, k]) / terms[1, k]
            height = terms[2, k] - 0.5 * z * z
            if height > top:
                shrink = math.exp(top - height)
                top, total, slope = height, total * shrink, slope * shrink
            share = math.exp(height - top)
            total += share
            slope -= share * z / terms[1, k]
    return (top + math.log(total) if total > 0 else np.nan), slope


@jit
def _surprises(terms: Array, y: Array, start: int, stop: int, out: Array) -> None:
    for point in range(start, stop):
        out[point] = -_log_density(terms[point], y[point])[0]


@jit
def _bisect(terms: Array, which: int, level: float, below: float, above: float) -> float:
    """The last point from `below` before the log density (0) or the slope (1) reaches `level`."""
    for _ in range(_HALVINGS):
        middle = 0.5 * (below + above)
        if _log_density(terms, middle)[which] >= level:
            above = middle
        else:
            below = middle
    return below


@jit
def _knots(terms: Array, level: float) -> list:
    """Points between which f is monotone. It is below the level at the first and the last."""
    mu, sigma = terms[0], terms[1]
    reach = sigma * (1 + np.sqrt(2 * np.maximum(terms[2] + math.log(mu.size) - level, 0.0)))
    knots = [(mu - reach).min()]
    y, last, rising = (mu - _STRIDE * sigma).min(), mu.max(), True
    while y <= last:
        nearest = np.inf
        for k in range(mu.size):
            nearest = min(nearest, max(sigma[k], abs(y - mu[k])))
        ahead = max(y + _STRIDE * nearest, np.nextafter(y, np.inf))
        if (_log_density(terms, ahead)[1] >= 0) != rising:
            falls, rises = (ahead, y) if rising else (y, ahead)
            knots.append(_bisect(terms, 1, 0.0, falls, rises))
            rising = not rising
        y = ahead
    knots.append((mu + reach).max())
    return knots


@jit
def _crossings(terms: Array, level: float) -> list:
    knots = _knots(terms, level)
    heights = np.array([_log_density(terms, knot)[0] for knot in knots])
    found = []
    for i in range(len(knots) - 1):
        if heights[i] < level <= heights[i + 1]:
            found.append(_bisect(terms, 0, level, knots[i], knots[i + 1]))
        elif heights[i] >= level > heights[i + 1]:
            found.append(_bisect(terms, 0, level, knots[i + 1], knots[i]))
    if len(found) < 2:
        mode = knots[np.argmax(heights)]
        return [mode, mode]
    return found


@jit
def _level_sets(terms: Array, cutoff: Array, start: int, stop: int, ends: Array) -> None:
    for point in range(start, stop):
        own = np.ascontiguousarray(terms[point][:, terms[point, 2] > -np.inf])
        if own.shape[1] == 0 or math.isnan(cutoff[point]):
            continue
        found = [-np.inf, np.inf] if cutoff[point] == np.inf else _crossings(own, -cutoff[point])
        while len(found) > 2 * ends.shape[2]:
            gap = 1
            for i in range(3, len(found) - 1, 2):
                if found[i + 1] - found[i] < found[gap + 1] - found[gap]:
                    gap = i
            found.pop(gap)
            found.pop(gap)
        for i in range(len(found)):
            ends[i % 2, point, i // 2] = found[i]
