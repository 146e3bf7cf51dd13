"""What `verify` can report. A metric is one class, and knows nothing of how it is averaged.

A metric names some *statistics*, which each point adds to its cell, and turns their weighted means
into *results*. The RMSE, for one, has the statistic `squared_error`, and its result is the root of
that mean. Only sums of statistics are kept, so blocks, workers and months add up exactly. Metrics
that name the same statistic share it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import collect
from fastuq._run.sums import Cells, Derived, Summand, Values
from fastuq._scores.events import THRESHOLD
from fastuq._scores.rules import Rule
from fastuq._scores.verbs.public import decompose

if TYPE_CHECKING:
    from fastuq._engine.member_statistics import Statistic
    from fastuq._verify.cases import ModelCases
    from fastuq._verify.report import VariableReport

RANK_BIN, PIT_BIN, PROBABILITY_BIN, CRPS_BIN = "rank_bin", "pit_bin", "probability_bin", "crps_bin"
ROC_BIN, ROC_POINT, COST_RATIO = "roc_bin", "roc_point", "cost_ratio"
BINS = RANK_BIN, PIT_BIN, PROBABILITY_BIN, ROC_POINT, COST_RATIO
"""The dimensions of the results that are histograms or curves."""
_PIT_BINS = 10
# Chances that come from no ensemble are sorted to the nearest twentieth, or hundredth.
_RELIABILITY_STEPS, _ROC_STEPS = 20, 100
_COST_RATIOS = np.array([1, 2, *range(5, 100, 5)]) / 100
_WARNED = "warned"

_ERROR: tuple[Statistic, ...] = ("error",)
_SPREAD: tuple[Statistic, ...] = ("variance", "overlap")
_COUNTS: tuple[Statistic, ...] = ("passing", "overlap")


class Result(NamedTuple):
    """One variable of a report. It has the forecast's units to the power `unit_power`."""

    values: xr.DataArray
    title: str
    unit_power: float | None = 0


class Metric:
    """The base of the metrics. Subclasses write `statistics` and `finish`."""

    name: str
    needs: tuple[Statistic, ...] = ()
    """What the engine must find among an ensemble's members, in its one read of them."""
    by_member: ClassVar[bool] = False
    """Whether its sums have a bin for each member, and so add up only for equal ensembles."""

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        """What the points of one model's block add up. The names are part of a report's format."""
        raise NotImplementedError

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        """The results by name, from the statistics of all the report's cells and models."""
        raise NotImplementedError


@dataclass(frozen=True)
class Mean(Metric):
    """The mean of one statistic, to some `power`. The cases have it as an attribute."""

    name: str
    title: str
    statistic: str
    unit_power: float | None = 1
    needs: tuple[Statistic, ...] = ()
    power: float = 1.0
    is_score: bool = False
    """Whether 0 is perfect, so that it has a skill against a reference."""
    summed: ClassVar[frozenset[str]] = frozenset()
    """The dimensions of the statistic over which the result adds it up."""

    def values(self, cases: ModelCases) -> Values:
        """The statistic at each point."""
        return Values(getattr(cases, self.statistic))

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {self.statistic: self.values(cases)}

    def added(self, sums: xr.DataArray) -> xr.DataArray:
        """Means or sums of the statistic, without the dimensions `summed`."""
        dims = self.summed.intersection(sums.dims)
        return sums.sum(dims, skipna=False) if dims else sums

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        values = self.added(report.mean(self.statistic)) ** self.power
        return {self.name: Result(values, self.title, self.unit_power)}


def scores_among(metrics: Sequence[Metric]) -> list[Mean]:
    """The metrics that have a skill. Of those that share their statistic, one stands for all."""
    scores = (metric for metric in metrics if isinstance(metric, Mean) and metric.is_score)
    return list({score.statistic: score for score in scores}.values())


