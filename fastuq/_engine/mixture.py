"""Normal mixtures: their CDF on the scale of a standard normal, where it cannot saturate, and the
sets on which their density is highest.

The terms lie along the last axis of `mu`, `sigma` and `weights` (None: equal), which broadcast.
For the CDF, weights are normalised and a term with a NaN is left out. A row with no term left, or
with an infinite or negative parameter, gives NaN. A sigma of 0 is a point mass. Its loops work on
the log-odds log(F / (1 − F)), which keep their relative accuracy in both tails.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit
from fastuq._engine.threads import run_ranges

# Stands in for a sigma of 0. Squares of z stay finite for any score of a sane size.
_LEAST_SIGMA = 1e-100
# A cutoff overshoots by this share of the log-odds. It is far more than the rounding error of
# `mixture_transform`, so a score that ties with the threshold is covered.
_MARGIN = 1e-11
_ROUNDING = 4 * np.finfo(np.float64).eps
_ROOT_HALF = math.sqrt(0.5)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# Below this a tail's plain sum nears the subnormal numbers, and logarithms take over.
_SMALLEST_SUM = 1e-280
# From here the series of `_mills_ratio` is exact to rounding: its next term is under 1e-17.
_SERIES_FROM = 30.0
_MOST_STEPS = 200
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


def mixture_transform(
    mu: ArrayLike, sigma: ArrayLike, weights: ArrayLike | None, s: ArrayLike
) -> Array:
    """Φ⁻¹(F(s)), which is (s − mu) / sigma for one term."""
    shape, mu, sigma, weights, s = _rows(mu, sigma, weights, s)
    with np.errstate(all="ignore"):
        if mu.shape[1] == 1:
            return ((s - mu[:, 0]) / sigma[:, 0]).reshape(shape)
        odds = np.empty(len(s))
        _log_odds(mu, sigma, weights, s, odds)
        distance = -special.ndtri_exp(special.log_expit(-np.abs(odds)))
        return np.copysign(distance, odds).reshape(shape)


def mixture_cutoff(
    mu: ArrayLike, sigma: ArrayLike, weights: ArrayLike | None, t: ArrayLike
) -> Array:
    """F⁻¹(Φ(t)), rounded up so that `mixture_transform(s) <= t` implies `s <= cutoff`."""
    shape, mu, sigma, weights, t = _rows(mu, sigma, weights, t)
    with np.errstate(all="ignore"):
        if mu.shape[1] == 1:
            return _normal_cutoff(mu[:, 0], sigma[:, 0], t).reshape(shape)
        # The root lies between the least and the greatest of the terms' own quantiles.
        beyond = np.where(np.isfinite(t), t + 10 * _MARGIN * (1 + np.abs(t)), t)
        lower = np.fmin.reduce(mu + sigma * t[:, None], axis=1)
        upper = np.fmax.reduce(_normal_cutoff(mu, sigma, beyond[:, None]), axis=1)
        target = special.log_ndtr(t) - special.log_ndtr(-t)
        _solve(mu, sigma, weights, target, _MARGIN * (1 + np.abs(target)), lower, upper)
        return upper.reshape(shape)


def _normal_cutoff(mu: Array, sigma: Array, t: Array) -> Array:
    offset = sigma * t
    slack = _ROUNDING * (np.abs(mu) + np.abs(offset))
    return mu + offset + np.where(np.isfinite(slack), slack, 0.0)


def _rows(
    mu: ArrayLike, sigma: ArrayLike, weights: ArrayLike | None, values: ArrayLike
) -> tuple[tuple[int, ...], Array, Array, Array, Array]:
    """The result's shape, and (row, term) copies. Unused terms have weight 0 and a NaN mean."""
    given = [mu, sigma, 1.0 if weights is None else weights, np.asarray(values)[..., None]]
    *terms, column = np.broadcast_arrays(*given)
    shape, count = column.shape[:-1], column.shape[-1]
    m, sd, w = (np.array(term, np.float64, order="C").reshape(-1, count) for term in terms)
    v = np.array(column[..., 0], np.float64, order="C").reshape(-1)
    used = np.isfinite(m) & (sd >= 0) & (sd < np.inf) & (w > 0) & (w < np.inf)
    if not used.all():
        invalid = ~(used | np.isnan(m) | np.isnan(sd) | np.isnan(w) | (w == 0))
        v[invalid.any(axis=1) | ~used.any(axis=1)] = np.nan
        m[~used], w[~used] = np.nan, 0.0
    return shape, m, np.maximum(sd, _LEAST_SIGMA, out=sd), w, v


