"""The score "scaled", which `score="auto"` takes for a forecast that states its uncertainty.

The two ends of an interval are

    mean + shift ∓ (threshold × scale + multiple × excess).

`shift` and `scale` are the centre and the relative size of the errors. An *error model* learns
them from a third of the cases, and the others give each tail its threshold. `excess` is the part of
the forecast's spread that lies beyond what the model has seen. It is taken at its word, with the
`multiple` that a normal distribution has at that level.

With few cases nothing is learnt: the shift is 0, the scale is 1, all the spread is excess, and all
the cases give both tails one threshold. That choice is made for each point, group and level. It
goes by the numbers of cases and never by their values, so the guarantee is exact on both routes.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.order_statistics import order_statistics
from fastuq._fitting.domain import state_at
from fastuq._fitting.features import stacked
from fastuq._fitting.support import Bounds
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq._scores.compute.view import Pair, View
from fastuq.conformal._ranks import ROUNDING, Ranking, cases_needed, tail_level

COLUMNS = ("s0", "mean", "spread")
"""What a fit needs of each case. The first is the error, y − mean."""

# The least numbers of rows to learn from, and to take two thresholds from.
_LEAST_TO_LEARN, _LEAST_TO_RANK = 12, 40


class RangeView(View):
    """Stands for a distribution with bounds, whose mean and spread say little of its two tails.

    The moments are those of the normal distribution with the same 5 to 95 % range.
    """

    def __init__(self, view: View) -> None:
        low, high = view.band(0.1)
        self._moments = (low + high) / 2, (high - low) / (2 * NormalDist().inv_cdf(0.95))

    @property
    def moments(self) -> Pair:
        return self._moments


class ErrorModel(NamedTuple):
    """What `_engine.error_model.fit` gives. The order of the fields is a stored format."""

    offset: Array
    slope: Array
    base: Array
    per_spread: Array
    per_room: Array
    least_mean: Array
    most_mean: Array
    most_spread: Array
    least_distance: Array
    most_room: Array

    def terms(self, mean: Array, spread: Array, bounds: Bounds | None) -> tuple[Array, ...]:
        """The shift, the scale and the excess, as new arrays."""
        mean, spread = np.broadcast_arrays(mean, spread)
        held, seen = np.maximum(mean, self.least_mean), np.minimum(spread, self.most_spread)
        shift = np.minimum(held, self.most_mean, out=held)
        shift *= self.slope
        shift += self.offset
        scale = self.per_spread * seen
        scale += self.base
        if bounds:
            room = np.subtract(_distance(mean, bounds), self.least_distance)
            np.minimum(np.maximum(room, 0, out=room), self.most_room, out=room)
            scale += np.multiply(room, self.per_room, out=room)
        return shift, scale, np.subtract(spread, seen, out=seen)

    @property
    def most_scale(self) -> Array:
        return self.base + self.per_spread * self.most_spread + self.per_room * self.most_room


_UNLEARNT = np.array([[name == "base" for name in ErrorModel._fields]], np.float64)


def _distance(mean: Array, bounds: Bounds | None) -> Array | float:
    """How far the mean lies inside the nearer bound, or 0 where there is none."""
    low, high = bounds or (None, None)
    if low is None:
        return 0.0 if high is None else high - mean
    return mean - low if high is None else np.minimum(mean - low, high - mean)


class ScaledScore(NamedTuple):
    """The score for one calibrator. It adds two entries to the state.

    "error_model" is (calibrations, the fields of `ErrorModel`). "learnt" is (calibrations, groups,
    levels), and 1 where the thresholds go with that model.
    """

    ranking: Ranking
    bounds: Bounds | None

    def multiple(self, alpha: float) -> float:
        """A band's spread is half its width, whatever the level."""
        return 1.0 if self.ranking.domain.bands else -NormalDist().inv_cdf(alpha / 2)

    def sides(self, block: Block, threads: int | None) -> tuple[State, list[Array]]:
        """The state, and each edge's scores.

        A row that a model has learnt from has no score. Joint calibrations keep those scores, since
        they set aside the same third themselves.
        """
        error, mean, spread = (block[name] for name in COLUMNS)
        first, _ = self.ranking.third_and_rest(error.shape[1])
        models, enough = self._learn([error, mean, spread], first, threads)
        learnt = enough[:, None, None] & self._can_rank(block, first)
        model = ErrorModel(*np.ascontiguousarray(models.T)[..., None])
        shift, scale, excess = model.terms(mean, spread, self.bounds)
        residual = np.subtract(error, shift, out=shift)
        if not self.ranking.joint:
            residual[:, first] = np.nan
        sides = []
        for level, alpha in enumerate(self.ranking.alphas):
            spare = excess if level == len(self.ranking.alphas) - 1 else None
            upper = np.multiply(excess, -self.multiple(alpha), out=spare)
            pair = [upper - residual, np.add(upper, residual, out=upper)]
            for side in pair:
                side /= scale
            if (some := np.flatnonzero(~learnt[..., level].all(axis=1))).size:
                group = np.maximum(block["group"][some], 0) if "group" in block else 0
                own, margin = (
                    learnt[some[:, None], group, level],
                    self.multiple(alpha) * spread[some],
                )
                for side, sign in zip(pair, (-1, 1), strict=True):
                    side[some] = np.where(own, side[some], sign * error[some] - margin)
            sides += pair
        return {"error_model": models, "learnt": learnt.astype(np.int8)}, sides

    def _learn(self, columns: list[Array], rows: Array, threads: int | None) -> tuple[Array, Array]:
        """The models from these rows of `COLUMNS`, and whether each had enough of them."""
        models = _UNLEARNT.repeat(len(columns[0]), axis=0)
        if len(rows) < _LEAST_TO_LEARN:
            return models, np.zeros(len(models), bool)
        from fastuq._engine import error_model  # Numba is slow to import.

        table = stacked([*columns, columns[1]], rows).transpose(0, 2, 1)
        table[:, 3] = _distance(table[:, 1], self.bounds)
        counts = np.arange(len(rows) + 1)[None]
        (large,), count = order_statistics(np.abs(table[:, 0]), counts - counts // 10, threads)
        enough = count >= _LEAST_TO_LEARN
        error_model.fit(table, np.where(enough, large, 0.0), models)
        return models, enough

    def _can_rank(self, block: Block, first: Array) -> Array:
        """Whether the rows outside `first` suffice, as (calibrations, groups, levels)."""
        known, n_groups = ~np.isnan(block["s0"]), self.ranking.domain.group_count
        alphas = self.ranking.alphas
        if self.ranking.joint:
            return np.ones((len(known), n_groups, len(alphas)), bool)
        known[:, first] = False
        counts = np.empty((len(known), n_groups, 1), np.int32)
        for group in range(n_groups):
            rows = known & (block["group"] == group) if "group" in block else known
            counts[:, group, 0] = rows.sum(axis=1, dtype=np.int32)
        needed = [cases_needed(tail_level(alpha, 2)) for alpha in alphas]
        return counts >= np.maximum(needed, _LEAST_TO_RANK)

    def share_thresholds(
        self, state: State, sides: list[Array], groups: Array | None, threads: int | None
    ) -> None:
        """Where nothing was learnt, give both tails the threshold of the larger of their scores."""
        for level, alpha in enumerate(() if self.ranking.joint else self.ranking.alphas):
            learnt, tails = state["learnt"][..., level, None], slice(2 * level, 2 * level + 2)
            if (some := np.flatnonzero(~learnt.all(axis=(1, 2)))).size:
                larger = np.maximum(*(side[some] for side in sides[tails]))
                among = None if groups is None else groups[some]
                found = self.ranking.at_levels([tail_level(alpha, 1)], [larger], among, threads)
                own = state["threshold"][some, :, tails]
                state["threshold"][some, :, tails] = np.where(learnt[some], own, found["threshold"])

    def unlearnt(self, calibrations: int) -> State:
        """The state of calibrations that have learnt nothing."""
        shape = calibrations, self.ranking.domain.group_count, len(self.ranking.alphas)
        models = _UNLEARNT.repeat(calibrations, axis=0)
        return {"error_model": models, "learnt": np.zeros(shape, np.int8)}

    def check(self, state: State) -> None:
        """Raise unless a file's arrays have the right shapes."""
        shapes = state["error_model"].shape[1:], state["learnt"].shape[1:]
        if shapes != (_UNLEARNT[0].shape, (state["count"].shape[1], len(self.ranking.alphas))):
            raise ValueError("its error model does not go with its levels and groups")

    def model_at(self, state: State, index: Array, group: Array | int, level: int) -> ErrorModel:
        """The model that goes with the thresholds of these calibrations and groups."""
        fields = state_at(state["error_model"], index)
        if not (learnt := state["learnt"][index, group, level]).all():
            fields = np.where(learnt[..., None], fields, _UNLEARNT[0])
        return ErrorModel(*np.ascontiguousarray(np.moveaxis(fields, -1, 0)))

    def cutoffs(
        self, state: State, block: Block, moments: Pair, thresholds: Sequence[Array]
    ) -> list[Array]:
        """How far each end lies from the mean: downwards for a lower end, upwards for an upper."""
        group = np.maximum(block["group"], 0) if "group" in block else 0
        cutoffs = []
        for level, alpha in enumerate(self.ranking.alphas):
            model = self.model_at(state, block["index"], group, level)
            shift, scale, excess = model.terms(*moments, self.bounds)
            excess *= (1 + ROUNDING) * self.multiple(alpha)
            excess += ROUNDING * np.abs(shift)
            lower, upper = (
                (t + ROUNDING * np.abs(t)) * scale + excess
                for t in thresholds[2 * level : 2 * level + 2]
            )
            cutoffs += [np.subtract(lower, shift, out=lower), np.add(upper, shift, out=upper)]
        return cutoffs
