"""The compiled closed forms of normal and logistic distributions between two bounds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, exact_in_float32
from fastuq._engine import binding
from fastuq._engine.binding import CData, ffi, lib
from fastuq._engine.threads import run_ranges

_STANDARDS = {"normal": lib.FQ_STANDARD_NORMAL, "logistic": lib.FQ_STANDARD_LOGISTIC}
_JOB = ffi.typeof("fq_bounded *")
_MOMENT_NODES = 12
_BUFFERED = 2**15


class Bounded(NamedTuple):
    """Distributions whose `mu` and `scale` broadcast."""

    standard: Literal["normal", "logistic"]
    mu: Array
    scale: Array
    lower: float
    upper: float
    truncated: bool = False
    """Whether the tails beyond the bounds are cut off. Otherwise they become point masses."""
    squared: bool = False
    """Whether the forecast is the square of this, which is then censored at 0 or above."""


def crps(forecast: Bounded, obs: Array | None, threads: int | None) -> tuple[Array, bool]:
    """The CRPS at `obs`, or its entropy for None, for arrays of any real type and layout.

    It is not finite where an input is missing or invalid, or the bounds are too close for it.
    The second result says whether all of it is finite.
    """
    arrays = [forecast.mu, forecast.scale, *([] if obs is None else [obs])]
    dtype = np.float32 if _single_suffices(forecast, arrays) else np.float64
    stored = np.float32 if all(array.dtype == np.float32 for array in arrays) else np.float64
    out = np.empty(np.broadcast(*arrays).shape, stored)
    ready = all(
        (a.shape, a.dtype) == (out.shape, dtype) and a.flags.c_contiguous and a.flags.aligned
        for a in arrays
    )

    def run(*buffers: Array) -> bool:
        mu, scale, *rest = map(np.ascontiguousarray, buffers)
        at = ffi.NULL if obs is None else binding.pointer(rest[0])
        job = _job(forecast, mu, scale)
        return bool(lib.fq_bounded_crps(binding.isa_index(), job, at, binding.pointer(rest[-1])))

    def work(start: int, stop: int) -> bool:
        if ready:
            return run(*(array.reshape(-1)[start:stop] for array in (*arrays, out)))
        with _in_buffers(arrays, out, dtype) as walk:
            walk.iterrange = start, stop  # type: ignore[misc]
            return all([run(*buffers) for buffers in walk])  # noqa: C419 (each must run)

    finite = run_ranges(work, out.size, item_ns=4.0, threads=threads, multiple=_BUFFERED)
    return out, all(finite)


def _in_buffers(arrays: list[Array], out: Array, dtype: type[np.floating]) -> np.nditer:
    """An iterator over contiguous runs of `dtype` of all the arrays, and of `out` last."""
    return np.nditer(  # type: ignore[call-overload]
        [*arrays, out],
        ["external_loop", "buffered", "ranged", "delay_bufalloc"],
        [["readonly", "aligned"]] * len(arrays) + [["writeonly", "contig"]],
        [dtype] * (len(arrays) + 1),
        casting="same_kind",
        buffersize=_BUFFERED,
    )


def tail_probabilities(
    forecast: Bounded,
    thresholds: Sequence[float],
    downward: Sequence[bool],
    dtype: DTypeLike,
    threads: int | None,
) -> Array:
    """The probability above each threshold, or below it if `downward`, as (threshold, *points).

    The bounds are not used. For a point mass on a threshold the result is unspecified.
    """
    arrays = np.broadcast_arrays(forecast.mu, forecast.scale)
    kind = np.result_type(*arrays, np.float32)
    mu, scale = (np.require(array, kind, ["C", "A"]).reshape(-1) for array in arrays)
    out = np.empty((len(thresholds), mu.size), np.float32 if dtype == np.float32 else np.float64)
    places, sides = ffi.new("double[]", thresholds), ffi.new("uint8_t[]", len(thresholds))
    sides[0 : len(downward)] = downward

    def work(start: int, stop: int) -> None:
        rows = binding.pointer(out[:, start:])
        tails = ffi.new("fq_tails *", (len(out), places, sides, 8 * out.itemsize, mu.size, rows))
        job = _job(forecast, mu[start:stop], scale[start:stop])
        lib.fq_tail_probabilities(binding.isa_index(), job, tails)

    run_ranges(work, mu.size, item_ns=2.0 * len(out), threads=threads)
    return out.reshape(len(out), *arrays[0].shape)


def moments(forecast: Bounded) -> Array:
    """E (X − m)^k for k = 1 to 4 along a first axis, where m is mu clipped to the bounds.

    The forecast is truncated, or censored at no more than one bound.
    """
    arrays = np.broadcast_arrays(forecast.mu, forecast.scale)
    mu, scale = (np.array(array, np.float64, order="C") for array in arrays)
    out, job = np.empty((4, *mu.shape)), _job(forecast, mu, scale)
    nodes, weights = (ffi.from_buffer("double[]", a) for a in gauss_legendre(_MOMENT_NODES))
    isa = binding.isa_index()
    lib.fq_bounded_moments(isa, job, nodes, weights, _MOMENT_NODES, binding.pointer(out))
    return out


@functools.cache
def gauss_legendre(order: int) -> tuple[Array, Array]:
    """The nodes and weights of the Gauss-Legendre rule on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def _single_suffices(forecast: Bounded, arrays: list[Array]) -> bool:
    """The normal's tails, squares, and differences between two bounds need float64 to give 1e-5."""
    if forecast.squared:
        return False
    finite = [bound for bound in (forecast.lower, forecast.upper) if np.isfinite(bound)]
    if finite and (forecast.truncated or forecast.standard == "normal" or len(finite) > 1):
        return False
    return all(map(exact_in_float32, finite)) and all(a.dtype == np.float32 for a in arrays)


def _job(forecast: Bounded, mu: Array, scale: Array) -> CData:
    """It points into `mu` and `scale`, which the caller keeps alive."""
    job = ffi.new(_JOB)
    job.bits, job.standard, job.count = 8 * mu.itemsize, _STANDARDS[forecast.standard], mu.size
    job.mu, job.scale = binding.pointer(mu), binding.pointer(scale)
    job.lower, job.upper, job.truncated = forecast.lower, forecast.upper, forecast.truncated
    job.squared = forecast.squared
    return job
