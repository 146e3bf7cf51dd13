"""The loops of quadrature over distributions: where its panels lie, and the sums over one."""

from __future__ import annotations

import math

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit


@jit
def place_panels(
    knots: Array, kinks: Array, limits: Array, fine: Array, most: int, edges: Array
) -> Array:
    """Cover each point's knots and kinks, as far as they lie within its two `limits`, with panels.

    `knots` is (point, set, knot), ascending in each set, and no panel is longer than two cells of
    any set. `kinks` is (point, kink), and each is an edge. NaN and infinite entries are ignored.
    `fine` is (point, 3): from where, to where, and the greatest width of the panels in that range.

    Returns the number of panels at each point, or `most` + 1 if that is more. `edges` is
    (edge, point), and gets as many edges as fit. The last one is repeated to fill it.
    """
    counts = np.zeros(len(knots), np.int64)
    for point in range(len(knots)):
        first, last = _range(knots[point], kinks[point])
        lower, upper = limits[point]
        x, last = min(max(first, lower), upper), min(last, upper)
        if first > last:
            x = last = 0.0
        count = 0
        while x < last and count <= most:
            if count < len(edges):
                edges[count, point] = x
            start, stop, widest = fine[point]
            limit = min(last, max(x + widest, start)) if x < stop else last
            x = _next_edge(knots[point], kinks[point], x, limit)
            count += 1
        edges[count:, point] = x
        counts[point] = count
    return counts


@jit
def _range(knots: Array, kinks: Array) -> tuple[float, float]:
    first, last = math.inf, -math.inf
    for row in knots:
        for value in (row[0], row[-1]):
            if math.isfinite(value):
                first, last = min(first, value), max(last, value)
    for value in kinks:
        if math.isfinite(value):
            first, last = min(first, value), max(last, value)
    return first, last


@jit
def _next_edge(knots: Array, kinks: Array, x: float, edge: float) -> float:
    last = knots.shape[1] - 1
    for row in range(len(knots)):
        if not x < knots[row, last]:
            continue
        k = 0
        while k < last and knots[row, k] <= x:
            k += 1
        # Two cells on: as far into cell k + 2 as x is into cell k, which ends at knot k.
        ahead = _knot(knots[row], k + 1)
        if k > 0:
            share = (x - knots[row, k - 1]) / (knots[row, k] - knots[row, k - 1])
            ahead += share * (_knot(knots[row], k + 2) - ahead)
        if x < ahead < edge:
            edge = ahead
    for value in kinks:
        if x < value < edge:
            edge = value
    return edge


@jit
def _knot(row: Array, k: int) -> float:
    """Beyond the last knot, further cells are as long as the last."""
    last = len(row) - 1
    return float(row[k] if k <= last else row[last] + (k - last) * (row[last] - row[last - 1]))


@jit
def add_crps_panel(above: Array, shares: Array, dx: Array, entropies: Array, spread: Array) -> None:
    """Add one panel to the integrals of S (1 − S) for each model, and of S's variance among them.

    `above` is S = P(X > x) as (node, model, point), and `dx` the weights as (node, point). `shares`
    and `entropies` are (model, point), and `spread` is (point,). A model of share 0 is ignored.
    """
    nodes, models, points = above.shape
    mean = np.empty(points)
    for node in range(nodes):
        mean[:] = 0.0
        for m in range(models):
            for p in range(points):
                mean[p] += shares[m, p] * above[node, m, p] if shares[m, p] > 0 else 0.0
        for m in range(models):
            for p in range(points):
                s = above[node, m, p] if shares[m, p] > 0 else 0.0
                entropies[m, p] += dx[node, p] * s * (1 - s)
                spread[p] += dx[node, p] * shares[m, p] * (s - mean[p]) ** 2
