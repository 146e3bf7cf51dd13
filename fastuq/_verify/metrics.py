"""What `verify` can report. A metric is one class, and knows nothing of how it is averaged.

A metric names some *statistics*, which each point adds to its cell, and turns their weighted means
into *results*. The RMSE, for one, has the statistic `squared_error`, and its result is the root of
that mean. Only sums of statistics are kept, so blocks, workers and months add up exactly. Metrics
that name the same statistic share it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np
import xarray as xr

from fastuq._run.cells import Binned, Summand, Values

if TYPE_CHECKING:
    from fastuq._engine.member_statistics import Statistic
    from fastuq._scores.rules import Rule
    from fastuq._verify.cases import ModelCases

THRESHOLD, MEMBERS = "threshold", "members"
RANK_BIN, PIT_BIN, PROBABILITY_BIN, _CRPS_BIN = "rank_bin", "pit_bin", "probability_bin", "crps_bin"
BINS = RANK_BIN, PIT_BIN, PROBABILITY_BIN
"""The dimensions of the results that are histograms or diagrams."""
_PIT_BINS = 10
# Probabilities that come from no ensemble are sorted to the nearest twentieth.
_PROBABILITY_STEPS = 20


class Result(NamedTuple):
    """One variable of a report. It has the forecast's units to the power `unit_power`."""

    values: xr.DataArray
    title: str
    unit_power: float | None = 0


class Skill(NamedTuple):
    """A score that has a skill: it is the mean of `statistic`, to the power `power`."""

    statistic: str
    power: float = 1.0
    climatology_title: str | None = None
    """What the score is called for climatology, if that is scored in another way."""


class Means(Protocol):
    """A report's statistics, over all its cells and models."""

    def mean(self, statistic: str) -> xr.DataArray: ...
    def total(self, statistic: str) -> xr.DataArray: ...
    def members(self) -> xr.DataArray:
        """Each model's number of members."""


class Metric:
    """The base of the metrics. Subclasses write `statistics` and `finish`."""

    name: str
    needs: tuple[Statistic, ...] = ()
    """What the engine must find among an ensemble's members, in its one read of them."""
    by_member: ClassVar[bool] = False
    """Whether its sums have a bin for each member, and so add up only for equal ensembles."""
    follows_fair: ClassVar[bool] = False
    """Whether a fair ensemble's scores are corrected for its size."""
    across_models: ClassVar[bool] = False
    """Whether it describes the models together, and not each one."""

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        """What the points of one model's block add up. The names are part of a report's format."""
        raise NotImplementedError

    def finish(self, means: Means) -> Mapping[str, Result]:
        """The results, by name."""
        raise NotImplementedError

    def skills(self) -> Mapping[str, Skill]:
        """Those of the results that are scores, where lower is better and 0 is perfect."""
        return {}


@dataclass(frozen=True)
class MeanScore(Metric):
    """The mean score under a rule. A stored report has no `rule`, and needs none to be finished."""

    name: str
    title: str
    unit_power: float | None
    rule: Rule | None = None
    follows_fair = True

    @property
    def needs(self) -> tuple[Statistic, ...]:  # type: ignore[override]
        return ("crps", "overlap") if self.name == "crps" else ()

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        assert self.rule is not None
        return {f"{self.name}_score": Values(cases.score(self.rule))}

    def finish(self, means: Means) -> Mapping[str, Result]:
        return {self.name: Result(means.mean(f"{self.name}_score"), self.title, self.unit_power)}

    def skills(self) -> Mapping[str, Skill]:
        return {self.name: Skill(f"{self.name}_score")}


class Bias(Metric):
    name, needs = "bias", ("error",)

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"error": Values(cases.error)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        return {"bias": Result(means.mean("error"), "mean forecast less observation", 1)}


class MeanAbsoluteError(Metric):
    name, needs = "mae", ("error",)

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"absolute_error": Values(cases.absolute_error)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        title = "mean absolute error of the mean or, beside climatology, of the median"
        return {"mae": Result(means.mean("absolute_error"), title, 1)}

    def skills(self) -> Mapping[str, Skill]:
        return {"mae": Skill("absolute_error", 1, "mean absolute error of the median")}


class RootMeanSquaredError(Metric):
    name, needs = "rmse", ("error",)

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"squared_error": Values(cases.squared_error)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        title = "root mean squared error of the mean"
        return {"rmse": Result(means.mean("squared_error") ** 0.5, title, 1)}

    def skills(self) -> Mapping[str, Skill]:
        return {"rmse": Skill("squared_error", 0.5)}


class Spread(Metric):
    name, needs = "spread", ("mean", "variance", "overlap")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"variance": Values(cases.variance)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        return {"spread": Result(means.mean("variance") ** 0.5, "root mean variance", 1)}


class SpreadAgainstSkill(Metric):
    name, needs = "spread_skill", ("error", "mean", "variance", "overlap")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"variance": Values(cases.variance), "squared_error": Values(cases.squared_error)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        ratio = _ratio(means.mean("variance"), means.mean("squared_error")) ** 0.5
        return {"spread_skill": Result(ratio, "spread over error")}


