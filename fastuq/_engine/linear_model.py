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

from fastuq._base.arrays import Array
from fastuq._engine.binding import check_status, ffi, isa_index, lib
from fastuq._engine.jit import jit

ROUNDS = 8
FLOOR = 0.05
FEWEST_ROWS = 3
# A column that varies by less than this share of its mean holds only rounding error.
CONSTANT_BELOW = 1e-12


def shapes(count: int, terms: int) -> dict[str, tuple[int, ...]]:
    """The arrays of `count` fitted models, in the order in which `predict` takes them."""
    vectors = dict.fromkeys(["center", "spread", "mean", "scale"], (count, terms))
    return {**vectors, "root": (count, terms * (terms + 1) // 2)}


def fit(features: Array, scores: Array, models: dict[str, Array]) -> None:
    """Fit each calibration, from (calibration, feature, row) and (calibration, row).

    Of `models`, "center" and "spread" receive the mean and standard deviation (0 if constant) of
    each feature and then the score, "mean" b, "scale" g, and "root" the lower triangle of L⁻¹ by
    rows. Rows with a value that is not finite are skipped. With too few left, nothing is written.
    """
    count, width, rows = features.shape
    arrays = {"features": features, "scores": scores, **models}
    wanted = {"features": features.shape, "scores": (count, rows), **shapes(count, width + 1)}
    for name, shape in wanted.items():
        array = arrays[name]
        if (array.shape, array.dtype) != (shape, np.float64) or not array.flags.carray:
            raise ValueError(f"{name} must be a contiguous float64 array of shape {shape}")
    job = {name: ffi.from_buffer("double[]", array) for name, array in arrays.items()}
    job |= {"count": count, "width": width, "rows": rows, "rounds": ROUNDS}
    job |= {"fewest_rows": FEWEST_ROWS, "least_scale": FLOOR, "constant_below": CONSTANT_BELOW}
    check_status(lib.fq_fit_linear(isa_index(), ffi.new("fq_linear_job *", job)))


@jit
def predict(
    features: Array,
    center: Array,
    spread: Array,
    mean: Array,
    scale: Array,
    root: Array,
    mu: Array,
    sigma: Array,
) -> None:
    """The predictive mean and standard deviation at (calibration, feature, row), in score units."""
    count, width, rows = features.shape
    design = np.ones((width + 1, rows))
    line = np.empty(rows)
    for c in range(count):
        for j in range(width):
            middle = center[c, j]
            inverse = 1.0 / spread[c, j] if spread[c, j] > 0.0 else 0.0
            for r in range(rows):
                design[j + 1, r] = (features[c, j, r] - middle) * inverse
        _combine(design, scale, c, 0, width + 1, line)
        for r in range(rows):
            sigma[c, r] = max(line[r], FLOOR) ** 2
        for i in range(width + 1):
            _combine(design, root, c, i * (i + 1) // 2, i + 1, line)
            for r in range(rows):
                sigma[c, r] += line[r] * line[r]
        _combine(design, mean, c, 0, width + 1, line)
        middle = center[c, width]
        unit = spread[c, width] if spread[c, width] != 0.0 else 1.0
        for r in range(rows):
            mu[c, r] = middle + unit * line[r]
            sigma[c, r] = unit * math.sqrt(sigma[c, r])


@jit
def _combine(design: Array, weights: Array, c: int, first: int, count: int, out: Array) -> None:
    """out = weights[c, first : first + count] @ design[:count], summed in order."""
    out[:] = 0.0
    for j in range(count):
        weight = weights[c, first + j]
        for r in range(len(out)):
            out[r] += weight * design[j, r]
