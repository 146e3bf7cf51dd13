"""Confidence intervals for the ratio of two models' scores, allowing for correlated init times."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array

FEWEST_STARTS = 10
"""Fewer init times than this say too little about their correlation, and give no interval."""
_HIGHEST_CORRELATION = 0.98


def ratio_factor(scores: Array, reference: Array, present: Array, confidence: float) -> Array:
    """The factor by which the ratio Σ scores / Σ reference may be off. NaN with too few init times.

    The arrays broadcast, with the init times in order on their last axis. `scores` and `reference`
    are each init time's weighted sums, and `present` marks the init times that have cases. The init
    times of one day are given as one.

    To first order, the error of the ratio's logarithm is the sum of a paired series: each init
    time's share of the scores less its share of the reference. Two methods say how far that sum may
    be off, one for quick correlation and one for slow, and the wider interval is taken.
    """
    scores, reference, present = np.broadcast_arrays(scores, reference, present)
    starts, level = present.sum(axis=-1), (1 + confidence) / 2
    with np.errstate(all="ignore"):
        shares = [sums / sums.sum(axis=-1, keepdims=True) for sums in (scores, reference)]
        residuals = np.where(scores.any(axis=-1, keepdims=True), shares[0] - shares[1], 0)
        if not present.all():  # Close the gaps, so that each start follows the last one with cases.
            residuals = np.take_along_axis(residuals, np.argsort(~present, stable=True), axis=-1)
        margins = (
            _lag_one_margin(residuals, starts, level),
            _cosine_margin(residuals, starts, level),
        )
        return np.exp(np.maximum(*margins))


def _lag_one_margin(residuals: Array, starts: Array, level: float) -> Array:
    """The margin of error of the series' sum, if the series is AR(1). 0 if it shows no correlation.

    Its lag-one correlation r, raised by (1 + 3r) / n against the bias of short series, leaves
    n (1 − r) / (1 + r) independent init times. Student's interval takes half of their degrees of
    freedom, since r is uncertain as well as the variance.
    """
    from scipy.special import stdtrit

    squares = (residuals**2).sum(axis=-1)
    lagged = (residuals[..., 1:] * residuals[..., :-1]).sum(axis=-1)
    correlation = lagged / np.where(squares > 0, squares, 1)
    correlation = np.clip(correlation + (1 + 3 * correlation) / starts, 0, _HIGHEST_CORRELATION)
    freedom = np.maximum(starts * (1 - correlation) / (1 + correlation) - 1, 1)
    margin = stdtrit(np.maximum(freedom / 2, 1), level) * np.sqrt(squares * starts / freedom)
    return np.where(correlation > 0, margin, 0)


def _cosine_margin(residuals: Array, starts: Array, level: float) -> Array:
    """The same from the series' slowest swings, which noise from day to day cannot hide.

    The sums of the series times each of its n^⅓ slowest cosines vary about as much as its own sum
    does, and are nearly independent, so they give a Student interval. NaN with too few init times.
    """
    from scipy.special import stdtrit

    margin = np.full(np.shape(starts), np.nan)
    for length in np.unique(starts[starts >= FEWEST_STARTS]).tolist():
        terms, chosen = round(length ** (1 / 3)), starts == length
        phases = np.outer(np.arange(length) + 0.5, np.arange(1, terms + 1)) * np.pi / length
        swings = residuals[chosen, :length] @ np.cos(phases)
        margin[chosen] = stdtrit(terms, level) * np.sqrt(2 * (swings**2).mean(axis=-1))
    return margin