class CrpsParts(Metric):
    """Hersbach's (2000) reliability and potential, from the bins between the sorted members."""

    name, needs, by_member = "crps_parts", ("alpha", "beta", "count"), True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        below, above = cases.bin_lengths()
        return {
            "length_below": Values(below, (_CRPS_BIN,)),
            "length_above": Values(above, (_CRPS_BIN,)),
            "low_outlier": Values(above[0] > 0),
            "high_outlier": Values(below[-1] > 0),
        }

    def finish(self, means: Means) -> Mapping[str, Result]:
        below, above = means.mean("length_below"), means.mean("length_above")
        low, high = means.mean("low_outlier"), means.mean("high_outlier")
        probability = (
            xr.DataArray(np.arange(below.sizes[_CRPS_BIN]), dims=_CRPS_BIN) / means.members()
        )
        # The two outer bins have a length only where the observation lies in them.
        length = (below + above).where(probability > 0, _ratio(above, low))
        length = length.where(probability != 1, _ratio(below, high))
        observed = _ratio(above, length).where(probability != 1, 1 - high)
        parts = {
            "reliability": length * (observed - probability) ** 2,
            "potential": length * observed * (1 - observed),
        }
        return {
            f"crps_{name}": Result(
                part.sum(_CRPS_BIN).where(low.notnull()), f"{name} part of the plain CRPS", 1
            )
            for name, part in parts.items()
        }


class Brier(Metric):
    """The Brier score of exceeding each threshold, Murphy's parts, and the reliability diagram."""

    name, needs, by_member, follows_fair = "brier", ("above", "count", "overlap"), True, True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        probability, happened = cases.exceedances()
        steps = cases.members or _PROBABILITY_STEPS
        where = np.round(probability * steps), steps + 1, (THRESHOLD, PROBABILITY_BIN)
        plain = (probability - happened) ** 2
        return {
            "brier_score": Values(cases.fair_brier(plain, probability), (THRESHOLD,)),
            "plain_brier_score": Values(plain, (THRESHOLD,)),
            "bin_cases": Binned(*where),
            "bin_weight": Binned(*where, np.ones(probability.shape[-1])),
            "bin_probability": Binned(*where, probability),
            "bin_events": Binned(*where, happened),
        }

    def finish(self, means: Means) -> Mapping[str, Result]:
        score, plain = means.mean("brier_score"), means.mean("plain_brier_score")
        share = means.mean("bin_weight")
        forecast = _ratio(means.mean("bin_probability"), share)
        observed = _ratio(means.mean("bin_events"), share)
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

    def skills(self) -> Mapping[str, Skill]:
        return {"brier": Skill("brier_score")}


class RankHistogram(Metric):
    name, needs, by_member = "rank", ("below", "equal", "count"), True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"rank_share": cases.ranks(RANK_BIN)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        shares = means.mean("rank_share")
        shares = shares.assign_coords({RANK_BIN: np.arange(1, shares.sizes[RANK_BIN] + 1)})
        shares = shares.where(shares[RANK_BIN] <= means.members() + 1)
        return {"rank": Result(shares, "relative frequency of the observation's rank")}


class PitHistogram(Metric):
    name, needs = "pit", ("below", "equal", "count", "overlap")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"pit_share": cases.pit(_PIT_BINS, PIT_BIN)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        centres = (np.arange(_PIT_BINS) + 0.5) / _PIT_BINS
        shares = means.mean("pit_share").assign_coords({PIT_BIN: centres})
        return {"pit": Result(shares, "relative frequency of the PIT")}


class Uncertainty(Metric):
    """The means of `decompose` across the models, under the CRPS."""

    name, across_models = "uncertainty", True
    _PARTS = ("total", "aleatoric", "epistemic")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return dict(zip(self._PARTS, map(Values, cases.uncertainty()), strict=True))

    def finish(self, means: Means) -> Mapping[str, Result]:
        return {
            part: Result(means.mean(part), f"mean {part} uncertainty", 1) for part in self._PARTS
        }


@dataclass(frozen=True)
class IntervalMetric(Metric):
    """The mean of one of the outcomes that `conformal.evaluate` defines."""

    name: str
    title: str
    unit_power: float

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        if self.name not in cases.interval_outcomes:
            raise TypeError("its intervals do not state their alpha")
        return {self.name: Values(cases.interval_outcomes[self.name])}

    def finish(self, means: Means) -> Mapping[str, Result]:
        return {self.name: Result(means.mean(self.name), self.title, self.unit_power)}

    def skills(self) -> Mapping[str, Skill]:
        return {self.name: Skill(self.name)} if self.name == "interval_score" else {}


INTERVAL_METRICS: Sequence[Metric] = (
    IntervalMetric("coverage", "share covered by the interval", 0),
    IntervalMetric("width", "mean width of the interval", 1),
    IntervalMetric("interval_score", "interval score", 1),
)
METRICS: Mapping[str, Metric] = {
    metric.name: metric
    for metric in (
        *(Bias(), MeanAbsoluteError(), RootMeanSquaredError(), Spread(), SpreadAgainstSkill()),
        *(CrpsParts(), Brier(), RankHistogram(), PitHistogram(), Uncertainty()),
        *INTERVAL_METRICS,
    )
}
"""Every metric but the rules, by the name that users give."""


def _ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.DataArray:
    return top / bottom.where(bottom != 0)
