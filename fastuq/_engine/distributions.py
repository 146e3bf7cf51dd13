"""The compiled closed forms of normal and logistic distributions between two bounds."""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple

import numpy as np

from fastuq._engine import binding
from fastuq._engine._native import ffi, lib
from fastuq._engine.binding import Array

_STANDARDS = {"normal": lib.FQ_STANDARD_NORMAL, "logistic": lib.FQ_STANDARD_LOGISTIC}
_JOB = ffi.typeof("fq_bounded *")
_MOMENT_NODES = 12


class Bounded(NamedTuple):
    """Distributions whose `mu` and `scale` broadcast. Both are finite or NaN, and scale ≥ 0."""

    standard: Literal["normal", "logistic"]
    mu: Array
    scale: Array
    lower: float
    upper: float
    truncated: bool
    """Whether the tails beyond the bounds are cut off. Otherwise they become point masses."""


def crps(forecast: Bounded, obs: Array | None) -> Array:
    """The CRPS at `obs`, or its entropy for None. NaN where the bounds are too close for it."""
    arrays = [forecast.mu, forecast.scale, *([] if obs is None else [obs])]
    dtype = np.float32 if _single_suffices(forecast, arrays) else np.float64
    mu, scale, *observed = _contiguous(arrays, dtype)
    out, job = np.empty(mu.shape, dtype), _job(forecast, mu, scale)
    at = binding.pointer(observed[0]) if observed else ffi.NULL
    lib.fq_bounded_crps(binding.isa_index(), job, at, binding.pointer(out))
    return out


def truncated_moments(forecast: Bounded) -> Array:
    """E (X − m)^k for k = 1 to 4 along a first axis, where m is mu clipped to the bounds."""
    mu, scale = _contiguous([forecast.mu, forecast.scale], np.float64)
    out, job = np.empty((4, *mu.shape)), _job(forecast, mu, scale)
    nodes, weights = (ffi.from_buffer("double[]", a) for a in gauss_legendre(_MOMENT_NODES))
    isa = binding.isa_index()
    lib.fq_truncated_moments(isa, job, nodes, weights, _MOMENT_NODES, binding.pointer(out))
    return out


@functools.cache
def gauss_legendre(order: int) -> tuple[Array, Array]:
    """The nodes and weights of the Gauss-Legendre rule on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def _single_suffices(forecast: Bounded, arrays: list[Array]) -> bool:
    """The normal's tails, and differences between two bounds, need float64 to give 1e-5."""
    finite = [bound for bound in (forecast.lower, forecast.upper) if np.isfinite(bound)]
    if finite and (forecast.truncated or forecast.standard == "normal" or len(finite) > 1):
        return False
    exact = all(abs(bound) < 1e38 and float(np.float32(bound)) == bound for bound in finite)
    return exact and all(array.dtype == np.float32 for array in arrays)


def _contiguous(arrays: list[Array], dtype: type[np.floating]) -> list[Array]:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [np.require(np.broadcast_to(array, shape), dtype, ["C", "A"]) for array in arrays]


def _job(forecast: Bounded, mu: Array, scale: Array) -> object:
    """It points into `mu` and `scale`, which the caller keeps alive."""
    job = ffi.new(_JOB)
    job.bits, job.standard, job.count = 8 * mu.itemsize, _STANDARDS[forecast.standard], mu.size
    job.mu, job.scale = binding.pointer(mu), binding.pointer(scale)
    job.lower, job.upper, job.truncated = forecast.lower, forecast.upper, forecast.truncated
    return job
