"""The conformal quantile: an exact rank, counted for each calibration after missing values."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._engine.order_statistics import error_statistics, order_statistics
from fastuq._fitting.domain import FitDomain
from fastuq._run.fit_points import State

ROUNDING = 1e-14
"""Cutoffs are widened by this share, so that no rounding drops a score that ties with one."""
_LONGEST_TABLE = 10_000
_MOST_GAPS = 0.1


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


@functools.lru_cache(maxsize=8)
def _third_and_rest(cases: int) -> tuple[Array, Array]:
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
) -> State | None:
    """The state for the scores |forecast − obs|, with the cases last, without that array.

    None where the kernel leaves the work to the general path.
    """
    if obs.ndim < 2 or obs.shape[-1] > _LONGEST_TABLE:
        return None
    found = error_statistics(forecast, obs, _every_rank(level, obs.shape[-1]), threads)
    if found is None:
        return None
    return _state(found[0].reshape(-1, 1, 1), found[1].reshape(-1, 1))


class Ranking(NamedTuple):
    """How one calibrator takes its thresholds from its scores.

    An *edge* is one tail of one level, and the tails vary fastest. `sides` holds each edge's
    scores, and `groups` any group numbers, all as (calibrations, rows). A state has "threshold" as
    (calibrations, groups, edges) and "count" as (calibrations, groups).
    """

    domain: FitDomain
    alphas: Sequence[float]
    tails: int
    joint: Sequence[Hashable]
    """The dimensions along which all points are covered at once. The calibrations then come in
    *sets* of `_width`, such as the leads at one station."""

    @property
    def levels(self) -> list[Fraction]:
        """The share of misses at which each edge's threshold is taken."""
        shares = 1 if self.joint else self.tails  # A joint maximum is also taken over the tails.
        return [tail_level(alpha, shares) for alpha in self.alphas for _ in range(self.tails)]

    @property
    def _width(self) -> int:
        return math.prod(self.domain.frame.sizes[dim] for dim in self.joint)

    def third_and_rest(self, rows: int) -> list[Array]:
        """The rows that a score's centre and scale are learnt from, and those that calibrate it."""
        return [self.domain.rows_of(part) for part in _third_and_rest(rows // self.domain.pooled)]

    def calibrate(
        self, sides: Sequence[Array], groups: Array | None, least: float, threads: int | None
    ) -> State:
        """`quantiles`, after joint scores have been put on one scale. None is below `least`."""
        if not self.joint:
            return self.quantiles(sides, groups, threads)
        first, second = self.third_and_rest(sides[0].shape[1])
        scalings = [self._scaling(side[:, first], least) for side in sides]
        scaled = [(s[:, second] - c) / size for (c, size), s in zip(scalings, sides, strict=True)]
        state = self.quantiles(scaled, None if groups is None else groups[:, second], threads)
        for edge, (centre, size) in enumerate(scalings):
            margin = state["threshold"][..., edge] * size
            slack = ROUNDING * (np.abs(centre) + np.abs(margin))
            state["threshold"][..., edge] = centre + margin + slack
        return state

    def quantiles(self, sides: Sequence[Array], groups: Array | None, threads: int | None) -> State:
        """The state, from scores that are on one scale if they are joint."""
        if self.joint:
            return self._joint_quantiles(sides, groups)
        return self.at_levels(self.levels, sides, groups, threads)

    def at_levels(
        self,
        levels: Sequence[Fraction],
        sides: Sequence[Array],
        groups: Array | None,
        threads: int | None,
    ) -> State:
        """Each calibration alone. A threshold is infinite with too few rows, and NaN with none."""
        shape = len(sides[0]), self.domain.group_count
        threshold, count = np.empty((*shape, len(sides))), np.empty(shape, np.int64)
        for group in range(shape[1]):
            for edge, (scores, level) in enumerate(zip(sides, levels, strict=True)):
                own = scores if groups is None else np.where(groups == group, scores, np.nan)
                selected, count[:, group] = order_statistics(own, _rank_table(own, level), threads)
                threshold[:, group, edge] = selected[0]
        return _state(threshold, count)

    def _joint_quantiles(self, sides: Sequence[Array], groups: Array | None) -> State:
        """The quantiles of the largest score in each set, for each of its points and tails.

        The largest of a few scores is too small for a complete case. So in a set with many gaps, a
        threshold is at least that of the complete cases. The state also gets "incomplete", which
        marks the points of such sets where those cases were too few.
        """
        width, tails = self._width, self.tails
        sets = (-1, width, sides[0].shape[1])
        if groups is not None and (groups.reshape(sets) != groups[::width, None]).any():
            raise ValueError(
                "groups varies along the joint dimensions, but points that are covered together "
                "must be in one group; label each case, as by the season of its start"
            )
        groups, levels = None if groups is None else groups[::width], self.levels[::tails]
        of_edges = [np.fmax.reduce(side.reshape(sets), axis=1) for side in sides]
        largest = [np.fmax.reduce(of_edges[i : i + tails]) for i in range(0, len(sides), tails)]
        state, known = self.at_levels(levels, largest, groups, 1), ~np.isnan(sides[0]).reshape(sets)
        is_scored, scores = known.any(axis=2), known.sum(axis=1)
        points = is_scored.sum(axis=1, keepdims=True)
        incomplete = scores.sum(axis=1) < (1 - _MOST_GAPS) * (points * (scores > 0)).sum(axis=1)
        if incomplete.any():
            is_used = incomplete[:, None] & (scores == points)
            complete = [np.where(is_used, each, np.nan) for each in largest]
            least = self.at_levels(levels, complete, groups, 1)["threshold"]
            np.maximum(state["threshold"], least, out=state["threshold"], where=np.isfinite(least))
            incomplete &= ~np.isfinite(least).all(axis=(1, 2))
        state = {name: values.repeat(width, axis=0) for name, values in state.items()}
        state["threshold"][~is_scored.ravel()], state["count"][~is_scored.ravel()] = np.nan, 0
        threshold = state["threshold"].repeat(tails, axis=2)
        return state | {"threshold": threshold, "incomplete": incomplete.repeat(width)}

    def _scaling(self, scores: Array, least: float) -> tuple[Array, Array]:
        """Each point's centre and scale of one edge's scores, as columns."""
        known, centre = np.isfinite(scores), np.full(len(scores), float(least))
        if not math.isfinite(least):
            centre = self._filled(_mean(scores, known), 0.0)
        scale = _mean(np.abs(scores - centre[:, None]), known)
        scale = self._filled(np.where(scale > ROUNDING * np.abs(centre), scale, np.nan), 1.0)
        return centre[:, None], scale[:, None]

    def _filled(self, values: Array, default: float) -> Array:
        """A point's NaN becomes the mean of its set, or else the default."""
        sets = values.reshape(-1, self._width)
        mean = np.nan_to_num(_mean(sets, ~np.isnan(sets)), nan=default)
        return np.where(np.isnan(sets), mean[:, None], sets).ravel()


def _state(threshold: Array, count: Array) -> State:
    threshold[~count.any(axis=1)] = np.nan
    return {"threshold": threshold, "count": count}


def warn_of_gaps(state: State) -> None:
    """Take "incomplete" out of the state, and say what its intervals do not cover."""
    if (incomplete := state.pop("incomplete")).any():
        messages.warn(
            f"{incomplete.sum()} of {incomplete.size} point(s) are in joint sets with hardly any "
            "complete case. Their intervals hold as many observations at once as a past case had, "
            "and not all the points; add complete cases, or drop the points with short records"
        )


def _mean(values: Array, known: Array) -> Array:
    return np.ascontiguousarray(np.where(known, values, 0)).sum(axis=1) / known.sum(axis=1)
