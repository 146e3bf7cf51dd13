"""A normal mixture's CDF on the scale of a standard normal, where it cannot saturate.

The terms lie along the last axis of `mu`, `sigma` and `weights` (None: equal), which broadcast.
Weights are normalised. A term with a NaN is left out. A row with no term left, or with an infinite
or negative parameter, gives NaN. A sigma of 0 is a point mass.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastuq._engine import mixture_cdf

# Stands in for a sigma of 0. Squares of z stay finite for any score of a sane size.
_LEAST_SIGMA = 1e-100
# A cutoff overshoots by this share of the log-odds. It is far more than the rounding error of
# `mixture_transform`, so a score that ties with the threshold is covered.
_MARGIN = 1e-11
_ROUNDING = 4 * np.finfo(np.float64).eps


def mixture_transform(
    mu: ArrayLike, sigma: ArrayLike, weights: ArrayLike | None, s: ArrayLike
) -> np.ndarray:
    """Φ⁻¹(F(s)), which is (s − mu) / sigma for one term."""
    shape, mu, sigma, weights, s = _rows(mu, sigma, weights, s)
    with np.errstate(all="ignore"):
        if mu.shape[1] == 1:
            return ((s - mu[:, 0]) / sigma[:, 0]).reshape(shape)
        odds = np.empty(len(s))
        mixture_cdf.log_odds(mu, sigma, weights, s, odds)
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
        mixture_cdf.solve(mu, sigma, weights, target, _MARGIN * (1 + np.abs(target)), lower, upper)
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