@dataclass(frozen=True, kw_only=True)
class RuleScore(Mean):
    """The mean score under a rule. A stored report knows it as a plain `Mean`."""

    rule: Rule
    of_fields: bool
    """Whether it scores whole fields, which `WholeFields` does in place of `values`."""
    bounds: tuple[float | str, ...] = ()
    """If one of the rule's bounds is a field: each, as a number or as the key of an input."""

    @classmethod
    def of(cls, rule: Rule, *, of_fields: bool) -> RuleScore:
        needs: tuple[Statistic, ...] = ("crps", "overlap") if rule.name == "crps" else ()
        names = rule.name, rule.title, f"{rule.name}_score"
        return cls(*names, rule.unit_power, needs, is_score=True, rule=rule, of_fields=of_fields)

    def values(self, cases: ModelCases) -> Values:
        return Values(cases.score(self.rule_on(cases.block.arrays)))

    @property
    def stored(self) -> tuple[str, float | None, str]:
        """What a report keeps of it. The last text is equal for equal rules."""
        return self.title, self.unit_power, f"{self.rule.parameters()}{self.bounds or ''}"

    def rule_on(self, arrays: Mapping[str, Array]) -> Rule:
        """The rule for a block with these inputs."""
        ends = [arrays[end] if isinstance(end, str) else end for end in self.bounds]
        return self.rule.with_bounds(*ends) if ends else self.rule


def field_scores_among(metrics: Sequence[Metric]) -> list[RuleScore]:
    return [metric for metric in metrics if isinstance(metric, RuleScore) and metric.of_fields]


def at_points(metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics as they are taken point by point.

    A score of whole fields takes only the error there, which tells the points that a forecast has.
    """
    of_fields = field_scores_among(metrics)
    return [replace(_PRESENCE, name=each.name) if each in of_fields else each for each in metrics]


_PRESENCE = Mean("", "", "error", needs=_ERROR, is_score=True)


class AnomalyCorrelation(Metric):
    """The uncentred correlation of the mean's and the observation's departures from climatology."""

    name, needs = "acc", _ERROR

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        observed = cases.observed_anomaly
        forecast = observed + cases.error
        return {
            "anomaly_product": Values(forecast * observed),
            "squared_forecast_anomaly": Values(forecast * forecast),
            "squared_observed_anomaly": Values(observed * observed),
        }

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        squares = report.mean("squared_forecast_anomaly") * report.mean("squared_observed_anomaly")
        correlation = ratio(report.mean("anomaly_product"), squares**0.5)
        return {"acc": Result(correlation, "anomaly correlation of the mean")}


class SpreadAgainstSkill(Metric):
    name, needs = "spread_skill", _ERROR + _SPREAD

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"variance": Values(cases.variance), "squared_error": Values(cases.squared_error)}

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        quotient = ratio(report.mean("variance"), report.mean("squared_error")) ** 0.5
        return {"spread_skill": Result(quotient, "spread over error")}


class CrpsParts(Metric):
    """Hersbach's (2000) reliability and potential, from the bins between the sorted members."""

    name, needs, by_member = "crps_parts", _ERROR, True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        members = cases.equal_members("the parts of the CRPS need Samples of equal weight").rows
        obs = cases.flat(cases.block.obs)

        @cache
        def sums(cells: Cells) -> Array:
            return cells.runs.crps_bin_sums(members, obs, cells.weights)

        return {
            "length_below": Derived(lambda c: sums(c)[0, :-1], (CRPS_BIN,), np.isnan(cases.error)),
            "length_above": Derived(lambda c: sums(c)[1, :-1], (CRPS_BIN,)),
            "low_outlier": Derived(lambda c: sums(c)[1, -1]),
            "high_outlier": Derived(lambda c: sums(c)[0, -1]),
        }

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        below, above = report.mean("length_below"), report.mean("length_above")
        low, high = report.mean("low_outlier"), report.mean("high_outlier")
        probability = (
            xr.DataArray(np.arange(below.sizes[CRPS_BIN]), dims=CRPS_BIN) / report.members()
        )
        # The two outer bins have a length only where the observation lies in them.
        length = (below + above).where(probability > 0, ratio(above, low))
        length = length.where(probability != 1, ratio(below, high))
        observed = ratio(above, length).where(probability != 1, 1 - high)
        parts = {
            "reliability": length * (observed - probability) ** 2,
            "potential": length * observed * (1 - observed),
        }
        return {
            f"crps_{name}": Result(
                part.sum(CRPS_BIN).where(low.notnull()), f"{name} part of the plain CRPS", 1
            )
            for name, part in parts.items()
        }


class RankHistogram(Metric):
    name, needs, by_member = "rank", ("below", "equal", "count"), True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        problem = "ranks need Samples of equal weight; 'pit' takes any distribution"
        return {"rank_share": cases.equal_members(problem).ranks(1.0, cases.members + 1, RANK_BIN)}

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        shares = report.mean("rank_share")
        shares = shares.assign_coords({RANK_BIN: np.arange(1, shares.sizes[RANK_BIN] + 1)})
        shares = shares.where(shares[RANK_BIN] <= report.members() + 1)
        return {"rank": Result(shares, "relative frequency of the observation's rank")}


class PitHistogram(Metric):
    name, needs = "pit", ("below", "equal", "count", "overlap")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"pit_share": cases.pit(_PIT_BINS, PIT_BIN)}

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        centres = (np.arange(_PIT_BINS) + 0.5) / _PIT_BINS
        shares = report.mean("pit_share").assign_coords({PIT_BIN: centres})
        return {"pit": Result(shares, "relative frequency of the PIT")}


