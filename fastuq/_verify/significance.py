"""Confidence intervals for the ratio of two models' scores, allowing for correlated starts."""

from __future__ import annotations

import numpy as np

from fastuq._core.arrays import Array

FEWEST_STARTS = 10
"""Fewer starts than this say too little about their correlation, and give no interval."""
_HIGHEST_CORRELATION = 0.98


def ratio_factor(scores: Array, reference: Array, present: Array, confidence: float) -> Array:
    """The factor by which the ratio Σ scores / Σ reference may be off. NaN with too few starts.

    The arrays broadcast, with the starts in order on their last axis. `scores` and `reference` are
    each start's weighted sums, and `present` marks the starts that have cases. The starts of one
    day are given as one.

    To first order, the error of the ratio's logarithm is the sum of a paired series: each start's
    share of the scores less its share of the reference. That series is taken as AR(1). Its lag-one
    correlation r, raised by (1 + 3r) / n against the bias of short series, leaves
    n (1 − r) / (1 + r) independent starts. Student's interval takes half of their degrees of
    freedom, since r is uncertain as well as the variance.
    """
    from scipy.special import stdtrit

    scores, reference, present = np.broadcast_arrays(scores, reference, present)
    starts = present.sum(axis=-1)
    with np.errstate(all="ignore"):
        shares = [sums / sums.sum(axis=-1, keepdims=True) for sums in (scores, reference)]
        residuals = np.where(scores.any(axis=-1, keepdims=True), shares[0] - shares[1], 0)
        if not present.all():  # Close the gaps, so that each start follows the last one with cases.
            residuals = np.take_along_axis(residuals, np.argsort(~present, stable=True), axis=-1)
        squares = (residuals**2).sum(axis=-1)
        lagged = (residuals[..., 1:] * residuals[..., :-1]).sum(axis=-1)
        correlation = lagged / np.where(squares > 0, squares, 1)
        correlation = np.clip(correlation + (1 + 3 * correlation) / starts, 0, _HIGHEST_CORRELATION)
        freedom = np.maximum(starts * (1 - correlation) / (1 + correlation) - 1, 1)
        error = np.sqrt(squares * starts / freedom)
        factor = np.exp(stdtrit(np.maximum(freedom / 2, 1), (1 + confidence) / 2) * error)
    return np.where(starts >= FEWEST_STARTS, factor, np.nan)
