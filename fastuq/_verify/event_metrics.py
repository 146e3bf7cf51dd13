"""The metrics of events, such as frost: from each case's chance, and whether the event happened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._run.cells import Cells, Derived, Summand, Values
from fastuq._verify.metrics import (
    COST_RATIO,
    PROBABILITY_BIN,
    ROC_BIN,
    ROC_POINT,
    THRESHOLD,
    Means,
    Metric,
    Result,
    Skill,
    ratio,
)

if TYPE_CHECKING:
    from fastuq._engine.member_statistics import Statistic
    from fastuq._verify.cases import ModelCases

# Chances that come from no ensemble are sorted to the nearest twentieth, or hundredth.
_RELIABILITY_STEPS, _ROC_STEPS = 20, 100
_COST_RATIOS = np.array([1, 2, *range(5, 100, 5)]) / 100
_WARNED = "warned"
_COUNTS: tuple[Statistic, ...] = ("passing", "overlap")


class EventTable(NamedTuple):
    """Sums over the cases by the bin of their chance, each as (outcome, event, bin, cell)."""

    cases: Array
    weight: Array
    chance: Array


class Outcomes:
    """The (event, point) chances of one model's block, and whether each event happened.

    `amounts` are the chances or, if `out_of` is given, how many of that many members forecast the
    event. A fair Brier score is less than the plain one by `excess` × p (1 − p).
    """

    def __init__(
        self, amounts: Array, happened: Array, lacking: Array, excess: Array, out_of: int = 0
    ) -> None:
        self._amounts, self._out_of, self._excess = amounts, out_of, excess
        self.happened, self.lacking = happened, lacking | np.isnan(excess)
        self._tables: dict[tuple[Cells, int], EventTable] = {}

    @cached_property
    def chances(self) -> Array:
        return self._amounts / self._out_of if self._out_of else self._amounts

    def scores(self, *, fair: bool = True) -> Values:
        """The Brier score of each case."""
        if self._out_of:
            codes = 2 * self._amounts.astype(np.intp)
            codes += self.happened
            scores = self._scores_of_shares(fair).T.take(codes, mode="clip")
        else:
            scores = _brier(self.chances, self.happened, self._excess * fair)
        if self.lacking.any():
            scores[:, self.lacking] = np.nan
        return Values(scores, (THRESHOLD,))

    def _scores_of_shares(self, fair: bool) -> Array:
        """Shares of M members take few values, which are each scored once, as (outcome, share)."""
        shares = np.arange(self._out_of + 1) / self._out_of
        return _brier(shares, np.array([[0], [1]]), self._excess * fair)

    def summed_scores(self, cells: Cells, *, fair: bool) -> Array:
        """`scores` by cell."""
        members = self._out_of
        if not members or cells.size * members > cells.index.size:
            return self.scores(fair=fair).add_up(cells)
        scores = self._scores_of_shares(fair)
        return np.einsum("oebc,ob->ec", self.table(cells, members).weight, scores)

    def table(self, cells: Cells, steps: int) -> EventTable:
        """With bins for the chances from 0 to 1 in `steps` steps."""
        if (cells, steps) not in self._tables:
            amounts = self._amounts if steps == self._out_of else self.chances
            sums = cells.runs.event_sums(amounts, self.happened, cells.weights, steps)
            self._tables[cells, steps] = EventTable(*sums)
        return self._tables[cells, steps]

    def as_warnings(self) -> Outcomes:
        """With a chance of 1 where this one is a half or more, and else of 0."""
        least = (self._out_of + 1) // 2 or 0.5 - 1e-12  # Weighted shares are rounded.
        return Outcomes(self._amounts >= least, self.happened, self.lacking, np.zeros(()), out_of=1)

    def by_outcome(self, steps: int, dim: str, names: Sequence[str]) -> dict[str, Summand]:
        """Under two `names`, each bin's weight of the cases without the event, and with it."""
        return {
            names[0]: self.binned(steps, dim, "weight", outcomes=[0]),
            names[1]: self.binned(steps, dim, "weight", outcomes=[1]),
        }

    def binned(self, steps: int, dim: str, sums: str, outcomes: Sequence[int] = (0, 1)) -> Summand:
        """One of the `sums` of the table, over some outcomes, with its bins along `dim`."""
        return Derived(
            lambda cells: getattr(self.table(cells, steps), sums)[list(outcomes)].sum(axis=0),
            (THRESHOLD, dim),
            self.lacking,
        )


