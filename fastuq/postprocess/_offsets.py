"""Pooled fits in which each site has its own shift of the location, shrunk towards 0.

The shifts are random effects. A site with n cases keeps n / (n + k) of its mean error, where k is
the variance of errors within sites over the variance between them. An "error" is the Newton step
that the loss asks of the location, so censored cases count for what they say. Shifts and
coefficients are improved in turn.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.emos import Objective, Regression, Training, regress

_MOST_ROUNDS = 30
_REFIT_ROUNDS = 3
# A fit is settled when its shifts move by less than this share of the errors' deviation.
_SETTLED = 0.005


def regress_with_offsets(
    objective: Objective, data: Training, weights: Array | None, threads: int | None
) -> tuple[Regression, Array]:
    """`regress`, and the shifts as (fits, versions, sites). Refits keep the fit's k."""
    fits = len(data.obs)
    offsets, inverse_k = np.zeros((fits, 1, data.sites)), np.zeros((fits, 1, 1))
    moving = np.ones((fits, 1, 1), bool)
    fit = regress(objective, data, None, offsets, threads)
    for _ in range(_MOST_ROUNDS):
        sites = _Sites.of(fit)
        within, between = sites.variances(offsets)
        moving &= within > 0
        inverse_k = np.where(moving, np.maximum(between / within, 0), inverse_k)
        step = sites.step(offsets, inverse_k)
        moving &= sites.mean(step**2) > _SETTLED**2 * within
        if not moving.any():
            break
        offsets = np.where(moving, offsets + step, offsets)
        fit = regress(objective, data, None, offsets, threads)

    if weights is not None:
        offsets = offsets.repeat(1 + len(weights), axis=1)
        fit = regress(objective, data, weights, offsets, threads)
        for _ in range(_REFIT_ROUNDS):
            offsets[:, 1:] += _Sites.of(fit).step(offsets, inverse_k)[:, 1:]
            fit = regress(objective, data, weights, offsets, threads)

    # The shifts have taken up this share of the errors' variance on the past cases, and their own
    # noise adds as much on new ones.
    used = np.nan_to_num(sites.mean(inverse_k / (1 + sites.weight * inverse_k)))[..., 0]
    fit.coefficients[:, :, 1, 0] += np.arctanh(used)
    return fit, offsets


class _Sites(NamedTuple):
    """Sums over each site's cases, as (fits, versions, sites). See `fq_emos_site`."""

    weight: Array
    slope: Array
    squared_slope: Array
    curvature: Array

    @classmethod
    def of(cls, fit: Regression) -> _Sites:
        return cls(*(np.ascontiguousarray(fit.site_sums[n]) for n in cls._fields))

    def mean(self, values: Array) -> Array:
        """The mean over all cases of a value that each site has."""
        return _total(self.weight * values) / _total(self.weight)

    @property
    def case_curvature(self) -> Array:
        return _total(self.curvature) / _total(self.weight)

    def variances(self, offsets: Array) -> tuple[Array, Array]:
        """Within sites and between them, by one-way analysis of variance. NaN if unknown."""
        cases, sites = _total(self.weight), _total(self.weight > 0)
        mean_slope = self.slope / np.maximum(self.weight, 1)
        within = _total(self.squared_slope - self.slope * mean_slope) / (cases - sites)
        within /= self.case_curvature**2
        errors = offsets - mean_slope / self.case_curvature
        scatter = cases * self.mean((errors - self.mean(errors)) ** 2)
        between = (scatter - (sites - 1) * within) / (cases - self.mean(self.weight))
        return np.where((sites > 1) & (sites < cases), within, np.nan), between

    def step(self, offsets: Array, inverse_k: Array) -> Array:
        """Newton's step for the loss plus a penalty of k cases' curvature on each shift."""
        typical = self.case_curvature
        # Far from a site's optimum the CRPS is almost straight, and its curvature no guide.
        curvature = np.maximum(self.curvature, self.weight * typical)
        step = -(inverse_k * self.slope + typical * offsets) / (inverse_k * curvature + typical)
        return np.where(typical > 0, step, 0)


def _total(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)
