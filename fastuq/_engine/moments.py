"""The mean and spread of samples in one pass, in whatever order they lie in memory."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastuq._engine.binding import Array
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
    if not values.size:
        return np.full(values.shape[:-1], np.nan), np.full(values.shape[:-1], np.nan), 0
    if not values.flags.aligned or any(s < 0 or s % values.itemsize for s in values.strides):
        values = values.copy()
    order = sorted(range(values.ndim - 1), key=lambda axis: -values.strides[axis])
    memory, starts, walk = _runs(values.transpose(*order, -1))
    mean, spread = (np.empty([values.shape[axis] for axis in order]) for _ in range(2))
    outputs = mean.reshape(-1), spread.reshape(-1)
    infinite = run_ranges(
        lambda start, stop: _moments(memory, starts, walk, fair, start, stop, *outputs),
        mean.size,
        item_ns=2 + 0.5 * values.shape[-1],
        threads=threads,
        multiple=_TILE,
    )
    back = np.argsort(order)
    return mean.transpose(back), spread.transpose(back), sum(infinite)


def _runs(values: Array) -> tuple[Array, Array, tuple[int, int, int, int]]:
    """The array's stretch of memory, where each run of evenly spaced points starts in it, and the
    number and spacing of a run's points and of the members."""
    axes = [(n, s // values.itemsize) for n, s in zip(values.shape, values.strides, strict=True)]
    extent = 1 + sum((n - 1) * step for n, step in axes)
    memory = as_strided(values, (extent,), (values.itemsize,), writeable=False)
    outer = [axis for axis in axes[:-1] if axis[0] > 1]
    length, spacing = outer.pop() if outer else (1, 0)
    while outer and outer[-1][1] == length * spacing:
        length *= outer.pop()[0]
    starts = np.zeros(1, np.int64)
    for n, step in outer:
        starts = (starts[:, None] + step * np.arange(n)).ravel()
    return memory, starts, (length, spacing, *axes[-1])


@jit
def _finish(shift: float, total: float, squares: float, n: float, fair: float) -> tuple:
    """From the sums of x − shift and of its square. The shift is a member, so little cancels."""
    share = 1.0 / n
    offset = total * share
    variance = max(squares * share - offset * offset, 0.0)
    return shift + offset, math.sqrt(variance * (1.0 + fair / max(n - 1.0, 1.0)))


@jit
def _with_gaps(memory: Array, at: int, members: int, step: int, fair: float) -> tuple:
    shift, total, squares, n, infinite = 0.0, 0.0, 0.0, 0.0, 0
    for member in range(members):
        value = memory[at + member * step]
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
def _add_rows(memory: Array, at: int, n: int, members: int, step: int, sums: Array) -> None:
    """The sums of `n` adjacent points, as loops that the compiler can vectorise."""
    shift, total, squares = sums[0], sums[1], sums[2]
    row = memory[at : at + n]
    for i in range(n):
        shift[i], total[i], squares[i] = row[i], 0.0, 0.0
    for member in range(1, members - 2, 3):  # Three streams hide more of the memory's latency.
        first = at + member * step
        one, two, three = memory[first:], memory[first + step :], memory[first + 2 * step :]
        for i in range(n):
            a, b, c = one[i] - shift[i], two[i] - shift[i], three[i] - shift[i]
            total[i] = total[i] + a + b + c
            squares[i] = squares[i] + a * a + b * b + c * c
    for member in range(members - (members - 1) % 3, members):
        row = memory[at + member * step :]
        for i in range(n):
            gap = row[i] - shift[i]
            total[i] += gap
            squares[i] += gap * gap


@jit
def _add_points(memory: Array, at: int, n: int, walk: tuple, sums: Array) -> None:
    _, spacing, members, step = walk
    for i in range(n):
        first = at + i * spacing
        shift, total, squares = np.float64(memory[first]), 0.0, 0.0
        for member in range(1, members):
            gap = memory[np.uint64(first + member * step)] - shift
            total += gap
            squares += gap * gap
        sums[0, i], sums[1, i], sums[2, i] = shift, total, squares


@jit
def _moments(
    memory: Array,
    starts: Array,
    walk: tuple,
    fair: float,
    start: int,
    stop: int,
    mean: Array,
    spread: Array,
) -> int:
    length, spacing, members, step = walk
    sums, infinite = np.empty((3, _TILE)), 0
    while start < stop:
        run, first = divmod(start, length)
        n, at = min(_TILE, length - first, stop - start), starts[run] + first * spacing
        if spacing == 1:
            _add_rows(memory, at, n, members, step, sums)
        else:
            _add_points(memory, at, n, walk, sums)
        means, spreads, odd = mean[start:], spread[start:], False
        for i in range(n):
            means[i], spreads[i] = _finish(sums[0, i], sums[1, i], sums[2, i], members, fair)
            odd |= not abs(sums[0, i] + sums[1, i]) < np.inf
        for i in range(n if odd else 0):
            if not math.isfinite(sums[0, i] + sums[1, i]):
                means[i], spreads[i], found = _with_gaps(
                    memory, at + i * spacing, members, step, fair
                )
                infinite += found
        start += n
    return infinite
