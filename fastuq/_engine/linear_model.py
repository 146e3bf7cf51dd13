"""Many small Bayesian ridge regressions, each with a scale that is linear in the features.

With the score s and the features x standardised, and a 1 put before x,

    s ~ N(x'b, scale²),   scale = max(x'g, FLOOR),   b ~ N(0, I).

Each round weights the rows by W = 1 / scale², takes b as the posterior mean, and regresses
√(π/2) |s − x'b|, whose expectation is the scale, on x to get g. Both regressions share the
precision X'WX + I = LL'. The predictive variance is scale² + |L⁻¹x|².
"""

from __future__ import annotations

import math

import numpy as np

from fastuq._engine.dot import LANES, combine_rows, dot_rows, weighted_gram
from fastuq._engine.jit import jit

ROUNDS = 8
FLOOR = 0.05
FEWEST_ROWS = 3
# A column that varies by less than this share of its mean holds only rounding error.
CONSTANT_BELOW = 1e-12
_SIGMA_PER_ABSOLUTE = math.sqrt(math.pi / 2)


@jit
def fit(
    features: np.ndarray,
    scores: np.ndarray,
    center: np.ndarray,
    spread: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    root: np.ndarray,
) -> None:
    """Fit each calibration, from (calibration, feature, row) and (calibration, row).

    `center` and `spread` receive the mean and standard deviation (0 if constant) of each feature
    and then the score, `mean` b, `scale` g, and `root` the lower triangle of L⁻¹ by rows. Rows with
    a value that is not finite are skipped. With too few left, the outputs stay as they are.
    """
    count, width, rows = features.shape
    terms, padded = width + 1, _padded(rows)
    design = np.empty((terms + 1, padded))  # Ones, features, score; 0 in the padding.
    weights = np.empty((2, padded))
    line = np.empty((1, padded))
    factor = np.empty((terms + 1, terms + 1))  # The last line takes X'Ws.
    for c in range(count):
        n = _gather(features[c], scores[c], design, line)
        if n < FEWEST_ROWS:
            continue
        _standardise(design, n, c, center, spread)
        _regress(design, _padded(n), weights, line, factor, c, mean, scale)
        for i in range(terms):
            for j in range(i + 1):
                root[c, i * (i + 1) // 2 + j] = factor[i, j]


@jit
def _padded(n: int) -> int:
    return (n + LANES - 1) // LANES * LANES


@jit
def _gather(features: np.ndarray, scores: np.ndarray, design: np.ndarray, line: np.ndarray) -> int:
    """Copy one calibration's complete rows to the front of `design`, and count them."""
    terms, rows = len(features) + 1, len(scores)
    for r in range(rows):
        design[terms, r] = scores[r]
        line[0, r] = 0.0 * scores[r]  # NaN unless the value is finite.
    for j in range(len(features)):
        for r in range(rows):
            design[j + 1, r] = features[j, r]
            line[0, r] += 0.0 * features[j, r]
    n = 0
    for r in range(rows):
        n += line[0, r] == 0.0
    if n < rows:
        n = 0
        for r in range(rows):
            if line[0, r] == 0.0:
                for j in range(terms):
                    design[j + 1, n] = design[j + 1, r]
                n += 1
    for r in range(n):
        design[0, r] = 1.0
    for j in range(terms + 1):
        for r in range(n, _padded(n)):
            design[j, r] = 0.0
    return n


@jit
def _standardise(
    design: np.ndarray, n: int, c: int, center: np.ndarray, spread: np.ndarray
) -> None:
    length = _padded(n)
    for j in range(1, design.shape[0]):
        first = design[j, 0]  # Subtracting it first makes the mean of a constant exact.
        for r in range(n):
            design[j, r] -= first
        shift = dot_rows(design, 0, design, j, length) / n
        for r in range(n):
            design[j, r] -= shift
        deviation = math.sqrt(dot_rows(design, j, design, j, length) / n)
        varies = deviation > CONSTANT_BELOW * abs(first + shift)
        center[c, j - 1] = first + shift
        spread[c, j - 1] = deviation if varies else 0.0
        inverse = 1.0 / deviation if varies else 0.0
        for r in range(n):
            design[j, r] *= inverse


@jit
def _regress(
    design: np.ndarray,
    length: int,
    weights: np.ndarray,
    line: np.ndarray,
    factor: np.ndarray,
    c: int,
    mean: np.ndarray,
    scale: np.ndarray,
) -> None:
    terms = len(factor) - 1
    for j in range(terms):
        scale[c, j] = 1.0 if j == 0 else 0.0
    for _ in range(ROUNDS):
        combine_rows(design, length, scale, c, line)
        for r in range(length):
            sigma = max(line[0, r], FLOOR)
            weights[0, r] = 1.0 / (sigma * sigma)
        weighted_gram(design, length, weights, factor)
        for i in range(terms):
            factor[i, i] += 1.0
            mean[c, i] = factor[terms, i]
        _invert_cholesky(factor, terms)
        _solve(factor, mean, c)
        combine_rows(design, length, mean, c, line)
        for r in range(length):
            line[0, r] = weights[0, r] * abs(design[terms, r] - line[0, r])
        for i in range(terms):
            scale[c, i] = _SIGMA_PER_ABSOLUTE * dot_rows(design, i, line, 0, length)
        _solve(factor, scale, c)


@jit
def _invert_cholesky(a: np.ndarray, terms: int) -> None:
    """Replace the lower triangle of LL' by L⁻¹."""
    for i in range(terms):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k]
            # The prior keeps every pivot at 1 or more, but for rounding.
            a[i, j] = rest * a[j, j] if j < i else 1.0 / math.sqrt(max(rest, 1.0))
    for i in range(terms):
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total += a[i, k] * a[k, j]
            a[i, j] = -total * a[i, i]