def _brier(chances: Array, happened: Array, excess: Array) -> Array:
    scores = (chances - happened) ** 2
    if excess.any():
        scores -= excess * chances * (1 - chances)
        scores[np.abs(scores) < 1e-15] = 0  # One wrong member scores 0, whatever the rounding.
    return scores


class RankedProbabilityScore(Metric):
    """The sum of the Brier scores over the events."""

    name, needs, follows_fair = "rps", _COUNTS, True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"brier_score": cases.outcomes.scores()}

    def finish(self, means: Means) -> Mapping[str, Result]:
        scores = means.mean("brier_score")
        total = scores.sum({THRESHOLD} & set(scores.dims), skipna=False)
        return {"rps": Result(total, "ranked probability score")}

    @property
    def skill(self) -> Skill:
        return Skill("brier_score", summed=(THRESHOLD,))


class Brier(Metric):
    """The Brier score of each event, Murphy's parts, and the reliability diagram."""

    name, needs, by_member, follows_fair = "brier", _COUNTS, True, True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        found, bins = cases.outcomes, (cases.members or _RELIABILITY_STEPS, PROBABILITY_BIN)
        return {
            "brier_score": Derived(lambda c: found.summed_scores(c, fair=True), (THRESHOLD,)),
            "plain_brier_score": Derived(
                lambda c: found.summed_scores(c, fair=False), (THRESHOLD,)
            ),
            "bin_cases": found.binned(*bins, "cases"),
            "bin_weight": found.binned(*bins, "weight"),
            "bin_probability": found.binned(*bins, "chance"),
            "bin_events": found.binned(*bins, "weight", outcomes=[1]),
        }

    def finish(self, means: Means) -> Mapping[str, Result]:
        score, plain = means.mean("brier_score"), means.mean("plain_brier_score")
        share = means.mean("bin_weight")
        forecast = ratio(means.mean("bin_probability"), share)
        observed = ratio(means.mean("bin_events"), share)
        reliability = (share * (forecast - observed) ** 2).sum(PROBABILITY_BIN, min_count=1)
        rate = means.mean("bin_events").sum(PROBABILITY_BIN, min_count=1)
        uncertainty = rate * (1 - rate)
        # Differences of probability within a bin count as resolution, so that the parts add up.
        resolution = reliability + uncertainty - plain
        return {
            "brier": Result(score, "Brier score"),
            "brier_reliability": Result(reliability, "reliability part of the Brier score"),
            "brier_resolution": Result(resolution, "resolution part of the Brier score"),
            "brier_uncertainty": Result(uncertainty, "uncertainty part of the Brier score"),
            "brier_correction": Result(plain - score, "part of the Brier score due to few members"),
            "brier_forecast": Result(forecast, "mean forecast probability in the bin"),
            "brier_observed": Result(observed, "observed frequency in the bin"),
            "brier_count": Result(means.total("bin_cases").astype(np.int64), "cases in the bin"),
        }

    @property
    def skill(self) -> Skill:
        return Skill("brier_score")

    @property
    def score_alone(self) -> Metric:
        return RankedProbabilityScore()


