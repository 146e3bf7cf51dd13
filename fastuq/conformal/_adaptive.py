"""Quantile tracking: thresholds that follow the misses of the regions that were issued."""

from __future__ import annotations

import copy
import json
from typing import Any, Self

import numpy as np

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._fitting import groups as _groups
from fastuq._fitting import storage
from fastuq._fitting.blocks import Block, State, StepOutput, as_rows, over_points
from fastuq._fitting.points import Points
from fastuq._forecasts import variable_of
from fastuq._labels.frame import describe_sizes
from fastuq._labels.times import time_names
from fastuq.conformal import _prediction_sets, _ranks
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._ledger import Ledger
from fastuq.conformal._split import ScoreCalibrator

_GROUP = "group_number"


class Adaptive(ScoreCalibrator):
    """Conformal regions under drift, by quantile tracking.

    `fit` starts each threshold as `Split` does. Each observation then moves it by
    step × s × (missed − alpha), where s is the standard deviation of that calibration's scores.
    The signed score tracks each tail at alpha/2. Pooled points share one such move for each case.

    With bounded scores, the share of misses over a long run tends to alpha or less, with no
    assumption on the data. That is an average over time, for each calibration and group; it says
    nothing of any one day.

    `window` is the number of latest cases for which the calibrator remembers what it has counted.
    """

    _METHOD = "adaptive"
    _OPTIONS = (*Calibrator._OPTIONS, "step", "window")
    _TOO_FEW = "their regions are infinite until updates have brought enough"

    def __init__(
        self,
        score: Any = "absolute",
        *,
        alpha: float = 0.1,
        step: float = 0.1,
        bounds: Any = None,
        window: int = 128,
    ) -> None:
        super().__init__(score, alpha, bounds)
        if not isinstance(step, int | float | np.number) or not 0 < step < np.inf:
            raise ValueError(f"step must be a positive number, such as 0.1, not {step!r}")
        if not isinstance(window, int | np.integer) or window < 1:
            raise ValueError(f"window must be a whole number of cases from 1 up, not {window!r}")
        self.step, self.window = float(step), int(window)
        self._ledger = Ledger()

    def update(self, issued: Any, obs: Any, *, case: Any = None, groups: Any = None) -> Self:
        """Move the thresholds by the misses of `issued`, a result of `predict`, and return self.

        Each (case, point) counts once, when its observation is finite. So a repeat changes nothing,
        and a late observation counts when it comes, against the region that was issued.

        Labelled regions carry their case labels and groups, also through a file. With NumPy, name
        the cases with `case` (numbers, dates or strings that sort in time), and pass `groups`.
        A case older than the `window` latest is a ValueError. After any error nothing has changed.

        The cases given to `fit` are not on that record, so a date within their period is counted
        with a warning. A group that `fit` never saw is not learnt, and also gives a warning.
        """
        if self._variables and (parts := _prediction_sets.by_variable(issued)):
            self._variables = self._variables | {
                name: copy.copy(self._variable(name)).update(
                    part, variable_of(obs, name, "obs"), case=case, groups=groups
                )
                for name, part in parts.items()
            }
            return self
        domain, points = self._domain, _prediction_sets.read(issued, "issued")
        if (points.kind == "Categorical") != (domain.kind == "Categorical"):
            raise ValueError("issued must hold the kind of region that this calibration predicts")
        domain.check_points(points)
        _prediction_sets.check_alpha(issued, self.alpha, error=True)
        self._check_issuer(issued)
        numbers = domain.locate(points, pooled=True)
        along, labels = self._cases(points, numbers, case)
        if 0 in points.shape:
            return self
        ledger, keys = self._ledger.opened(labels, self.window)
        arrays = points.arrays | {"obs": points.observed(obs)}
        found = over_points(
            _prediction_sets.outcomes, arrays, points.shape, [StepOutput()] * 3, None
        )
        others = [axis for axis in range(len(points.shape)) if axis not in along]
        covered, gap, group, numbers = (
            as_rows(np.asarray(column), points.shape, along, others)
            for column in (found[0], found[2], self._issued_groups(issued, groups, points), numbers)
        )
        first = np.zeros(numbers.shape[1], bool)
        first[np.unique(numbers[0], return_index=True)[1]] = True
        state = {name: values.copy() for name, values in self._state.items()}
        fresh = np.zeros(len(keys), bool)
        for row in sorted(range(len(keys)), key=keys.__getitem__):
            at = np.flatnonzero(first & ~np.isnan(covered[row]) & (group[row] >= 0))
            at = at[ledger.record(keys[row], numbers[row, at], domain.size * domain.pooled)]
            where = numbers[row, at] // domain.pooled, group[row, at].astype(np.intp)
            self._move(state, where, covered[row, at], gap[row, at])
            fresh[row] = at.size > 0
        if ledger.kind == "date" and (again := domain.in_period(labels[fresh]).sum()):
            report.warn(
                f"{again} case(s) lie within the period of the fit, {domain.period}, so any "
                "observation that the fit had now counts twice; update with later cases only"
            )
        if unseen := np.count_nonzero(~np.isnan(covered) & (group == _groups.UNSEEN)):
            report.warn(
                f"{unseen} observation(s) are in a group that the fit did not see. Updates add no "
                "group, so its regions stay infinite; fit again, with cases of that group"
            )
        ledger.trim(self.window)
        self._state, self._ledger = state, ledger
        return self

    def _check_issuer(self, issued: Any) -> None:
        """Another calibrator's misses do not answer to these thresholds, which would run away."""
        stated, own = _prediction_sets.stated(issued), self._attributes()
        for name in ("conformal_method", "conformal_score"):
            if stated.get(name, own[name]) != own[name]:
                raise ValueError(
                    f"issued was made with {name}={stated[name]!r}, not {own[name]!r}; pass the "
                    "regions that this calibration issued"
                )

    def _move(self, state: State, where: tuple[Array, Array], covered: Array, gap: Array) -> None:
        threshold, scale, own = state["threshold"], state["scale"], where[0]
        # Scores that never varied give no step. The first miss then sets one.
        unscaled = (scale[own] == 0) & (covered == 0)
        np.maximum.at(scale, own[unscaled], np.abs(gap[unscaled]) if self._score.in_units else 1.0)
        missed = np.stack([gap < 0, gap > 0] if self._score.tails == 2 else [covered == 0], axis=-1)
        stride = self.step * scale[own, None] / self._domain.pooled
        np.add.at(threshold, where, stride * (missed - float(self._level)))
        np.add.at(state["count"], where, 1)
        enough = state["count"][where] >= _ranks.cases_needed(self._level)
        moved = np.maximum(threshold[where], self._score.least)
        threshold[where] = np.where(
            (moved == np.inf) & enough[:, None], state["largest"][own], moved
        )

    def _cases(self, points: Points, numbers: Array, case: Any) -> tuple[list[int], Array]:
        """The axis of the cases, if there is one, and their labels."""
        (dim,) = self._domain.cases
        along = [a for a, size in enumerate(points.shape) if size != numbers.shape[a]]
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
        return along, labels

    def _issued_groups(self, issued: Any, groups: Any, points: Points) -> Any:
        if groups is None and self._domain.groups and _prediction_sets.has_field(issued, _GROUP):
            numbers = np.nan_to_num(
                np.asarray(points.numbers(issued[_GROUP], _GROUP)), nan=_groups.MISSING
            )
            names = json.loads(issued[_GROUP].attrs.get("groups", "null")) or self._domain.groups
            return _groups.renumbered(numbers.astype(np.intp), names, self._domain)
        numbers = _groups.matched(groups, self._domain, points)
        return 0 if numbers is None else numbers

    def _issue(self, regions: Any, points: Points, groups: Array | None) -> Any:
        if groups is None or not points.labelled:
            return regions
        attrs = {"long_name": "place of the Mondrian group among the calibration's"}
        attrs["groups"] = json.dumps(self._domain.groups)  # A later fit may have other groups.
        return regions.assign({_GROUP: (points.dims, np.broadcast_to(groups, points.shape), attrs)})

    def _begin(self, points: Points, features: Any) -> Block:
        if len(self._domain.cases) != 1:
            raise ValueError("Adaptive takes one dim, the one that runs in time; pool the others")
        self._ledger = Ledger()
        return super()._begin(points, features)

    def _calibrate(self, block: Block, threads: int | None) -> State:
        sides = [block[f"side{tail}"] for tail in range(self._score.tails)]
        used = np.isfinite(sides[-1]) & (block.get("group", 0) >= 0)
        scores, count = np.ascontiguousarray(np.where(used, sides[-1], 0)), used.sum(axis=1)
        gaps = np.ascontiguousarray(used * (scores - (scores.sum(axis=1) / count)[:, None]))
        scale = np.sqrt((gaps**2).sum(axis=1) / np.maximum(count - 1, 1))
        largest = np.stack([np.where(used, side, -np.inf).max(axis=1) for side in sides], axis=-1)
        constant = np.where(used, scores, np.inf).min(axis=1) >= largest[:, -1]
        state = {"scale": np.where(constant, 0.0, scale), "largest": largest}
        return super()._calibrate(block, threads) | state

    def _stored(self) -> storage.StoredModel:
        return super()._stored()._replace(extras=self._ledger.to_dataset())

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        self._ledger = Ledger.from_dataset(stored.extras)
