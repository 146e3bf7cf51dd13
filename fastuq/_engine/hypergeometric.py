"""Series for ₁F₁(−β/2; 1/2; −z²/2), fitted once for each β, for csrc/formulas/energy_normals.h.

With p = β/2, the mean of |X|^β for X ~ N(z, 1) is c ₁F₁(−p; 1/2; −z²/2), c = 2^p Γ(p + ½)/√π.
Two Taylor or interpolating series serve for close normals, z² < 1 and r² < ½, and one Chebyshev
series covers all z from 0 to infinity. docs/reference/accuracy.md gives the errors, which were
measured against mpmath.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from fastuq._base.arrays import Array

_FAR_SHIFT = 8  # This and the lengths are as in energy_normals.h.
_TERMS = {32: (6, 8, 16), 64: (14, 18, 48)}


def _means_series(p: float, terms: int) -> Array:
    """(₁F₁ − 1) / z² in powers of z²."""
    n = np.arange(terms)
    return np.cumprod((n - p) / (n + 0.5) * -0.5 / (n + 1))


def _widths_series(p: float, terms: int) -> Array:
    """(1 − ((1 + r)^p + (1 − r)^p) / 2) / r² in powers of r² ≤ ½: Taylor's, economised."""
    n = np.arange(160)
    taylor = np.polynomial.Polynomial(-np.cumprod((p - n) / (n + 1))[1::2])
    shortened = taylor.convert(domain=[0, 0.5], kind=np.polynomial.Chebyshev).truncate(terms)
    return np.asarray(shortened.convert(kind=np.polynomial.Polynomial).coef)


def _far_series(p: float, terms: int) -> Array:
    """₁F₁ / (z² + shift)^p as a Chebyshev series in 2z² / (z² + shift) − 1."""
    nodes = 256
    odd = 2 * np.arange(nodes) + 1
    squares = _FAR_SHIFT / np.tan(np.pi * odd / (4 * nodes)) ** 2
    values = np.array([_confluent(p, z2 / 2) / (z2 + _FAR_SHIFT) ** p for z2 in squares])
    cosines = np.cos(np.pi / (2 * nodes) * (np.outer(np.arange(terms), odd) % (4 * nodes)))
    series = (cosines * values).sum(axis=1) * 2 / nodes
    series[0] /= 2
    return np.asarray(series)


def _confluent(p: float, x: float) -> float:
    """₁F₁(−p; 1/2; −x) from sums that do not cancel. SciPy's is off by 1e-12 at small p."""
    if x < 40:  # Kummer's transformation.
        n = np.arange(200)
        return math.exp(-x) * (1 + np.cumprod((p + 0.5 + n) / (0.5 + n) * x / (n + 1)).sum())
    n = np.arange(35)
    asymptotic = 1 + np.cumprod((n - p) * (n + 0.5 - p) / ((n + 1) * x)).sum()
    return x**p * math.sqrt(math.pi) / math.gamma(p + 0.5) * asymptotic


@functools.lru_cache(maxsize=64)
def energy_series(beta: float, bits: int) -> list[list[float]]:
    """The coefficients of the four fq_fit of the energy family."""
    p = beta / 2
    c = 2**p * math.gamma(p + 0.5) / math.sqrt(math.pi)
    makers = (_means_series, _widths_series, _far_series)
    series = [(c * make(p, n)).tolist() for make, n in zip(makers, _TERMS[bits], strict=True)]
    return [*series, [c * 2**p / 2, 0.0]]
