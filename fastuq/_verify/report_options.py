"""The arguments of `verify`, and the metrics that they name."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from fastuq._base.messages import advice
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import Dims
from fastuq._scores.events import EventsInput
from fastuq._scores.forecasts.probabilities import Probabilities
from fastuq._scores.rules import RULE_NAMES, Rule, RuleName, Variogram, as_rule
from fastuq._scores.verbs.public import NanPolicy
from fastuq._verify.averaging import By
from fastuq._verify.entries import VariableInputs, title_of
from fastuq._verify.event_metrics import EVENT_METRICS
from fastuq._verify.metrics import INTERVAL_METRICS, MeanScore, Metric
from fastuq._verify.references import ClimatologyInput
from fastuq._verify.regions import Regions
from fastuq._verify.report import METRICS
from fastuq._verify.whole_fields import FieldScore

MetricName = Literal[
    "bias", "mae", "rmse", "rmse_fair", "acc", "spread", "spread_skill", "crps_parts", "rank",
    "pit", "brier", "rps", "roc", "contingency", "variogram", "uncertainty", "coverage", "width",
    "interval_score",
]  # fmt: skip
MetricsInput = RuleName | MetricName | Rule | Sequence[RuleName | MetricName | Rule]
_POINT_RULES = ("crps", "log", "squared_error")
"""The rules that stay scores of single points beside those of whole fields."""


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """All but the forecasts and the observations, as `verify` describes them."""

    metrics: str | Rule | Sequence[str | Rule] | None
    over: Dims
    regions: Regions | None
    by: By | None
    weights: Weights
    thresholds: EventsInput | None
    reference: str | Sequence[str] | None
    climatology: ClimatologyInput
    vector_dims: Dims
    confidence: float | None
    nan_policy: NanPolicy

    def __post_init__(self) -> None:
        level = self.confidence
        if level is not None and not (isinstance(level, numbers.Real) and 0 < level < 1):
            flag = advice("confidence", "--confidence")
            raise ValueError(f"{flag} must lie between 0 and 1, as 0.95 does, not {level!r}")
        if isinstance(self.weights, str) and self.weights != "area":
            raise ValueError(f"weights must be 'area', None or an array, not {self.weights!r}")
        if self.nan_policy not in (policies := get_args(NanPolicy)):
            raise ValueError(f"nan_policy must be one of {policies}, not {self.nan_policy!r}")

    def chosen_metrics(self, given: VariableInputs, *, has_events: bool) -> list[Metric]:
        """The metrics, each once."""
        named = self._default_metrics(given) if self.metrics is None else self.metrics
        found: dict[str, Metric] = {}
        for metric in map(self._metric, [named] if isinstance(named, str | Rule) else named):
            if found.setdefault(metric.name, metric) != metric:
                raise ValueError(
                    f"two of the metrics are rules called {metric.name!r}; verify them separately"
                )
        if not found:
            raise ValueError("metrics is empty; name at least one")
        of_events = [metric.name for metric in EVENT_METRICS if metric.name in found]
        others = [name for name in found if name not in of_events]
        if others and (chances := _of_probabilities(given)):
            raise ValueError(
                f"{chances[0]} holds only probabilities of events, and so cannot give the metric "
                f"{others[0]!r}; choose among brier, rps, roc and contingency"
            )
        flag = advice("thresholds=", "--threshold")
        if of_events and not has_events:
            raise ValueError(
                f"the metric {of_events[0]!r} needs events: give {flag}, as '>=1mm' or 'terciles'"
            )
        if self.thresholds is not None and not of_events:
            raise ValueError(f"{flag} is for the metrics brier, rps, roc and contingency; add one")
        if self.vector_dims and not any(isinstance(x, FieldScore) for x in found.values()):
            flag = advice("vector_dims=", "--vector-dims")
            raise ValueError(f"{flag} is for the metrics energy, variogram and gaussian; add one")
        return list(found.values())

    def _default_metrics(self, given: VariableInputs) -> list[str]:
        entries = given.entries.values()
        if not any(entry.blueprint for entry in entries):
            has_alpha = all("alpha" in entry.arrays for entry in entries)
            return [m.name for m in INTERVAL_METRICS if has_alpha or m.name != "interval_score"]
        if _of_probabilities(given):
            return ["brier", "roc"]
        added = ["brier"] * (self.thresholds is not None) + ["energy"] * bool(self.vector_dims)
        return ["crps", "bias", "rmse", "spread", "spread_skill", *added]

    def _metric(self, given: str | Rule) -> Metric:
        if isinstance(given, str) and given in METRICS:
            return METRICS[given]
        rule = self.rule(given)
        if rule._base._needs_vector and not self.vector_dims:
            flag = advice("vector_dims=['lat', 'lon']", "--vector-dims lat lon")
            raise ValueError(f"the metric {rule.name!r} is a score of whole fields; give {flag}")
        is_joint = self.vector_dims and rule._base.name not in _POINT_RULES
        return (FieldScore if is_joint else MeanScore).of(
            rule.name, rule.title, rule.unit_power, rule
        )

    @staticmethod
    def rule(given: str | Rule) -> Rule:
        """The rule that a metric which is none of `METRICS` must be."""
        if isinstance(given, str) and given not in (names := (*RULE_NAMES, "variogram")):
            raise ValueError(
                f"unknown metric {given!r}: choose among {', '.join([*names, *METRICS])}"
            )
        return Variogram() if given == "variogram" else as_rule(given)


def _of_probabilities(given: VariableInputs) -> list[str]:
    """The titles of the forecasts that are probabilities of events."""
    types = {name: each.blueprint and each.blueprint.type for name, each in given.entries.items()}
    return [title_of(name) for name, kind in types.items() if kind is Probabilities]