@jit
def _log_odds(mu: Array, sigma: Array, weights: Array, s: Array, out: Array) -> None:
    """The log-odds at each `s`."""
    for r in range(len(s)):
        out[r] = _evaluate(mu[r], sigma[r], weights[r], s[r])[0] if math.isfinite(s[r]) else s[r]


@jit
def _solve(
    mu: Array,
    sigma: Array,
    weights: Array,
    target: Array,
    margin: Array,
    lower: Array,
    upper: Array,
) -> None:
    """Lower each `upper` until its log-odds exceed `target` by one to three times `margin`.

    Newton steps, with bisection when one leaves the bracket or fails to halve the step before
    last. Where the CDF jumps across that window, the result is the bracket's upper end.
    """
    for r in range(len(target)):
        low, high = lower[r], upper[r]
        if not (math.isfinite(high - low) and math.isfinite(target[r])):
            continue
        s, step, earlier = low + 0.5 * (high - low), math.inf, math.inf
        for _ in range(_MOST_STEPS):
            value, slope = _evaluate(mu[r], sigma[r], weights[r], s)
            excess = value - (target[r] + 2.0 * margin[r])
            if excess >= -margin[r]:
                high = s
                if excess <= margin[r]:
                    break
            else:
                low = s
            following = s - excess / slope
            if not (low < following < high and abs(following - s) < 0.5 * earlier):
                following = low + 0.5 * (high - low)
                if not low < following < high:
                    break
            s, step, earlier = following, abs(following - s), step
        upper[r] = high


@jit
def _evaluate(mu: Array, sigma: Array, weights: Array, s: float) -> tuple[float, float]:
    """The log-odds at `s`, and their derivative."""
    below = above = density = 0.0
    for k in range(len(mu)):
        if weights[k] > 0.0:
            z = (s - mu[k]) / sigma[k]
            tail = 0.5 * math.erfc(abs(z) * _ROOT_HALF)
            below += weights[k] * (tail if z < 0.0 else 1.0 - tail)
            above += weights[k] * (1.0 - tail if z < 0.0 else tail)
            density += weights[k] * math.exp(-0.5 * z * z) / sigma[k]
    if min(below, above) > _SMALLEST_SUM:
        return math.log(below / above), density / _ROOT_TWO_PI * (1.0 / below + 1.0 / above)
    side = 1.0 if above < below else -1.0
    log_tail, slope = _far_tail(mu, sigma, weights, s, side)
    return side * (math.log(max(below, above)) - log_tail), slope


@jit
def _far_tail(
    mu: Array, sigma: Array, weights: Array, s: float, side: float
) -> tuple[float, float]:
    """Log of the mass above `s` (below for side −1) by log-sum-exp, and density over mass."""
    largest, mass, density = -math.inf, 0.0, 0.0
    for k in range(len(mu)):
        if weights[k] > 0.0:
            z = side * (s - mu[k]) / sigma[k]
            log_density = -0.5 * z * z - math.log(_ROOT_TWO_PI)
            if z < _SERIES_FROM:
                log_mass = math.log(0.5 * math.erfc(z * _ROOT_HALF))
                hazard = math.exp(log_density - log_mass)
            else:
                hazard = 1.0 / _mills_ratio(z)
                log_mass = log_density - math.log(hazard)
            term = math.log(weights[k]) + log_mass
            if term > largest:
                shrink = math.exp(largest - term)
                largest, mass, density = term, mass * shrink, density * shrink
            if term > -math.inf:
                share = math.exp(term - largest)
                mass += share
                density += share * hazard / sigma[k]
    return largest + math.log(mass), density / mass


@jit
def _mills_ratio(z: float) -> float:
    """(1 − Φ(z)) / φ(z) = (1 − 1/z² + 3/z⁴ − 15/z⁶ + ...) / z, for large z."""
    series = 1.0
    for odd in range(15, 0, -2):
        series = 1.0 - odd * series / (z * z)
    return series / z
