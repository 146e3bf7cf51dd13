"""The conformal quantile: an exact rank, counted for each calibration after missing values."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.order_statistics import error_statistics, order_statistics

_LONGEST_TABLE = 10_000


def checked_alpha(alpha: object) -> float:
    """The miscoverage as the float nearest to the decimal that the user typed."""
    if isinstance(alpha, bool) or not isinstance(alpha, numbers.Real):
        raise TypeError(f"alpha must be a number, such as 0.1 for 90 % coverage, not {alpha!r}")
    if not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.1 gives 90 % coverage), not {alpha}")
    return float(str(alpha)) if isinstance(alpha, np.floating) else float(alpha)


def checked_alphas(alpha: object) -> float | tuple[float, ...]:
    """One level as a number, or a list of them as a tuple."""
    if isinstance(alpha, str) or not np.iterable(alpha):
        return checked_alpha(alpha)
    alphas = tuple(map(checked_alpha, np.asarray(alpha) if hasattr(alpha, "dtype") else alpha))
    if not alphas or len(set(alphas)) < len(alphas):
        raise ValueError(f"alpha must list one or more different levels, not {list(alphas)}")
    return alphas


def split_cases(cases: int, held: int, seed: int) -> tuple[Array, Array]:
    """The numbers of the cases in two random parts, of which the second has `held`."""
    order = np.random.default_rng(seed).permutation(cases)
    return np.sort(order[held:]), np.sort(order[:held])


def third_and_rest(cases: int) -> tuple[Array, Array]:
    """The cases that a score's centre and scale are learnt from, and those that calibrate it."""
    return split_cases(cases, cases - max(cases // 3, cases == 2), 0)


@functools.lru_cache(maxsize=64)
def tail_level(alpha: float, tails: int) -> Fraction:
    """Each tail's share of alpha, free of binary rounding."""
    return Fraction(repr(alpha)) / tails


def cases_needed(level: Fraction) -> int:
    """The least n whose rank does not exceed n: ⌈1 / level⌉ − 1."""
    return (level.denominator - 1) // level.numerator


def _rank(n: int, level: Fraction) -> int:
    """k = ⌈(n + 1)(1 − level)⌉, in whole numbers."""
    return n + 1 - (n + 1) * level.numerator // level.denominator


@functools.lru_cache(maxsize=8)
def _every_rank(level: Fraction, most: int) -> Array:
    return np.array([[_rank(n, level) for n in range(most + 1)]])


def _rank_table(scores: Array, level: Fraction) -> Array:
    """The rank for each count of scores, as one row. A long one holds only those that occur."""
    if scores.shape[1] <= _LONGEST_TABLE:
        return _every_rank(level, scores.shape[1])
    table = np.zeros((1, scores.shape[1] + 1), np.int64)
    for n in np.count_nonzero(scores == scores, axis=1).tolist():
        table[0, n] = _rank(n, level)
    return table


def error_quantiles(
    forecast: Array, obs: Array, level: Fraction, threads: int | None
) -> dict[str, Array] | None:
    """`conformal_quantiles` of |forecast − obs|, with the cases last, without that array.

    None where the kernel leaves the work to the general path.
    """
    if obs.ndim < 2 or obs.shape[-1] > _LONGEST_TABLE:
        return None
    found = error_statistics(forecast, obs, _every_rank(level, obs.shape[-1]), threads)
    if found is None:
        return None
    return _state(found[0].reshape(-1, 1, 1), found[1].reshape(-1, 1))


def conformal_quantiles(
    sides: Sequence[Array],
    groups: Array | None,
    n_groups: int,
    levels: Sequence[Fraction],
    threads: int | None,
) -> dict[str, Array]:
    """`threshold` (calibrations, groups, edges) and `count` (calibrations, groups).

    Each of `sides` holds the scores for one of `levels`, as (calibrations, rows). `groups` holds
    group numbers in that shape. A threshold is infinite with too few rows, and NaN with none.
    """
    calibrations = len(sides[0])
    threshold = np.empty((calibrations, n_groups, len(sides)))
    count = np.empty((calibrations, n_groups), np.int64)
    for group in range(n_groups):
        for edge, (scores, level) in enumerate(zip(sides, levels, strict=True)):
            own = scores if groups is None else np.where(groups == group, scores, np.nan)
            selected, count[:, group] = order_statistics(own, _rank_table(own, level), threads)
            threshold[:, group, edge] = selected[0]
    return _state(threshold, count)


def _state(threshold: Array, count: Array) -> dict[str, Array]:
    threshold[~count.any(axis=1)] = np.nan
    return {"threshold": threshold, "count": count}
