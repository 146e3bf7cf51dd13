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

from fastuq._base.arrays import Array
from fastuq._run.cells import Derived, Summand, Values
from fastuq._scores.events import THRESHOLD as THRESHOLD
from fastuq._scores.rules import Rule

if TYPE_CHECKING:
    from fastuq._engine.member_statistics import Statistic
    from fastuq._verify.cases import ModelCases

MEMBERS = "members"
RANK_BIN, PIT_BIN, PROBABILITY_BIN, CRPS_BIN = "rank_bin", "pit_bin", "probability_bin", "crps_bin"
ROC_BIN, ROC_POINT, COST_RATIO = "roc_bin", "roc_point", "cost_ratio"
BINS = RANK_BIN, PIT_BIN, PROBABILITY_BIN, ROC_POINT, COST_RATIO
"""The dimensions of the results that are histograms or curves."""
_PIT_BINS = 10


class Result(NamedTuple):
    """One variable of a report. It has the forecast's units to the power `unit_power`."""

    values: xr.DataArray
    title: str
    unit_power: float | None = 0


class Skill(NamedTuple):
    """A score that has a skill: it is the mean of `statistic`, to the power `power`."""

    statistic: str
    power: float = 1.0
    summed: tuple[str, ...] = ()
    """The dimensions of the statistic over which the score adds it up."""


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

    @property
    def skill(self) -> Skill | None:
        """Given if the result of the metric's own name is a score, where 0 is perfect."""
        return None

    @property
    def score_alone(self) -> Metric:
        """A metric whose one statistic is that of this `skill`, with a value at each point."""
        return self

    @property
    def at_points(self) -> Metric:
        """The metric whose statistics are taken point by point."""
        return self


@dataclass(frozen=True)
class Mean(Metric):
    """The mean, to some `power`, of a statistic that the cases have as an attribute."""

    name: str
    title: str
    statistic: str
    unit_power: float | None = 1
    needs: tuple[Statistic, ...] = ()
    power: float = 1.0
    is_score: bool = False

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {self.statistic: Values(getattr(cases, self.statistic))}

    def finish(self, means: Means) -> Mapping[str, Result]:
        values = means.mean(self.statistic) ** self.power
        return {self.name: Result(values, self.title, self.unit_power)}

    @property
    def skill(self) -> Skill | None:
        return Skill(self.statistic, self.power) if self.is_score else None


@dataclass(frozen=True)
class MeanScore(Mean):
    """The mean score under a rule. A stored report has no `rule`, and needs none to be finished."""

    rule: Rule | None = None
    bounds: tuple[float | str, ...] = ()
    """If one of the rule's bounds is a field: each, as a number or as the key of an input."""
    follows_fair = True

    @classmethod
    def of(cls, name: str, title: str, unit_power: float | None, rule: Rule | None) -> MeanScore:
        needs: tuple[Statistic, ...] = ("crps", "overlap") if name == "crps" else ()
        return cls(name, title, f"{name}_score", unit_power, needs, is_score=True, rule=rule)

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {self.statistic: Values(cases.score(self.rule_on(cases.block.arrays)))}

    @property
    def parameters(self) -> str:
        """A text that is equal for equal rules. Merging compares it."""
        return f"{self.rule.parameters() if self.rule else ''}{self.bounds or ''}"

    def rule_on(self, arrays: Mapping[str, Array]) -> Rule:
        """The rule for a block with these inputs."""
        assert self.rule is not None
        ends = [arrays[end] if isinstance(end, str) else end for end in self.bounds]
        return self.rule.with_bounds(*ends) if ends else self.rule


class AnomalyCorrelation(Metric):
    """The uncentred correlation of the mean's and the observation's departures from climatology."""

    name, needs = "acc", ("error",)

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        observed = cases.observed_anomaly
        forecast = observed + cases.error
        return {
            "anomaly_product": Values(forecast * observed),
            "squared_forecast_anomaly": Values(forecast * forecast),
            "squared_observed_anomaly": Values(observed * observed),
        }

    def finish(self, means: Means) -> Mapping[str, Result]:
        squares = means.mean("squared_forecast_anomaly") * means.mean("squared_observed_anomaly")
        correlation = ratio(means.mean("anomaly_product"), squares**0.5)
        return {"acc": Result(correlation, "anomaly correlation of the mean")}


class SpreadAgainstSkill(Metric):
    name, needs = "spread_skill", ("error", "variance", "overlap")

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {"variance": Values(cases.variance), "squared_error": Values(cases.squared_error)}

    def finish(self, means: Means) -> Mapping[str, Result]:
        quotient = ratio(means.mean("variance"), means.mean("squared_error")) ** 0.5
        return {"spread_skill": Result(quotient, "spread over error")}


class CrpsParts(Metric):
    """Hersbach's (2000) reliability and potential, from the bins between the sorted members."""

    name, needs, by_member = "crps_parts", ("error",), True

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        bins = cases.crps_bins()
        return {
            "length_below": Derived(lambda c: bins.add_up(c)[0, :-1], (CRPS_BIN,), bins.lacking),
            "length_above": Derived(lambda c: bins.add_up(c)[1, :-1], (CRPS_BIN,)),
            "low_outlier": Derived(lambda c: bins.add_up(c)[1, -1]),
            "high_outlier": Derived(lambda c: bins.add_up(c)[0, -1]),
        }

    def finish(self, means: Means) -> Mapping[str, Result]:
        below, above = means.mean("length_below"), means.mean("length_above")
        low, high = means.mean("low_outlier"), means.mean("high_outlier")
        probability = (
            xr.DataArray(np.arange(below.sizes[CRPS_BIN]), dims=CRPS_BIN) / means.members()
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


class IntervalMean(Mean):
    """The mean of one of the outcomes that `conformal.evaluate` defines."""

    def statistics(self, cases: ModelCases) -> Mapping[str, Summand]:
        return {self.name: Values(cases.interval_outcome(self.name))}


_SPREAD: tuple[Statistic, ...] = ("variance", "overlap")
_ERROR: tuple[Statistic, ...] = ("error",)
_RMSE = "root mean squared error of the mean"
_FAIR_RMSE = f"{_RMSE} of endless members"
INTERVAL_METRICS: Sequence[Metric] = (
    IntervalMean("coverage", "share covered by the interval", "coverage", unit_power=0),
    IntervalMean("width", "mean width of the interval", "width"),
    IntervalMean("interval_score", "interval score", "interval_score", is_score=True),
)
VALUE_METRICS: Sequence[Metric] = (
    Mean("bias", "mean forecast less observation", "error", 1, _ERROR),
    Mean("mae", "mean absolute error", "absolute_error", 1, _ERROR, is_score=True),
    Mean("rmse", _RMSE, "squared_error", 1, _ERROR, power=0.5, is_score=True),
    Mean("rmse_fair", _FAIR_RMSE, "fair_squared_error", 1, _ERROR + _SPREAD, 0.5, is_score=True),
    Mean("spread", "root mean variance", "variance", 1, _SPREAD, power=0.5),
    *(AnomalyCorrelation(), SpreadAgainstSkill(), CrpsParts()),
    *(RankHistogram(), PitHistogram(), Uncertainty()),
)


def ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.DataArray:
    """NaN, without a warning, where `bottom` is 0."""
    return top / bottom.copy(deep=False, data=np.where(bottom.values != 0, bottom.values, np.nan))