class Uncertainty(Metric):
    """The means of `decompose` across the models, under the CRPS. No single model adds to them."""

    name = "uncertainty"
    _PARTS = ("total", "aleatoric", "epistemic")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {}

    def across(self, models: Sequence[ModelCases]) -> Mapping[str, Summand]:
        """The statistics of all the models together."""
        forecasts = [cases.forecast() for cases in models]
        if len(models) == 1 and forecasts[0].KIND != "NormalInverseGamma":
            raise TypeError("one model alone has no epistemic part; verify several together")
        with collect():  # Each model's own statistics count its invalid values.
            parts = decompose(forecasts if len(models) > 1 else forecasts[0], threads=1)
        values = (Values(models[0].where_observed(part)) for part in parts)
        return dict(zip(self._PARTS, values, strict=True))

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        return {
            part: Result(report.mean(part), f"mean {part} uncertainty", 1) for part in self._PARTS
        }


class IntervalMean(Mean):
    """The mean of one of the outcomes that `conformal.evaluate` defines."""

    def values(self, cases: ModelCases) -> Values:
        if self.name not in cases.interval_outcomes:
            raise TypeError("its intervals do not state their alpha")
        return Values(cases.interval_outcomes[self.name])


class EventScore(Mean):
    """The sum of the Brier scores over the events: the ranked probability score."""

    summed = frozenset({THRESHOLD})

    def values(self, cases: ModelCases) -> Values:
        return cases.outcomes.scores()


class Brier(EventScore):
    """The Brier score of each event, Murphy's parts, and the reliability diagram."""

    by_member, summed = True, frozenset()

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        found, bins = cases.outcomes, (cases.members or _RELIABILITY_STEPS, PROBABILITY_BIN)
        return {
            "brier_score": found.summed_scores(fair=True),
            "plain_brier_score": found.summed_scores(fair=False),
            "bin_cases": found.binned(*bins, "cases"),
            "bin_weight": found.binned(*bins, "weight"),
            "bin_probability": found.binned(*bins, "chance"),
            "bin_events": found.binned(*bins, "weight", outcomes=[1]),
        }

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        score, plain = report.mean("brier_score"), report.mean("plain_brier_score")
        share = report.mean("bin_weight")
        forecast = ratio(report.mean("bin_probability"), share)
        observed = ratio(report.mean("bin_events"), share)
        reliability = (share * (forecast - observed) ** 2).sum(PROBABILITY_BIN, min_count=1)
        rate = report.mean("bin_events").sum(PROBABILITY_BIN, min_count=1)
        uncertainty = rate * (1 - rate)
        # Differences of probability within a bin count as resolution, so that the parts add up.
        resolution = reliability + uncertainty - plain
        return {
            "brier": Result(score, self.title),
            "brier_reliability": Result(reliability, "reliability part of the Brier score"),
            "brier_resolution": Result(resolution, "resolution part of the Brier score"),
            "brier_uncertainty": Result(uncertainty, "uncertainty part of the Brier score"),
            "brier_correction": Result(plain - score, "part of the Brier score due to few members"),
            "brier_forecast": Result(forecast, "mean forecast probability in the bin"),
            "brier_observed": Result(observed, "observed frequency in the bin"),
            "brier_count": Result(report.total("bin_cases").astype(np.int64), "cases in the bin"),
        }


