"""Many small regressions of the centre and the scale of a forecast's errors.

    error ≈ offset + slope × mean,   mean |residual| ≈ base + a × spread + b × room.

`room` is how much farther the forecast's mean is from a bound than the nearest of the fit's means.
Each round weights the rows by 1 / scale², and solves both regressions by least squares. The three
weights of the scale are never negative.
"""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit, jit_sum

_ROUNDS, _SWEEPS = 3, 6
# Residuals are cut at this many scales, which limits the harm of a wrong observation.
_MOST_RESIDUAL = 10.0
# `base` is at least this share of the mean error.
_LEAST_BASE = 0.01
# The three terms of the scale are drawn towards equal shares, as strongly as by this many rows.
_PRIOR_ROWS = 10.0
# The slope has a normal prior of this precision. It is also halved where it is only this many
# standard errors from 0.
_SLOPE_PRECISION, _DOUBTFUL_SLOPE = 25.0, 2.0
# The scale goes on growing up to this multiple of the largest spread and room that were seen.
_REACH = 3.0


@jit
def fit(table: Array, large: Array, models: Array) -> None:
    """Write each fit's row of `models`, with a scale whose mean over the fit's rows is 1.

    `table` is (fits, 4, rows): the errors, means, spreads and distances from a bound. Rows with a
    value that is not finite are skipped. `large` is a large error of each fit that is no outlier.
    A fit at which it is not above 0 is left as it was.

    A model is offset, slope, base, a and b; then the least and the largest mean, the largest spread
    that it holds for, the least distance from a bound, and the largest room that it holds for.
    """
    kept = np.empty(table.shape[1:])
    for i in range(len(table)):
        rows = 0
        low = nearest = np.inf
        high = widest = farthest = -np.inf
        for r in range(table.shape[2] if large[i] > 0 else 0):
            error, mean = table[i, 0, r], table[i, 1, r]
            spread, distance = table[i, 2, r], table[i, 3, r]
            if abs(error + mean + spread) < np.inf:
                kept[0, rows], kept[1, rows] = error, mean
                kept[2, rows], kept[3, rows] = spread, distance
                low, high, widest = min(low, mean), max(high, mean), max(widest, spread)
                nearest, farthest = min(nearest, distance), max(farthest, distance)
                rows += 1
        if rows:
            models[i, 5], models[i, 6], models[i, 7] = low, high, _REACH * widest
            models[i, 8], models[i, 9] = nearest, _REACH * (farthest - nearest)
            _regress(kept, rows, large[i], models[i])


@jit_sum
def _regress(table: Array, rows: int, large: float, model: Array) -> None:
    """Fill the first five entries of `model`. Overwrites `table` with centred and scaled values."""
    error, x, u, v = table[0], table[1], table[2], table[3]
    low, nearest = model[5], model[8]
    mean_error = middle = mean_u = mean_v = 0.0
    for r in range(rows):
        x[r], v[r] = x[r] - low, v[r] - nearest
        mean_error += min(abs(error[r]), _MOST_RESIDUAL * large)
        middle, mean_u, mean_v = middle + x[r], mean_u + u[r], mean_v + v[r]
    # From here on the errors, the spreads u and the rooms v have a mean size of 1, or are all 0.
    unit, middle = mean_error / rows, middle / rows
    per_u, per_v = rows / mean_u if mean_u > 0 else 0.0, rows / mean_v if mean_v > 0 else 0.0
    has_u, has_v, per_error = 1.0 * (mean_u > 0), 1.0 * (mean_v > 0), 1 / unit
    for r in range(rows):
        error[r], x[r] = error[r] * per_error, (x[r] - middle) * per_error
        u[r], v[r] = u[r] * per_u, v[r] * per_v

    offset = slope = 0.0
    base, a, b = 1 / 3, has_u / 3, has_v / 3
    for _ in range(_ROUNDS):
        # Sums of weighted products. e stands for the residual, and s for its size.
        w = wx = wxx = we = wex = wu = wv = wuu = wuv = wvv = ws = wsu = wsv = 0.0
        for r in range(rows):
            scale = base + a * u[r] + b * v[r]
            weight, most = 1 / (scale * scale), _MOST_RESIDUAL * scale
            e = weight * min(max(error[r] - offset - slope * x[r], -most), most)
            w, wx, wxx = w + weight, wx + weight * x[r], wxx + weight * x[r] * x[r]
            we, wex = we + e, wex + e * x[r]
            wu, wv = wu + weight * u[r], wv + weight * v[r]
            wuu, wvv = wuu + weight * u[r] * u[r], wvv + weight * v[r] * v[r]
            wuv += weight * u[r] * v[r]
            ws, wsu, wsv = ws + abs(e), wsu + abs(e) * u[r], wsv + abs(e) * v[r]

        information = max(wxx - wx * wx / w, 0.0)
        evidence = wex - wx * we / w + information * slope
        shrunk = 0.0
        if information > 0 and evidence != 0:
            doubt = (_DOUBTFUL_SLOPE * information / evidence) ** 2
            shrunk = evidence / (information + _SLOPE_PRECISION + doubt)
        offset, slope = offset + (we - (shrunk - slope) * wx) / w, shrunk

        prior = _PRIOR_ROWS / (base + a + b) ** 2
        pull = prior * (base + a + b) / 3
        for _ in range(_SWEEPS):
            base = max((ws + pull - a * wu - b * wv) / (w + prior), _LEAST_BASE)
            a = has_u * max((wsu + pull - base * wu - b * wuv) / (wuu + prior), 0.0)
            b = has_v * max((wsv + pull - base * wv - a * wuv) / (wvv + prior), 0.0)
    total = base + a + b
    model[0], model[1] = offset * unit - slope * (low + middle), slope
    model[2], model[3], model[4] = base / total, a * per_u / total, b * per_v / total
