"""The log-odds log(F / (1 − F)) of a normal mixture's CDF, and its inverse.

The log-odds keep their relative accuracy in both tails, where F itself rounds to 0 or 1. Arrays
are (row, term); every sigma is positive, and a term that is to be ignored has weight 0.
"""

from __future__ import annotations

import math

import numpy as np

from fastuq._engine.jit import jit

_ROOT_HALF = math.sqrt(0.5)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# Below this a tail's plain sum nears the subnormal numbers, and logarithms take over.
_SMALLEST_SUM = 1e-280
# From here the series of `_mills_ratio` is exact to rounding: its next term is under 1e-17.
_SERIES_FROM = 30.0
_MOST_STEPS = 200


@jit
def log_odds(
    mu: np.ndarray, sigma: np.ndarray, weights: np.ndarray, s: np.ndarray, out: np.ndarray
) -> None:
    """The log-odds at each `s`."""
    for r in range(len(s)):
        out[r] = _evaluate(mu[r], sigma[r], weights[r], s[r])[0] if math.isfinite(s[r]) else s[r]


@jit
def solve(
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
