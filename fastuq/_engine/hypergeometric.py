"""Series for ₁F₁(−β/2; 1/2; −z²/2), fitted once for each β and evaluated by csrc/kernels/energy.h.

With p = β/2, the mean of |X|^β for X ~ N(z, 1) is c ₁F₁(−p; 1/2; −z²/2), c = 2^p Γ(p + ½)/√π.
Two Taylor or interpolating series serve for close normals, z² < 1 and r² < ½, and one Chebyshev
series covers all z from 0 to infinity. docs/accuracy.md gives the errors measured against mpmath.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fastuq._engine.binding import Array, ffi

_FAR_SHIFT = 8  # As in energy.h.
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
    from scipy import fft, special

    nodes = 256
    squares = _FAR_SHIFT / np.tan(np.pi * (np.arange(nodes) + 0.5) / (2 * nodes)) ** 2
    values = special.hyp1f1(-p, 0.5, -squares / 2) / (squares + _FAR_SHIFT) ** p
    series = fft.dct(values)[:terms] / nodes
    series[0] /= 2
    return np.asarray(series)


@functools.lru_cache(maxsize=64)
def energy_fits(beta: float, bits: int) -> Any:
    """The four fq_fit of the energy family."""
    p = beta / 2
    c = 2**p * math.gamma(p + 0.5) / math.sqrt(math.pi)
    makers = (_means_series, _widths_series, _far_series)
    series = [(c * make(p, n)).tolist() for make, n in zip(makers, _TERMS[bits], strict=True)]
    series.append([c * 2**p / 2, 0.0])
    return ffi.new("fq_fit[]", [(len(terms), terms) for terms in series])
