"""Exact measures of normal-inverse-gamma forecasts.

The variance is InvGamma(alpha, beta) and the mean is N(mu, variance / nu). The predictive is
Student's t with 2 alpha degrees of freedom, whose density goes as (1 + r²)^(-alpha - 1/2) for
r = (y - mu) / width and width² = 2 beta (1 + 1/nu).

The fields are 1-D float64 arrays of one length, finite, with nu, beta > 0 and alpha above
`least_alpha`. `family` is "energy" (with `exponent`), "gaussian" (with `gamma`), "squared_error" or
"log". SciPy and Numba load on first use.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array

# From here up, 14 terms of the asymptotic series of a log gamma ratio are exact to rounding.
_SERIES_FROM = 12.0
_SERIES_TERMS = 14


class Evidential(NamedTuple):
    mu: Array
    nu: Array
    alpha: Array
    beta: Array


def least_alpha(family: str, exponent: float, verb: str, estimator: str) -> float:
    """The alpha at or below which the result does not exist."""
    if family == "energy":
        return exponent / 2
    if family == "squared_error":
        return 0.5 if verb == "score" else 1.0
    return 1.0 if (family, verb, estimator) == ("log", "decompose", "pairwise") else 0.0


def decompose(
    p: Evidential,
    family: str,
    *,
    exponent: float = 1.0,
    gamma: Array | None = None,
    estimator: str = "pairwise",
) -> tuple[Array, Array]:
    """The aleatoric and epistemic parts."""
    if family == "log":
        return _log_parts(p, estimator)
    if family == "energy":
        aleatoric, epistemic = _energy_parts(p, exponent / 2)
    elif family == "gaussian":
        aleatoric, epistemic = _gaussian_parts(p, gamma)
    else:
        aleatoric = p.beta / (p.alpha - 1)
        epistemic = aleatoric / p.nu
    return aleatoric, 2 * epistemic if estimator == "pairwise" else epistemic


def entropy(
    p: Evidential, family: str, *, exponent: float = 1.0, gamma: Array | None = None
) -> Array:
    """The entropy of the predictive."""
    aleatoric, epistemic = decompose(p, family, exponent=exponent, gamma=gamma, estimator="bma")
    return aleatoric + epistemic


def score(
    p: Evidential,
    y: Array,
    family: str,
    *,
    exponent: float = 1.0,
    gamma: Array | None = None,
) -> Array:
    """The score of the predictive at `y`."""
    error = np.abs(y - p.mu)
    if family == "squared_error":
        return error**2
    width = np.sqrt(2 * p.beta) * np.sqrt(1 + 1 / p.nu)
    if family == "log":
        peak = np.log(width * np.sqrt(np.pi / p.alpha)) - _gamma_excess(p.alpha, 0.5)
        return peak + (p.alpha + 0.5) * _log1p_square(error / width)
    if family == "energy":
        distance = _energy_distance(p.alpha, exponent / 2, error, width)
    else:
        from fastuq._engine.variance_quadrature import gaussian_distance

        distance = gaussian_distance(_plain(p.alpha), (width / gamma) ** 2, error / gamma)
    return distance - entropy(p, family, exponent=exponent, gamma=gamma)


def _energy_parts(p: Evidential, q: float) -> tuple[Array, Array]:
    """With q half the exponent, total / aleatoric is a ratio of gamma functions."""
    rest = p.alpha - q
    aleatoric = 0.5 * _central_moment(rest, q, 2 * np.sqrt(p.beta))
    log_ratio = q * np.log1p(1 / p.nu) + (_gamma_excess(2 * rest, q) - _gamma_excess(rest, q))
    return aleatoric, aleatoric * np.expm1(log_ratio)


def _central_moment(rest: Array, q: float, width: Array) -> Array:
    """E|T|^(2q) for a centred Student t of this width, with alpha = rest + q."""
    normal = math.gamma(q + 0.5) / math.sqrt(math.pi)
    return normal * (width / np.sqrt(rest)) ** (2 * q) * np.exp(-_gamma_excess(rest, q))


def _energy_distance(alpha: Array, q: float, error: Array, width: Array) -> Array:
    """E|T - y|^(2q)."""
    rest, r = alpha - q, error / width
    central = _central_moment(rest, q, width)
    if q == 0.5:
        from scipy.special import stdtr

        inside = 1 - 2 * stdtr(2 * alpha, -r * np.sqrt(2 * alpha))
        return error * inside + central * np.exp(-rest * _log1p_square(r))
    from fastuq._engine.variance_quadrature import student_moment

    ratio = student_moment(rest, q, r)
    return np.where(np.isinf(ratio), error ** (2 * q), central * ratio)


def _gaussian_parts(p: Evidential, gamma: Array | None) -> tuple[Array, Array]:
    from fastuq._engine.variance_quadrature import gaussian_halves

    k = 2 * (np.sqrt(p.beta) / gamma) ** 2
    aleatoric, total = gaussian_halves(_plain(p.alpha), k, 1 + 1 / p.nu)
    return aleatoric, np.maximum(total - aleatoric, 0)  # Only rounding can make it negative.


def _log_parts(p: Evidential, estimator: str) -> tuple[Array, Array]:
    from scipy.special import digamma

    alpha = p.alpha
    aleatoric = 0.5 * (math.log(2 * math.pi * math.e) + np.log(p.beta) - digamma(alpha))
    if estimator == "pairwise":
        return aleatoric, 0.5 * (1 + (2 * alpha - 1) / p.nu) / (alpha - 1)
    # The t's entropy less the aleatoric part, with the terms of order 1 cancelled by hand.
    shape = 0.25 / alpha - _gamma_excess(alpha, 0.5) + (alpha + 0.5) * _half_excess_slope(alpha)
    return aleatoric, 0.5 * np.log1p(1 / p.nu) + shape + 0.5 * (digamma(alpha) - np.log(alpha))


def _gamma_excess(x: Array, q: float) -> Array:
    """log(Γ(x + q) / (Γ(x) x^q)), which tends to 0 as x grows."""
    from scipy.special import gammaln

    result = np.polyval(_excess_series(q), 1 / np.maximum(x, _SERIES_FROM))
    small = x < _SERIES_FROM
    result[small] = gammaln(x[small] + q) - gammaln(x[small]) - q * np.log(x[small])
    return result


def _half_excess_slope(x: Array) -> Array:
    """The derivative of `_gamma_excess(x, 0.5)`."""
    from scipy.special import digamma

    inverse = 1 / np.maximum(x, _SERIES_FROM)
    series = -(inverse**2) * np.polyval(np.polyder(_excess_series(0.5)), inverse)
    return np.where(x < _SERIES_FROM, digamma(x + 0.5) - digamma(x) - 0.5 / x, series)


@functools.lru_cache(maxsize=16)
def _excess_series(q: float) -> Array:
    """Coefficients of powers of 1/x, highest first, from Bernoulli polynomials (DLMF 5.11.8)."""
    from fractions import Fraction

    bernoulli = [Fraction(1)]
    series = [0.0]
    for n in range(2, _SERIES_TERMS + 2):
        bernoulli.append(-sum(math.comb(n, k) * b for k, b in enumerate(bernoulli)) / Fraction(n))
        rise = sum(math.comb(n, k) * b * Fraction(q) ** (n - k) for k, b in enumerate(bernoulli))
        series.append((-1) ** n * float(rise) / (n * (n - 1)))
    return np.array(series[::-1])


def _log1p_square(r: Array) -> Array:
    """log(1 + r²) for r ≥ 0, without overflow."""
    return np.log1p(np.minimum(r, 1e100) ** 2) + 2 * np.log(np.maximum(r / 1e100, 1))


def _plain(values: Array) -> Array:
    """A contiguous, writable copy, so that Numba compiles each kernel for one array type."""
    return np.array(values, dtype=np.float64)
