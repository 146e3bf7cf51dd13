"""The log rule for one point's one-dimensional normal mixtures.

Arrays are 1-D float64 with no NaN. Weights sum to 1, terms of zero weight are skipped, and every
other term has sigma > 0.

The cross entropy is tried first by the trapezoid rule, which is cheapest when the terms overlap
and have like widths. Gauss-Legendre panels take every other case. Both keep the error under 1e-9 of
max(1, |value|); tests/measures/test_log_quadrature.py enforces that.
"""

from __future__ import annotations

import functools
import math

import numba
import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import Callback, Doubles, jit

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Beyond this many sigmas lies 1e-13 of a normal's variance.
_REACH = 8.0

_MOST_NODES = 4000
# The recurrence for a Gaussian loses n² roundings in n steps, so it starts afresh this often.
_RESTART = 128
_PHASES = 10
_PROBE = np.exp(2j * np.pi * 0.4 * np.arange(_PHASES))
_ALIAS_LIMIT = 1e-9

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
# Terms of Q share a coordinate if their widths and distances are within this factor.
_GROUP = 100.0
# A term of P that stays this far below another in log density changes log p by under 1e-11.
_NEGLIGIBLE = -26.0
# log p is singular only where the phases of two terms differ by π. If their slopes differ by less
# than this for each half-width, that is over 0.6 half-widths from the panel, and 24 nodes suffice.
_SLOPE_SPREAD = 5.0
_NARROWEST = 1e-13


@jit
def cross_entropy(
    mu_p: Array, sigma_p: Array, w_p: Array, mu_q: Array, sigma_q: Array, w_q: Array
) -> float:
    """-E log p(Y) for Y ~ Q. With P = Q this is the entropy."""
    p, q = _terms(mu_p, sigma_p, w_p), _terms(mu_q, sigma_q, w_q)
    if p.shape[0] == 0 or q.shape[0] == 0:
        return np.nan
    if p.shape[0] == 1:
        squares = 0.0
        for j in range(q.shape[0]):
            squares += q[j, 2] * (((q[j, 0] - p[0, 0]) / p[0, 1]) ** 2 + (q[j, 1] / p[0, 1]) ** 2)
        return 0.5 * squares + math.log(p[0, 1]) + _LOG_ROOT_TWO_PI
    value = _by_trapezoid(p, q)
    return _by_groups(p, q) if math.isnan(value) else value


@jit
def _terms(mu: Array, sigma: Array, w: Array) -> Array:
    """Rows of (mu, sigma, weight) for the terms that have weight."""
    terms, count = np.empty((mu.size, 3)), 0
    for i in range(mu.size):
        if w[i] > 0:
            terms[count, 0], terms[count, 1], terms[count, 2] = mu[i], sigma[i], w[i]
            count += 1
    return terms[:count]


@jit
def _span(terms: Array, origin: float) -> tuple[float, float]:
    """The interval that holds the mixture, measured from `origin`."""
    low, high = np.inf, -np.inf
    for i in range(terms.shape[0]):
        low = min(low, terms[i, 0] - origin - _REACH * terms[i, 1])
        high = max(high, terms[i, 0] - origin + _REACH * terms[i, 1])
    return low, high


@jit
def _by_trapezoid(p: Array, q: Array) -> float:
    """Refine an even grid until it resolves the integrand; NaN if no affordable grid does."""
    same = p.shape == q.shape
    step = np.inf
    for i in range(p.shape[0]):
        step = min(step, p[i, 1] / 4)
        for column in range(3):
            same = same and p[i, column] == q[i, column]
    for j in range(q.shape[0]):
        step = min(step, q[j, 1] / 4)
    origin = q[0, 0]
    low, high = _span(q, origin)
    while high - low < _MOST_NODES * step:
        count = int((high - low) / step) + 2
        mass_q = _masses(q, origin, low, step, count, 1e-16)
        mass_p = mass_q if same else _masses(p, origin, low, step, count, 1e-290)
        sums = np.zeros(_PHASES)
        for k in range(count):
            if mass_q[k] > 0:
                if mass_p[k] < 1e-270:
                    return np.nan
                sums[k % _PHASES] -= mass_q[k] * math.log(mass_p[k])
        # The rule's error is the integrand's spectrum at one cycle a step. The grid shows the
        # spectrum at 0.4 and 0.5 cycles a step, where it is larger.
        value, probe, alternating = math.log(step), 0j, 0.0
        for k in range(_PHASES):
            value += sums[k]
            probe += sums[k] * _PROBE[k]
            alternating = sums[k] - alternating
        if abs(probe) + abs(alternating) < _ALIAS_LIMIT:
            return value
        step /= 2
    return np.nan


