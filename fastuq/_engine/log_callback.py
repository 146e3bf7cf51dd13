"""The log rule's quadrature, as a function that the C engine can call."""

from __future__ import annotations

import functools

import numba
from numba import types

from fastuq._engine.jit import Callback, Doubles
from fastuq._engine.log_quadrature import cross_entropy

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.float64(_POINTER, _POINTER, _POINTER, *[types.int64] * 4)


def _between(
    mu: Doubles, sigma: Doubles, weight: Doubles, p: int, p_end: int, q: int, q_end: int
) -> float:
    size = max(p_end, q_end)
    m, s, w = numba.carray(mu, size), numba.carray(sigma, size), numba.carray(weight, size)
    return cross_entropy(m[p:p_end], s[p:p_end], w[p:p_end], m[q:q_end], s[q:q_end], w[q:q_end])


@functools.cache
def cross_entropy_function() -> Callback:
    """An fq_cross_entropy. Only this shim is compiled anew; the quadrature comes from the cache."""
    return numba.cfunc(_SIGNATURE, error_model="numpy")(_between)
