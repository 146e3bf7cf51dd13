"""One update of an adaptive calibration: judge the issued intervals, and move the thresholds.

The cases of one update were mostly issued with one threshold. If each of them moved it by its own
miss, a long batch would repeat one correction many times. So after a threshold's first few cases,
each is judged against its interval as that would be now, with the moves that the update has made.
Where the interval does not tell that, the case has a weight that falls as the batch goes on.
"""

from __future__ import annotations

import datetime
import functools
import json
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.quantile_tracking import SIGMA_PER_DISTANCE, Tracks, track
from fastuq._fitting import groups as _groups
from fastuq._fitting.domain import NOT_FITTED
from fastuq._fitting.points import Points
from fastuq._labels.case_dates import in_period
from fastuq._labels.frame import describe_sizes
from fastuq._labels.times import holds_dates, time_names
from fastuq._run.fit_points import State, as_rows
from fastuq._run.job import Block, ResultType
from fastuq._run.map_points import map_points
from fastuq._scores.compute.view import wide
from fastuq.conformal import _prediction_sets, _ranks
from fastuq.conformal._prediction_sets import GROUP_NUMBER, Issued, Limits
from fastuq.conformal._scores import SCALED, USERS

if TYPE_CHECKING:
    from fastuq.conformal._adaptive import Adaptive, Ledger

# σ starts at no more than this multiple of the margin between the forecast and the interval's end.
_MOST_SIGMA_PER_MARGIN = 3
# This many cases of one update are judged against their intervals as those were issued.
_AS_ISSUED = 10
# For scores without units: the interval's width is (this + its two cutoffs) × the score's divisor.
_WIDTH_AT_ZERO = {"normalized": 0.0, "cqr_r": 1.0}


class _Outcomes(NamedTuple):
    """How one level's intervals fared, as (cases, points) arrays. NaN marks an unknown pair."""

    obs: Array
    gap: Array
    """Its distance from the interval: below 0 under it, and above 0 for any other miss."""
    above_lower: Array
    below_upper: Array
    """Its distances from the two ends, where those are not held by a bound."""
    width: Array