class Roc(Metric):
    """How well warnings do that are given from each bin of chances upwards, and their worth.

    One who pays C to prevent a loss L has the cost ratio C / L. The economic value is the share
    of the saving under perfect forecasts that the best of these warnings brings (Richardson 2000).
    """

    name, needs, by_member = "roc", _COUNTS, True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return cases.outcomes.by_outcome("roc", cases.members or _ROC_STEPS, ROC_BIN)

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        hits, alarms = (_from_each_bin_up(report.mean(n)) for n in ("roc_events", "roc_non_events"))
        rate, calm = hits.isel({ROC_POINT: 0}), alarms.isel({ROC_POINT: 0})
        hit_rate, alarm_rate = ratio(hits, rate), ratio(alarms, calm)
        area = -xr.apply_ufunc(
            np.trapezoid, hit_rate, alarm_rate, input_core_dims=[[ROC_POINT]] * 2
        )
        steps = report.members().where(report.members() > 0, _ROC_STEPS)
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
        return cases.outcomes.as_warnings().by_outcome("warned", 1, _WARNED)

    def finish(self, report: VariableReport) -> Mapping[str, Result]:
        rejections, alarms = report.mean("warned_non_events").transpose(_WARNED, ...)
        misses, hits = report.mean("warned_events").transpose(_WARNED, ...)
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


def ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.DataArray:
    """NaN, without a warning, where `bottom` is 0."""
    return top / bottom.copy(deep=False, data=np.where(bottom.values != 0, bottom.values, np.nan))


_RMSE = "root mean squared error of the mean"
_FAIR_RMSE = f"{_RMSE} of endless members"
UNCERTAINTY = Uncertainty()
EVENT_METRICS: Sequence[Metric] = (
    Brier("brier", "Brier score", "brier_score", 0, _COUNTS, is_score=True),
    EventScore("rps", "ranked probability score", "brier_score", 0, _COUNTS, is_score=True),
    *(Roc(), Contingency()),
)
_ALL: Sequence[Metric] = (
    Mean("bias", "mean forecast less observation", "error", 1, _ERROR),
    Mean("mae", "mean absolute error", "absolute_error", 1, _ERROR, is_score=True),
    Mean("rmse", _RMSE, "squared_error", 1, _ERROR, power=0.5, is_score=True),
    Mean("rmse_fair", _FAIR_RMSE, "fair_squared_error", 1, _ERROR + _SPREAD, 0.5, is_score=True),
    Mean("spread", "root mean variance", "variance", 1, _SPREAD, power=0.5),
    *(AnomalyCorrelation(), SpreadAgainstSkill(), CrpsParts()),
    *(RankHistogram(), PitHistogram(), UNCERTAINTY),
    *EVENT_METRICS,
    IntervalMean("coverage", "share covered by the interval", "coverage", unit_power=0),
    IntervalMean("width", "mean width of the interval", "width"),
    IntervalMean("interval_score", "interval score", "interval_score", is_score=True),
)
METRICS = {metric.name: metric for metric in _ALL}
"""Every metric but the rules, by the name that users give."""