class Roc(Metric):
    """How well warnings do that are given from each bin of chances upwards, and their worth.

    One who pays C to prevent a loss L has the cost ratio C / L. The economic value is the share
    of the saving under perfect forecasts that the best of these warnings brings (Richardson 2000).
    """

    name, needs, by_member = "roc", _COUNTS, True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        names = "roc_non_events", "roc_events"
        return cases.outcomes.by_outcome(cases.members or _ROC_STEPS, ROC_BIN, names)

    def finish(self, means: Means) -> Mapping[str, Result]:
        hits, alarms = (_from_each_bin_up(means.mean(n)) for n in ("roc_events", "roc_non_events"))
        rate, calm = hits.isel({ROC_POINT: 0}), alarms.isel({ROC_POINT: 0})
        hit_rate, alarm_rate = ratio(hits, rate), ratio(alarms, calm)
        area = -xr.apply_ufunc(
            np.trapezoid, hit_rate, alarm_rate, input_core_dims=[[ROC_POINT]] * 2
        )
        steps = means.members().where(means.members() > 0, _ROC_STEPS)
        least = xr.DataArray(np.arange(hits.sizes[ROC_POINT]), dims=ROC_POINT) / steps

        values = xr.apply_ufunc(
            _economic_values,
            hits,
            alarms,
            input_core_dims=[[ROC_POINT]] * 2,
            output_core_dims=[[COST_RATIO]],
        ).assign_coords({COST_RATIO: _COST_RATIOS})
        return {
            "roc_area": Result(area, "area under the ROC curve"),
            "roc_base_rate": Result(rate, "share of the cases in which the event happened"),
            "roc_hit_rate": Result(hit_rate, "share of the events that are warned of"),
            "roc_false_alarm_rate": Result(alarm_rate, "share of the other cases with a warning"),
            "roc_probability": Result(
                least.where(least <= 1).broadcast_like(hits), "least rounded chance that warns"
            ),
            "economic_value": Result(values, "potential economic value"),
        }


def _economic_values(hits: Array, alarms: Array) -> Array:
    """From the shares of the cases along the ROC curve, whose first point warns of them all."""
    rate = np.where((hits[..., :1] > 0) & (alarms[..., :1] > 0), hits[..., :1], np.nan)
    savings = np.stack([(hits * (1 - c) - alarms * c).max(axis=-1) for c in _COST_RATIOS], axis=-1)
    without_forecasts, perfect = np.maximum(rate - _COST_RATIOS, 0), rate * (1 - _COST_RATIOS)
    return np.clip((savings - without_forecasts) / (perfect - without_forecasts), 0, 1)


def _from_each_bin_up(sums: xr.DataArray) -> xr.DataArray:
    """The totals of each bin and all higher ones, and then 0."""
    downwards = {ROC_POINT: slice(None, None, -1)}
    padded = sums.rename({ROC_BIN: ROC_POINT}).pad({ROC_POINT: (0, 1)}, constant_values=0)
    return padded.isel(downwards).cumsum(ROC_POINT, skipna=False).isel(downwards)


class Contingency(Metric):
    """The scores of a warning that is given where the chance is a half or more."""

    name, needs = "contingency", _COUNTS

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        warnings = cases.outcomes.as_warnings()
        return warnings.by_outcome(1, _WARNED, ("warned_non_events", "warned_events"))

    def finish(self, means: Means) -> Mapping[str, Result]:
        rejections, alarms = means.mean("warned_non_events").transpose(_WARNED, ...)
        misses, hits = means.mean("warned_events").transpose(_WARNED, ...)
        events, warnings = hits + misses, hits + alarms
        hit_rate, alarm_rate = ratio(hits, events), ratio(alarms, alarms + rejections)
        threat = ratio(hits - events * warnings, hits + misses + alarms - events * warnings)
        errors, successes = np.log(alarm_rate * (1 - hit_rate)), np.log(hit_rate * (1 - alarm_rate))
        sedi = (errors - successes) / (errors + successes)
        return {
            "hit_rate": Result(hit_rate, "share of the events that were forecast"),
            "false_alarm_ratio": Result(ratio(alarms, warnings), "share of false warnings"),
            "frequency_bias": Result(ratio(warnings, events), "warnings for each event"),
            "ets": Result(threat, "equitable threat score"),
            "sedi": Result(sedi, "symmetric extremal dependence index"),
        }


EVENT_METRICS: Sequence[Metric] = (Brier(), RankedProbabilityScore(), Roc(), Contingency())