@jit
def _solve(root: np.ndarray, vectors: np.ndarray, c: int) -> None:
    """Multiply `vectors[c]` by root' root."""
    terms = vectors.shape[1]
    for i in range(terms - 1, -1, -1):
        total = 0.0
        for j in range(i + 1):
            total += root[i, j] * vectors[c, j]
        vectors[c, i] = total
    for j in range(terms):
        total = 0.0
        for i in range(j, terms):
            total += root[i, j] * vectors[c, i]
        vectors[c, j] = total


@jit
def predict(
    features: np.ndarray,
    center: np.ndarray,
    spread: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    root: np.ndarray,
    mu: np.ndarray,
    sigma: np.ndarray,
) -> None:
    """The predictive mean and standard deviation at (calibration, feature, row), in score units."""
    count, width, rows = features.shape
    design = np.ones((width + 1, _padded(rows)))
    line = np.empty((1, _padded(rows)))
    for c in range(count):
        for j in range(width):
            middle = center[c, j]
            inverse = 1.0 / spread[c, j] if spread[c, j] > 0.0 else 0.0
            for r in range(rows):
                design[j + 1, r] = (features[c, j, r] - middle) * inverse
        combine_rows(design, rows, scale, c, line)
        for r in range(rows):
            sigma[c, r] = max(line[0, r], FLOOR) ** 2
        _add_epistemic(design, root, c, line, sigma)
        combine_rows(design, rows, mean, c, line)
        middle = center[c, width]
        unit = spread[c, width] if spread[c, width] != 0.0 else 1.0
        for r in range(rows):
            mu[c, r] = middle + unit * line[0, r]
            sigma[c, r] = unit * math.sqrt(sigma[c, r])


@jit
def _add_epistemic(
    design: np.ndarray, root: np.ndarray, c: int, line: np.ndarray, variance: np.ndarray
) -> None:
    terms, rows = len(design), variance.shape[1]
    for i in range(terms):
        for r in range(rows):
            line[0, r] = 0.0
        for j in range(i + 1):
            entry = root[c, i * (i + 1) // 2 + j]
            for r in range(rows):
                line[0, r] += entry * design[j, r]
        for r in range(rows):
            variance[c, r] += line[0, r] * line[0, r]
