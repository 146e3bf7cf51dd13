"""The conformal quantile: an exact rank, counted for each calibration after missing values."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from fastuq._core.arrays import Array
from fastuq._engine.selection import order_statistics


def checked_alpha(alpha: Any) -> float:
    """The miscoverage as the float nearest to the decimal that the user typed."""
    if isinstance(alpha, bool) or not isinstance(alpha, numbers.Real):
        raise TypeError(f"alpha must be one number, such as 0.1 for 90 % coverage, not {alpha!r}")
    if not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.1 gives 90 % coverage), not {alpha}")
    return float(str(alpha)) if isinstance(alpha, np.floating) else float(alpha)


def tail_level(alpha: float, tails: int) -> Fraction:
    """Each tail's share of alpha, free of binary rounding."""
    return Fraction(repr(alpha)) / tails


def cases_needed(level: Fraction) -> int:
    """The least n whose rank does not exceed n."""
    return math.ceil(1 / level) - 1


@functools.lru_cache(maxsize=4)
def rank_table(level: Fraction, most: int) -> Array:
    """k = ⌈(n + 1)(1 − level)⌉ for n = 0..most, as one row."""
    fits = (most + 1) * level.numerator < 2**63 and level.denominator < 2**63
    sizes = np.arange(1, most + 2).astype(np.int64 if fits else object)
    return (sizes - sizes * level.numerator // level.denominator).astype(np.int64)[None]


def conformal_quantiles(
    sides: Sequence[Array],
    groups: Array | None,
    n_groups: int,
    level: Fraction,
    threads: int | None,
) -> dict[str, Array]:
    """`threshold` (calibrations, groups, tails) and `count` (calibrations, groups).

    Each of `sides` holds one tail's scores as (calibrations, rows). `groups` holds group numbers
    in that shape. A threshold is infinite where the rows are too few.
    """
    calibrations, rows = sides[0].shape
    threshold = np.empty((calibrations, n_groups, len(sides)))
    count = np.empty((calibrations, n_groups), np.int64)
    ranks = rank_table(level, rows)
    for group in range(n_groups):
        for tail, scores in enumerate(sides):
            own = in_group(scores, groups, group)
            selected, count[:, group] = order_statistics(own, ranks, threads)
            threshold[:, group, tail] = selected[0]
    return {"threshold": threshold, "count": count}


def in_group(scores: Array, groups: Array | None, group: int) -> Array:
    """The scores, with NaN in the rows of other groups."""
    return scores if groups is None else np.where(groups == group, scores, np.nan)
