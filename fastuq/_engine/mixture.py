"""A normal mixture's CDF on the scale of a standard normal, where it cannot saturate.

The terms lie along the last axis of `mu`, `sigma` and `weights` (None: equal), which broadcast.
Weights are normalised. A term with a NaN is left out. A row with no term left, or with an infinite
or negative parameter, gives NaN. A sigma of 0 is a point mass.

The loops work on the log-odds log(F / (1 − F)), which keep their relative accuracy in both tails.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastuq._engine.jit import jit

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


def mixture_transform(
    mu: ArrayLike, sigma: ArrayLike, weights: ArrayLike | None, s: ArrayLike
) -> np.ndarray:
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
) -> np.ndarray:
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


def _normal_cutoff(mu: np.ndarray, sigma: np.ndarray, t: np.ndarray) -> np.ndarray:
    offset = sigma * t
    slack = _ROUNDING * (np.abs(mu) + np.abs(offset))
    return mu + offset + np.where(np.isfinite(slack), slack, 0.0)


def _rows(
    mu: ArrayLike, sigma: ArrayLike, weights: ArrayLike | None, values: ArrayLike
) -> tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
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
def _log_odds(
    mu: np.ndarray, sigma: np.ndarray, weights: np.ndarray, s: np.ndarray, out: np.ndarray
) -> None:
    """The log-odds at each `s`."""
    for r in range(len(s)):
        out[r] = _evaluate(mu[r], sigma[r], weights[r], s[r])[0] if math.isfinite(s[r]) else s[r]


@jit
def _solve(
    mu: np.ndarray,
    sigma: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    margin: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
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
def _evaluate(
    mu: np.ndarray, sigma: np.ndarray, weights: np.ndarray, s: float
) -> tuple[float, float]:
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
    mu: np.ndarray, sigma: np.ndarray, weights: np.ndarray, s: float, side: float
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
