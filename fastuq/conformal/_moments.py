"""The mean and spread of samples in one pass, in whatever order they lie in memory."""

from __future__ import annotations

import math

import numpy as np

from fastuq._core.arrays import Array
from fastuq._engine.jit import jit
from fastuq._engine.threads import run_ranges

_TILE = 512


def sample_moments(values: Array, fair: float, threads: int | None) -> tuple[Array, Array, int]:
    """Mean and standard deviation over the last axis, and the number of infinite values.

    NaN is left out, and an infinite value makes its point NaN. Sums are taken in float64, in the
    order of the members, so the layout never changes a result.
    """
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    order = sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis]))
    stored = np.ascontiguousarray(values.transpose(order))
    at = order.index(values.ndim - 1)
    before, members, after = stored.shape[:at], stored.shape[at], stored.shape[at + 1 :]
    cube = stored.reshape(math.prod(before), members, math.prod(after))
    mean, spread = np.empty(before + after), np.empty(before + after)
    kernel = _along_members if cube.shape[2] == 1 else _across_points
    infinite = run_ranges(
        lambda start, stop: kernel(cube, fair, start, stop, mean.reshape(-1), spread.reshape(-1)),
        mean.size,
        item_ns=2 + 0.5 * members,
        threads=threads,
        multiple=_TILE,
    )
    back = np.argsort([axis for axis in order if axis != values.ndim - 1])
    return mean.transpose(back), spread.transpose(back), sum(infinite)


@jit
def _finish(shift: float, total: float, squares: float, n: float, fair: float) -> tuple:
    """From the sums of x − shift and of its square. The shift is a member, so little cancels."""
    offset = total / n
    variance = max(squares / n - offset * offset, 0.0)
    return shift + offset, math.sqrt(variance * (1.0 + fair / max(n - 1.0, 1.0)))


@jit
def _one_point(x: Array, fair: float) -> tuple:
    shift, total, squares, n, infinite = 0.0, 0.0, 0.0, 0.0, 0
    for value in x:
        if math.isinf(value):
            infinite += 1
        elif not math.isnan(value):
            if n == 0:
                shift = np.float64(value)
            total += value - shift
            squares += (value - shift) * (value - shift)
            n += 1
    if infinite or n == 0:
        return np.nan, np.nan, infinite
    mean, spread = _finish(shift, total, squares, n, fair)
    return mean, spread, 0


@jit
def _along_members(
    cube: Array, fair: float, start: int, stop: int, mean: Array, spread: Array
) -> int:
    members, infinite = cube.shape[1], 0
    for point in range(start, stop):
        shift, total, squares = np.float64(cube[point, 0, 0]), 0.0, 0.0
        for member in range(members):
            gap = cube[point, member, 0] - shift
            total += gap
            squares += gap * gap
        mean[point], spread[point] = _finish(shift, total, squares, float(members), fair)
        if not math.isfinite(total):
            mean[point], spread[point], found = _one_point(cube[point, :, 0], fair)
            infinite += found
    return infinite


@jit
def _across_points(
    cube: Array, fair: float, start: int, stop: int, mean: Array, spread: Array
) -> int:
    _, members, inner = cube.shape
    total, squares, infinite = np.empty(_TILE), np.empty(_TILE), 0
    while start < stop:
        slab, first = divmod(start, inner)
        n = min(_TILE, inner - first, stop - start)
        shift = cube[slab, 0, first : first + n]
        total[:], squares[:] = 0.0, 0.0
        for member in range(members):
            row = cube[slab, member, first : first + n]
            for i in range(n):
                gap = np.float64(row[i]) - np.float64(shift[i])
                total[i] += gap
                squares[i] += gap * gap
        means, spreads = mean[start : start + n], spread[start : start + n]
        for i in range(n):
            means[i], spreads[i] = _finish(
                np.float64(shift[i]), total[i], squares[i], float(members), fair
            )
        for i in range(n):
            if not math.isfinite(total[i]):
                means[i], spreads[i], found = _one_point(cube[slab, :, first + i], fair)
                infinite += found
        start += n
    return infinite
