"""The variogram score of one ensemble of vectors whose components have weights."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit
from fastuq._engine.threads import run_ranges


def weighted_variogram(
    x: Array, shares: Array, y: Array, weights: Array, p: float, fair: float, threads: int | None
) -> float:
    """Σ w_i w_j (E|X_i − X_j|^p − |y_i − y_j|^p)² over ordered pairs, for `x` as (member, i).

    `shares` are the members' weights. Under `fair`, the mean's sampling variance is taken off.
    """
    x, sums, overlap = np.ascontiguousarray(x), np.empty(y.size), float(shares @ shares)
    excess = fair * overlap / (1 - overlap) if fair else 0.0
    run_ranges(
        lambda start, stop: _earlier_pairs(
            x, shares, y, weights, p, excess, start, sums[start:stop]
        ),
        y.size,
        item_ns=x.size / 2,
        threads=threads,
    )
    return 2 * float(sums.sum())


@jit
def _power(distance: float, p: float) -> float:
    return np.sqrt(distance) if p == 0.5 else distance if p == 1 else distance**p


@jit
def _earlier_pairs(
    x: Array, shares: Array, y: Array, w: Array, p: float, excess: float, start: int, sums: Array
) -> None:
    """For each component from `start`, the sum over its pairs with those before it."""
    observed, mean, square = np.empty(y.size), np.empty(y.size), np.empty(y.size)
    for i in range(start, start + len(sums)):
        for j in range(i):
            observed[j], mean[j], square[j] = _power(abs(y[i] - y[j]), p), 0.0, 0.0
        for member in range(len(x)):
            row, own, share = x[member], x[member, i], shares[member]
            for j in range(i):
                error = _power(abs(own - row[j]), p) - observed[j]
                mean[j] += share * error
                square[j] += share * error * error
        total = 0.0
        for j in range(i):
            total += w[j] * (mean[j] ** 2 - excess * (square[j] - mean[j] ** 2))
        sums[i - start] = w[i] * total
