"""Expectations over an inverse-gamma variance, on 1-D float64 arrays of one length.

G stands for a Gamma(alpha) variable of unit scale. The integrals are trapezoid sums in a
logarithmic variable, where they converge geometrically; tests/measures/test_evidential.py
enforces the accuracy.
"""

from __future__ import annotations

import math

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit, jit_sum

# Enough to cross the whole range of float64 at the step that a small alpha takes.
_MOST_NODES = 4096
_TAIL = 1e-13
# A variance, in squared bandwidths, at which the kernel is 1 to rounding.
_SATURATED = 1e200
# The integrand of the Euler integral is analytic within π/2 of the axis: exp(-π² / 0.3) = 5e-15.
_EULER_STEP = 0.3


@jit
def gaussian_halves(alpha: Array, k: Array, inflation: Array) -> tuple[Array, Array]:
    """With f(x) = 1 - (1 + x)^(-1/2): E f(2k/G) / 2, and E f(inflation (k/G + k/G')) / 2."""
    within, across = np.empty(alpha.size), np.empty(alpha.size)
    x, w = np.empty(_MOST_NODES), np.empty(_MOST_NODES)
    for point in range(alpha.size):
        count = _fill_nodes(alpha[point], k[point], x, w)
        own, pairs = 0.0, 0.0
        for i in range(count):
            own += w[i] * _saturate(2 * x[i])
            x[i] = min(x[i] * inflation[point], _SATURATED)
            pairs += w[i] * (0.5 * w[i] * _saturate(2 * x[i]) + _earlier_pairs(x, w, i))
        within[point], across[point] = 0.5 * own, pairs
    return within, across


@jit_sum
def _earlier_pairs(x: Array, w: Array, i: int) -> float:
    total = 0.0
    for j in range(i):
        total += w[j] * _saturate(x[i] + x[j])
    return total


@jit
def gaussian_distance(alpha: Array, k: Array, d: Array) -> Array:
    """E[1 - (1 + k/G)^(-1/2) exp(-d² / (1 + k/G))]."""
    result = np.zeros(alpha.size)
    x, w = np.empty(_MOST_NODES), np.empty(_MOST_NODES)
    for point in range(alpha.size):
        for i in range(_fill_nodes(alpha[point], k[point], x, w)):
            shift = -math.expm1(-(d[point] ** 2) / (1 + x[i]))
            result[point] += w[i] * (_saturate(x[i]) + shift / math.sqrt(1 + x[i]))
    return result


@jit
def _saturate(x: float) -> float:
    return x / (1 + x + math.sqrt(1 + x))


@jit
def _fill_nodes(alpha: float, k: float, x: Array, w: Array) -> int:
    """Write values of k/G and their probabilities, for G = alpha exp(t), and count them."""
    typical = k / alpha
    alpha = min(alpha, 1e18)  # Beyond this G/alpha is 1 to rounding.
    step = 0.75 / math.sqrt(alpha + 4)
    count, t, weight = 0, 0.0, 1.0
    while weight > _TAIL and count < _MOST_NODES // 2:
        x[count], w[count] = min(typical * math.exp(-t), _SATURATED), weight
        count, t = count + 1, t + step
        weight = math.exp(alpha * (t - math.expm1(t)))
    t = 0.0
    while count < _MOST_NODES:
        t -= step
        weight, growth = math.exp(alpha * (t - math.expm1(t))), math.exp(-t)
        x[count], w[count] = min(typical * growth, _SATURATED), weight
        count += 1
        if x[count - 1] > 1e22 and growth > 1e13 * alpha:
            # From here on the kernel is constant and the weights fall geometrically.
            w[count - 1] /= -math.expm1(-alpha * step)
            break
        if not weight * max(1.0, min(growth, 1 / typical)) > _TAIL:
            break
    total = w[:count].sum()
    for i in range(count):
        w[i] /= total
    return count


@jit
def student_moment(a: Array, q: float, r: Array) -> Array:
    """₂F₁(-q, a; 1/2; -r²) for 0 < q < 1 and a > 0: E|T - y|^(2q) over its value at y = 0."""
    result = np.empty(a.size)
    factor = math.sqrt(math.pi) * q / (math.gamma(1 - q) * math.gamma(q + 0.5))
    for point in range(a.size):
        square = r[point] ** 2
        if square < 4 and a[point] * square < 100:
            result[point] = _pfaff_series(a[point], q, square)
        elif (a[point] + 1) * square < 1e280:
            result[point] = 1 + factor * _euler_integral(a[point], q, square)
        else:
            result[point] = np.inf
    return result


@jit
def _pfaff_series(a: float, q: float, square: float) -> float:
    """(1 + r²)^(-a) ₂F₁(q + 1/2, a; 1/2; r² / (1 + r²)), whose terms are all positive."""
    x = square / (1 + square)
    term, total, n = 1.0, 1.0, 0
    while term > 1e-17 * total:
        term *= (q + 0.5 + n) * ((a + n) * x) / ((0.5 + n) * (n + 1))
        total += term
        n += 1
    return total * math.exp(-a * math.log1p(square))


@jit
def _euler_integral(a: float, q: float, square: float) -> float:
    """∫ u^(-q-1) (1 - u)^(q-1/2) (1 - (1 + r²u)^(-a)) du over (0, 1), with u = 1/(1 + exp(-t))."""
    start = -math.log1p((a + 1) * square) - 30
    count = int((20 - start) / _EULER_STEP)
    total, term = 0.0, 0.0
    for i in range(count):
        t = start + i * _EULER_STEP
        odds = math.exp(t)
        rise = -math.expm1(-a * math.log1p(square * odds / (1 + odds)))
        term = math.exp(-q * t) * rise / math.sqrt(1 + odds)
        # Beyond both ends the terms fall geometrically.
        total += term / -math.expm1((q - 1) * _EULER_STEP) if i == 0 else term
    return _EULER_STEP * (total + term / math.expm1((q + 0.5) * _EULER_STEP))
