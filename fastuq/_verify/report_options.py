"""The arguments of `verify`, and the metrics that they name."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.messages import advice
from fastuq._labels.areas import Weights
from fastuq._scores.rules import RULE_NAMES, Rule, RuleName, as_rule
from fastuq._scores.verbs.public import NanPolicy
from fastuq._verify.groupings import By
from fastuq._verify.metrics import METRICS, THRESHOLD, MeanScore, Metric
from fastuq._verify.regions import Regions

MetricName = Literal[
    "bias", "mae", "rmse", "spread", "spread_skill", "crps_parts", "brier", "rank", "pit",
    "uncertainty", "coverage", "width", "interval_score",
]  # fmt: skip
MetricsInput = RuleName | MetricName | Rule | Sequence[RuleName | MetricName | Rule]
DEFAULT_METRICS: Sequence[RuleName | MetricName] = (
    "crps",
    "bias",
    "rmse",
    "spread",
    "spread_skill",
)

Threshold = float | xr.DataArray
Thresholds = Threshold | Sequence[Threshold] | Mapping[str, Threshold] | ArrayLike


@dataclass(frozen=True)
class ReportOptions:
    """All but the forecasts and the observations, as `verify` describes them."""

    metrics: str | Rule | Sequence[str | Rule] = DEFAULT_METRICS
    over: Hashable | Sequence[Hashable] | None = None
    regions: Regions | None = None
    by: By | None = None
    weights: Weights = "area"
    thresholds: Thresholds | None = None
    reference: str | None = None
    confidence: float | None = 0.95
    nan_policy: NanPolicy = "omit"

    def __post_init__(self) -> None:
        level = self.confidence
        if level is not None and not (isinstance(level, numbers.Real) and 0 < level < 1):
            flag = advice("confidence", "--confidence")
            raise ValueError(f"{flag} must lie between 0 and 1, as 0.95 does, not {level!r}")
        if isinstance(self.weights, str) and self.weights != "area":
            raise ValueError(f"weights must be 'area', None or an array, not {self.weights!r}")
        if self.nan_policy not in (policies := get_args(NanPolicy)):
            raise ValueError(f"nan_policy must be one of {policies}, not {self.nan_policy!r}")
        has_brier = METRICS["brier"] in self.chosen_metrics()
        flag = advice("thresholds=", "--threshold")
        if has_brier and self.thresholds is None:
            raise ValueError(f"the metric 'brier' needs the values to exceed: give {flag}")
        if self.thresholds is not None and not has_brier:
            raise ValueError(f"{flag} is for the metric 'brier'; add that to the metrics")

    def chosen_metrics(self) -> list[Metric]:
        """The metrics, each once."""
        given = [self.metrics] if isinstance(self.metrics, str | Rule) else self.metrics
        found: dict[str, Metric] = {}
        for metric in map(_metric, given):
            if found.setdefault(metric.name, metric) != metric:
                raise ValueError(
                    f"two of the metrics are rules called {metric.name!r}; verify them separately"
                )
        if not found:
            raise ValueError("metrics is empty; name at least one")
        return list(found.values())

    def labelled_thresholds(self) -> tuple[list[Threshold], xr.Variable | None]:
        """The thresholds and their labels, which have no dimension for a single threshold."""
        given = self.thresholds
        if given is None:
            return [], None
        if isinstance(given, xr.DataArray):
            own = next((d for d in (THRESHOLD, "quantile", "percentile") if d in given.dims), None)
            if own is None:
                return [given], xr.Variable((), str(given.name or "field"))
            fields = [given.isel({own: at}, drop=True) for at in range(given.sizes[own])]
            return list(fields), xr.Variable(THRESHOLD, given[own].values, {"long_name": own})
        if isinstance(given, numbers.Real):
            return [_threshold(given)], xr.Variable((), float(given))
        if isinstance(given, Mapping):
            limits, labels = [_threshold(each) for each in given.values()], np.array(list(given))
        else:
            limits = [_threshold(each) for each in given]  # type: ignore[union-attr]
            names = [
                each if isinstance(each, float) else str(each.name or f"field {at}")
                for at, each in enumerate(limits)
            ]
            labels = np.array(names)
        if not limits or np.unique(labels).size < labels.size:
            raise ValueError(
                f"thresholds must be one or more, all different, not {labels.tolist()}"
            )
        return limits, xr.Variable(THRESHOLD, labels)


def _metric(given: str | Rule) -> Metric:
    if isinstance(given, str) and given in METRICS:
        return METRICS[given]
    if isinstance(given, str) and given not in RULE_NAMES:
        raise ValueError(
            f"unknown metric {given!r}: choose among {', '.join([*RULE_NAMES, *METRICS])}"
        )
    rule = as_rule(given)
    return MeanScore(rule.name, rule.title, rule.unit_power, rule)


def _threshold(given: object) -> Threshold:
    if isinstance(given, xr.DataArray):
        return given
    if not isinstance(given, numbers.Real) or not np.isfinite(float(given)):
        raise ValueError(f"a threshold must be a finite number or a DataArray, not {given!r}")
    return float(given)