@jit
def _masses(
    terms: Array, origin: float, low: float, step: float, count: int, floor: float
) -> Array:
    """Density times step at origin + low + k step. Each term ends at `floor` times its weight."""
    masses = np.zeros(count)
    for i in range(terms.shape[0]):
        h = step / terms[i, 1]
        centre = (terms[i, 0] - origin - low) / step
        reach = math.sqrt(-2 * math.log(floor)) / h
        first = int(min(max(centre - reach, 0.0), count))
        last = int(min(max(centre + reach, 0.0), count))
        height = terms[i, 2] * h / math.sqrt(2 * math.pi)
        for start in range(first, last, _RESTART):
            _add_gaussian(
                masses[start : min(start + _RESTART, last)], height, (start - centre) * h, h
            )
    return masses


@jit
def _add_gaussian(run: Array, height: float, z: float, h: float) -> None:
    """Add height exp(-(z + k h)² / 2) to each run[k].

    The ratio of neighbours changes by a constant factor. The even and the odd places have a
    recurrence each, which the processor overlaps.
    """
    decay, ratio = math.exp(-h * h), math.exp(-h * (z + 0.5 * h))
    even = height * math.exp(-0.5 * z * z)
    odd, even_ratio = even * ratio, ratio * ratio * decay
    odd_ratio, decay = even_ratio * decay**2, decay**4
    for k in range(run.size // 2):
        run[2 * k] += even
        run[2 * k + 1] += odd
        even, odd = even * even_ratio, odd * odd_ratio
        even_ratio, odd_ratio = even_ratio * decay, odd_ratio * decay
    if run.size % 2:
        run[-1] += even


@jit
def _by_groups(p: Array, q: Array) -> float:
    """Integrate over each group of like terms of Q, in a coordinate that resolves that group."""
    left = np.ones(q.shape[0], np.bool_)
    group, local = np.empty_like(q), np.empty_like(p)
    value = 0.0
    for lead in range(q.shape[0]):
        if not left[lead]:
            continue
        origin, unit, count = q[lead, 0], q[lead, 1], 0
        for j in range(lead, q.shape[0]):
            mu, sigma = (q[j, 0] - origin) / unit, q[j, 1] / unit
            if left[j] and abs(mu) < _GROUP and 1 / _GROUP < sigma < _GROUP:
                group[count, 0], group[count, 1], group[count, 2] = mu, sigma, q[j, 2]
                left[j] = False
                count += 1
        for i in range(p.shape[0]):
            local[i, 0], local[i, 1] = (p[i, 0] - origin) / unit, unit / p[i, 1]
            local[i, 2] = math.log(p[i, 2]) - math.log(p[i, 1]) - _LOG_ROOT_TWO_PI
        value += _by_panels(local, group[:count])
    return value


@jit
def _by_panels(p: Array, q: Array) -> float:
    """Halve panels until each is smooth. Rows of `p` are (mu, 1 / sigma, log peak density)."""
    stack = np.empty((64, 2))
    stack[0, 0], stack[0, 1] = _span(q, 0.0)
    near_p, near_q = np.empty_like(p), np.empty_like(q)
    depth, value = 1, 0.0
    while depth:
        depth -= 1
        low, high = stack[depth, 0], stack[depth, 1]
        centre, half = 0.5 * (low + high), 0.5 * (high - low)
        count_q, smooth = _select_q(q, centre, half, near_q)
        if count_q == 0:
            continue
        if smooth:
            count_p, smooth = _select_p(p, centre, half, near_p)
            if smooth or half < _NARROWEST:
                value += _panel(near_p[:count_p], near_q[:count_q], centre, half)
                continue
        stack[depth, 1] = centre
        stack[depth + 1, 0], stack[depth + 1, 1] = centre, high
        depth += 2
    return value


@jit
def _select_q(q: Array, centre: float, half: float, near: Array) -> tuple[int, bool]:
    """Copy the terms that reach the panel into `near`; also say if the panel resolves them."""
    count, smooth = 0, True
    for j in range(q.shape[0]):
        if abs(q[j, 0] - centre) < half + _REACH * q[j, 1]:
            near[count, 0], near[count, 1] = q[j, 0], 1 / q[j, 1]
            near[count, 2] = q[j, 2] / (q[j, 1] * math.sqrt(2 * math.pi))
            smooth = smooth and half <= 4 * q[j, 1]
            count += 1
    return count, smooth


@jit
def _parabola(p: Array, i: int, centre: float, half: float) -> tuple[float, float, float]:
    """Term i's log density at centre + u half, as the coefficients of 1, u and u²."""
    z, h = (centre - p[i, 0]) * p[i, 1], half * p[i, 1]
    return p[i, 2] - 0.5 * z * z, -z * h, -0.5 * h * h


@jit
def _select_p(p: Array, centre: float, half: float, near: Array) -> tuple[int, bool]:
    """Copy the terms that matter in the panel into `near`; also say if log p is smooth there."""
    a0, b0, c0 = _parabola(p, 0, centre, half)
    for i in range(1, p.shape[0]):
        a, b, c = _parabola(p, i, centre, half)
        if a > a0:
            a0, b0, c0 = a, b, c
    count, left_low, left_high, right_low, right_high = 0, 0.0, 0.0, 0.0, 0.0
    for i in range(p.shape[0]):
        a, b, c = _parabola(p, i, centre, half)
        a, b, c = a - a0, b - b0, c - c0
        peak = a - 0.25 * b * (b / c) if abs(b) < -2 * c else a + abs(b) + c
        # The peak of a narrow spike is a difference of huge numbers: allow for their rounding.
        if peak > _NEGLIGIBLE + 1e-14 * a:
            near[count, 0], near[count, 1], near[count, 2] = p[i, 0], p[i, 1], p[i, 2]
            left_low, left_high = min(left_low, b - 2 * c), max(left_high, b - 2 * c)
            right_low, right_high = min(right_low, b + 2 * c), max(right_high, b + 2 * c)
            count += 1
    spread = max(left_high - left_low, right_high - right_low)
    return count, not spread > max(_SLOPE_SPREAD, 1e-11 * abs(a0))


@jit
def _panel(p: Array, q: Array, centre: float, half: float) -> float:
    value = 0.0
    for k in range(_NODES.size):
        x = centre + half * _NODES[k]
        density, top, total = 0.0, -np.inf, 0.0
        for j in range(q.shape[0]):
            density += q[j, 2] * math.exp(-0.5 * ((x - q[j, 0]) * q[j, 1]) ** 2)
        for i in range(p.shape[0]):
            top = max(top, p[i, 2] - 0.5 * ((x - p[i, 0]) * p[i, 1]) ** 2)
        if p.shape[0] > 1 and top > -np.inf:
            for i in range(p.shape[0]):
                total += math.exp(p[i, 2] - 0.5 * ((x - p[i, 0]) * p[i, 1]) ** 2 - top)
            top += math.log(total)
        value -= _WEIGHTS[k] * density * top
    return half * value


def _between(
    mu: Doubles, sigma: Doubles, weight: Doubles, p: int, p_end: int, q: int, q_end: int
) -> float:
    size = max(p_end, q_end)
    m, s, w = numba.carray(mu, size), numba.carray(sigma, size), numba.carray(weight, size)
    return cross_entropy(m[p:p_end], s[p:p_end], w[p:p_end], m[q:q_end], s[q:q_end], w[q:q_end])


@functools.cache
def cross_entropy_function() -> Callback:
    """An fq_cross_entropy, for the C engine. The quadrature inside it comes from Numba's cache."""
    pointer = numba.types.CPointer(numba.float64)
    signature = numba.float64(pointer, pointer, pointer, *[numba.int64] * 4)
    return numba.cfunc(signature, error_model="numpy")(_between)