class Update:
    """Works on copies of a calibrator's state and ledger, which `finish` hands over."""

    def __init__(self, calibrator: Adaptive) -> None:
        self._calibrator = calibrator
        self._domain, self._score = calibrator._domain, calibrator._score
        self._levels = calibrator._ranking.levels
        self._ledger = replace(calibrator._ledger, counted=dict(calibrator._ledger.counted))
        self._state = {name: values.copy() for name, values in calibrator._state.items()}
        if Tracks._fields[0] not in self._state:
            self._state |= self._first_tracks()
        _undo_provisional_steps(self._state)
        self._first_threshold = calibrator._state["threshold"]
        self._batch = np.zeros(self._state["count"].shape, np.int64)
        self.skipped: set[object] = set()
        """The dates that were left out, because they lie within the period of the fit."""
        self._in_unseen_groups = 0

    def _first_tracks(self) -> State:
        """A file's σ may have been blown up by an outlier, which leaves the threshold sound."""
        threshold, tails = self._state["threshold"], self._score.tails
        tracks = {name: np.zeros(threshold.shape) for name in Tracks._fields}
        if tails == 2 or self._score.least == 0:
            margin = threshold.reshape(*threshold.shape[:2], -1, tails).mean(axis=-1)
            most, sigma = _MOST_SIGMA_PER_MARGIN * margin, self._sigma[:, None]
            usual = np.where((most > 0) & (most < sigma), most / SIGMA_PER_DISTANCE, 0.0)
            tracks["usual_distance"] = usual.repeat(tails, axis=-1)
        return tracks

    @property
    def _sigma(self) -> Array:
        """A view of the fit's σ, as (calibrations, levels)."""
        return self._state["scale"].reshape(self._domain.size, -1)

    def add(self, issued: Issued, obs: object, case: ArrayLike | None, groups: object) -> None:
        """Count these intervals, as `Adaptive.update` describes."""
        domain = self._domain
        levels = [
            self._read(each) for each in _prediction_sets.at_levels(issued, self._calibrator.alpha)
        ]
        points = levels[0]
        numbers = domain.locate(points, pooled=True)
        along, labels = self._cases(points, numbers, case)
        if 0 in points.shape:
            return
        are_dates = holds_dates(xr.Variable("case", labels))
        seen = in_period(labels, domain.period) if are_dates else np.zeros(len(labels), bool)
        self.skipped.update(labels[seen].tolist())
        rows = np.flatnonzero(~seen).tolist()
        if not rows:
            return
        keys = self._ledger.admit(labels[rows], self._calibrator.window)
        others = [axis for axis in range(len(points.shape)) if axis not in along]

        def by_case(array: Array) -> Array:
            return as_rows(np.asarray(array), points.shape, along, others)

        y, limits = points.observations(obs), self._calibrator._limits(points.dtype == np.float32)
        if not points.has_classes:
            y = domain.screen(None).obs(y)
        if isinstance(obs, xr.DataArray):  # The intervals do not say of which quantity they are.
            domain.check_quantity(obs, "obs")
        judge = functools.partial(_judged, limits)
        outcomes = []
        for level in levels:
            found = map_points(
                points.job(judge, level.arrays | {"obs": y}), [ResultType()] * 5, None
            )
            outcomes.append(_Outcomes(*map(by_case, found)))
        group, numbers = by_case(self._groups(issued, groups, points)), by_case(numbers)[0]
        known = np.all([~np.isnan(level.gap) for level in outcomes], axis=0)
        self._in_unseen_groups += int((known & (group == _groups.UNSEEN))[rows].sum())
        distinct = np.unique(numbers, return_index=True)[1]
        distinct = distinct[numbers[distinct] != NOT_FITTED]
        for key, row in sorted(zip(keys, rows, strict=True)):
            at = distinct[known[row, distinct] & (group[row, distinct] >= 0)]
            at = at[self._ledger.record(key, numbers[at], domain.size * domain.pooled)]
            fresh = [_Outcomes(*(column[row, at] for column in level)) for level in outcomes]
            self._move(numbers[at] // domain.pooled, group[row, at].astype(np.intp), fresh)

    def finish(self) -> tuple[State, Ledger]:
        """The new state and ledger."""
        if self._in_unseen_groups:
            messages.warn(
                f"{self._in_unseen_groups} observation(s) are in a group that the fit did not see, "
                "and are left out. Its intervals stay infinite; fit again, with cases of that group"
            )
        self._ledger.trim(self._calibrator.window)
        return self._state, self._ledger

    def _read(self, issued: Issued) -> Points:
        """One level's intervals. Another calibrator's misses would make the thresholds run away."""
        points = _prediction_sets.read(issued, "issued")
        if points.has_classes != (self._domain.classes is not None):
            raise ValueError("issued must hold what this calibration predicts, intervals or sets")
        self._domain.check_points(points)
        stated, own = _prediction_sets.stated(issued), self._calibrator._attributes()
        for name in ("conformal_method", "conformal_score"):
            if stated.get(name, own[name]) != own[name]:
                raise ValueError(
                    f"issued was made with {name}={stated[name]!r}, not {own[name]!r}; pass the "
                    "intervals that this calibration issued"
                )
        return points

    def _move(self, calibration: Array, group: Array, outcomes: list[_Outcomes]) -> None:
        """Count one case's observations, each given with its calibration and group."""
        state, score, tails = self._state, self._score, self._score.tails
        _, n_groups, edges = state["threshold"].shape
        threshold = state["threshold"].reshape(-1)
        tracks = Tracks(*(state[name].reshape(-1) for name in Tracks._fields))
        np.add.at(state["count"], (calibration, group), 1)
        count = state["count"][calibration, group]
        self._batch[calibration, group] += 1  # Once for a case, however many points are pooled.
        batch = self._batch[calibration, group]
        with np.errstate(all="ignore"):
            rates = [self._end_per_threshold(calibration, group, *at) for at in enumerate(outcomes)]
        for edge, level in enumerate(self._levels):
            own, rate = outcomes[edge // tails], rates[edge // tails]
            sigma = self._sigma[:, edge // tails]
            if not score.in_units:  # Scores that never varied give no step, but 1 suits these.
                sigma[calibration[(sigma[calibration] == 0) & (own.gap != 0)]] = 1.0
            cells = (calibration * n_groups + group) * edges + edge
            missed = own.gap != 0 if tails == 1 else own.gap > 0 if edge % 2 else own.gap < 0
            ends = own.above_lower, own.below_upper
            weights = np.full(len(cells), 1 / self._domain.pooled)
            with np.errstate(all="ignore"):
                inside = ends[edge % 2] if tails == 2 else np.fmin(*ends)
                inside = inside / rate
                if (late := batch > _AS_ISSUED).any():
                    rise = threshold[cells] - self._first_threshold.reshape(-1)[cells]
                    inside = inside + np.where(late, rise, 0)
                    told = np.isfinite(inside)
                    missed = np.where(late & told, inside < 0, missed)
                    # An end on a bound may have left it, if the threshold has fallen.
                    held = np.isnan(ends[edge % 2] if tails == 2 else ends[0] + ends[1])
                    told = np.where(held & np.isfinite(rate), rise >= 0, told)
                    weights *= np.where(late & ~told, _AS_ISSUED / batch, 1)
            if score.in_units:
                distance = np.abs(inside)
            else:
                distance = self._distance_without_units(threshold[cells])
            given = cells, sigma[calibration], missed, distance, own.obs, weights
            track(threshold, tracks, *given, self._calibrator.step, float(level))
            moved = np.maximum(threshold[cells], score.least)
            ready = (moved == np.inf) & (count >= _ranks.cases_needed(level))
            threshold[cells] = np.where(ready, state["largest"][calibration, edge], moved)

    def _end_per_threshold(
        self, calibration: Array, group: Array, level: int, outcomes: _Outcomes
    ) -> Array | float:
        """How far each interval's end moves when its threshold rises by 1, or NaN if unknown.

        Where that differs from case to case, it is estimated from the interval's width.
        """
        score = self._score
        if score != SCALED and score.name not in _WIDTH_AT_ZERO:
            return 1.0 if score.in_units else np.nan
        cutoffs = (
            self._first_threshold[calibration, group, score.tails * level + tail]
            for tail in (0, score.tails - 1)
        )
        # A bound has cut off an unknown part of its side of the interval. Half is the middle guess.
        sides = [
            cutoff * np.where(np.isnan(distance), 0.5, 1)
            for cutoff, distance in zip(cutoffs, outcomes[2:4], strict=True)
        ]
        estimate = outcomes.width / (sides[0] + sides[1] + _WIDTH_AT_ZERO.get(score.name, 0))
        if score != SCALED:
            return np.where(estimate > 0, estimate, np.nan)
        model = self._calibrator._scaled.model_at(self._state, calibration, group, level)
        return np.fmax(np.fmin(estimate, model.most_scale), model.base)

    def _distance_without_units(self, threshold: Array) -> Array:
        """An issued interval does not tell such a score. This stands for its usual distance."""
        if self._score == USERS:
            return np.full(threshold.shape, np.nan)
        size = np.ones(threshold.shape) if self._score.name == "density" else np.abs(threshold)
        return SIGMA_PER_DISTANCE * np.maximum(size, 1)

    def _cases(
        self, points: Points, numbers: Array, case: ArrayLike | None
    ) -> tuple[list[int], Array]:
        """The axis of the cases, if there is one, and their labels."""
        (dim,) = self._domain.cases
        along = [axis for axis, size in enumerate(points.shape) if size != numbers.shape[axis]]
        if len(along) > 1:
            raise ValueError(
                f"issued has more than one axis of cases in {describe_sizes(points.sizes)}"
            )
        count = points.shape[along[0]] if along else 1
        if case is None:
            times = time_names(points.frame)
            # Beside a lead, a valid time would pass for the start of another case.
            names = (dim, times.start, times.valid if times.lead is None else None)
            coords = (points.frame.coords.get(name) for name in names)
            case = next((c.values for c in coords if c is not None and c.size == count), None)
        if case is None:
            raise ValueError(
                f"issued has no {dim!r} labels, so a repeated update could not be told from a new "
                "one; name its cases with case=, such as a date or a day number"
            )
        labels = np.asarray(case).ravel()
        if labels.size != count:
            raise ValueError(f"case has {labels.size} label(s), but issued holds {count} case(s)")
        if pd.isna(labels).any():
            raise ValueError("a case has no label (NaN or NaT), so it cannot be counted once")
        if count and isinstance(labels[0], datetime.date):
            labels = pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
        return along, labels

    def _groups(self, issued: Issued, groups: object, points: Points) -> Array:
        """Each point's group number: from `groups`, or else as the intervals state it."""
        field = _prediction_sets.fields_in(issued).get(GROUP_NUMBER)
        if groups is None and self._domain.groups and field is not None:
            stated = getattr(field, "attrs", {}).get("groups")
            names = json.loads(stated) if stated else self._domain.groups
            numbers = np.asarray(points.own(field, GROUP_NUMBER))
            numbers = np.nan_to_num(numbers, nan=_groups.MISSING).astype(np.intp)
            return _groups.renumbered(numbers, names, self._domain)
        given = _groups.matched(groups, self._domain, points)
        return np.array(0) if given is None else given


def _undo_provisional_steps(state: State) -> None:
    """Migrate a calibration that version 0.2 stored between the first two misses of a threshold
    without σ. It held a step that the next update was to take back, and the threshold from before.
    """
    waiting = (state["usual_distance"] == 0) & (state["far_largest"] > 0)
    state["threshold"][waiting] = state["far_second"][waiting]
    state["far_second"][waiting], state["far_largest"][waiting] = state["far_largest"][waiting], 0


def _judged(limits: Limits | None, context: Context, block: Block) -> list[Array]:
    """The fields of `_Outcomes`, for a block of intervals and observations."""
    obs = context.wide("obs", block["obs"])
    y = obs if limits is None else np.clip(obs, limits.of_lower[0], limits.of_upper[1])
    _, gap = _prediction_sets.size_and_gap(context, block | {"obs": y})
    if "lower" not in block:
        return [obs, gap, *[gap * np.nan] * 3]
    lower, upper = block["lower"][..., 0], block["upper"][..., 0]
    width = wide(upper) - lower
    if limits is not None:
        lower = np.where(lower > limits.of_upper[0], lower, np.nan)
        upper = np.where(upper < limits.of_lower[1], upper, np.nan)
    return [obs, gap, y - lower, upper - y, width]
