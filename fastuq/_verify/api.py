"""`verify`, its arguments, and the metrics that they name."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.messages import advice
from fastuq._engine.decoding import reuse_heap
from fastuq._engine.threads import resolve_threads
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import Dims
from fastuq._run.job import Resources
from fastuq._scores.events import EventsInput
from fastuq._scores.forecasts import Probabilities
from fastuq._scores.rules import RULE_NAMES, Rule, RuleName, Variogram, as_rule
from fastuq._scores.verbs.public import NanPolicy
from fastuq._verify.averaging import By
from fastuq._verify.metrics import EVENT_METRICS, METRICS, Metric, RuleScore, field_scores_among
from fastuq._verify.models import VariableInputs, Verified, inputs_by_variable, title_of
from fastuq._verify.references import ClimatologyInput
from fastuq._verify.regions import Regions
from fastuq._verify.report import as_dataset
from fastuq._verify.variable_run import VariableRun

MetricName = Literal[
    "bias", "mae", "rmse", "rmse_fair", "acc", "spread", "spread_skill", "crps_parts", "rank",
    "pit", "brier", "rps", "roc", "contingency", "variogram", "uncertainty", "coverage", "width",
    "interval_score",
]  # fmt: skip
MetricsInput = RuleName | MetricName | Rule | Sequence[RuleName | MetricName | Rule]
_POINT_RULES = ("crps", "log", "squared_error")
"""The rules that stay scores of single points beside those of whole fields."""


def verify(
    forecasts: Verified | Mapping[str, Verified],
    obs: xr.DataArray | xr.Dataset | ArrayLike,
    metrics: MetricsInput | None = None,
    *,
    over: Dims = None,
    regions: Regions | None = None,
    by: By | None = None,
    weights: Weights = "area",
    thresholds: EventsInput | None = None,
    reference: str | Sequence[str] | None = None,
    climatology: ClimatologyInput = None,
    vector_dims: Dims = None,
    confidence: float | None = 0.95,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> xr.Dataset:
    """Mean scores by model, lead time, region and group, with skill and its confidence interval.

    The members are read once, however many metrics and regions there are. Models and references
    meet on the same cases: a case that one lacks is left out for all, and a warning says how many.
    A case without its threshold, or without a climatology for "acc", counts as not observed.

    The models meet on the same terms too, which the report's attribute `comparison` states. Beside
    a model that is no ensemble, ensembles are scored as issued unless their `fair` was given.
    Beside `Quantiles`, every model is reduced to its quantiles at the shared levels.

    Args:
        forecasts: A forecast of any type, a DataArray as a point forecast, probabilities of events,
            or intervals from `predict`. A mapping of those by name adds a dimension `model`. They
            may hold Datasets, and may be lazy.
        obs: The observations, matched as for `score`.
        metrics: Any rule, as a name or an object. Of the forecast's mean: "bias", "mae", "rmse",
            "rmse_fair", which endless members would have (NaN where few cases make its square
            negative), and the uncentred anomaly correlation "acc", pooled over the cases. Of
            its spread: "spread", "spread_skill", "crps_parts", and the histograms "rank" and "pit".
            Of events: "brier"; "rps", the sum of their Brier scores; "roc", with the curve and the
            economic value, for which a chance that is no share of members is rounded to a whole
            per cent; and "contingency", of a warning where the chance is a half or more. Across
            the models: "uncertainty". Of intervals: "coverage", "width" and "interval_score",
            which are their default. That of probabilities is "brier" and "roc". Otherwise it is
            "crps", "bias", "rmse", "spread" and "spread_skill", with "brier" for `thresholds` and
            "energy" for `vector_dims`.
        over: The dimensions to average. The default is the init times and the places.
        regions: A mapping from names to selections, as `{"lat": slice(35, 75)}`, or to masks; or
            masks along a dimension `region`. They may overlap.
        by: Labels by which to group the cases: a coordinate of the forecast or of the observed
            stations, a part of a date such as "time.season", an array, or a list of these.
        weights: "area", under which stations weigh alike; None; or an array.
        thresholds: The events, as for `probability`: a number or a field to exceed, text such as
            ">=1mm", "<0degC", ">p90" or "terciles", a list of those, or a mapping by label or by
            variable. Variables whose events differ get the dimensions `t2m_threshold` and so on.
        reference: A model's name, "climatology", "persistence", which is the observation at the
            init time, or a list of these, which adds a dimension `reference`. Each score then gets
            `NAME_skill`, which is 1 − score / reference, between `NAME_skill_lower` and
            `NAME_skill_upper`, and `NAME_climatology` or `NAME_persistence`. Beside climatology,
            every "mae" is that of the median.
        climatology: The source of that reference, of the anomalies for "acc", and of events such
            as "terciles". If none of these is asked for, it is made a reference. By default it is
            the observations of other years, on the 60 nearest days within 15 of the date, with
            scores that are corrected for their number. `slice(1991, 2020)` takes only those years,
            and a dated series of several years takes the place of `obs` for this. Any other
            DataArray or Dataset gives the mean (`t2m`), the quantiles (`t2m_quantile`) or both, by
            any of `hour`, `dayofyear` and `month`. As a reference, a mean alone is a point
            forecast, and quantiles stand for the distribution that is linear between them. Where
            they are all equal, as in a dry season, they give no event's chance, and a report of
            events leaves that case out.
        vector_dims: The dimensions along which each region's points form one vector for "energy",
            "variogram" and "gaussian", which then need members. The weights are inside the norm,
            and add up to 1 over the points that count. A member that lacks one of those is left
            out. In the mean, a field weighs as those points do together.
        confidence: The level of the skill's intervals, which allow for correlation in time. None
            leaves them out, and with them the sums of each init time.
        nan_policy: "omit" scores the members that are present, "propagate" leaves out a case that
            lacks one, and "raise" refuses any missing member or observation.
        threads: The most threads to use. The default is every usable CPU, or one in a dask task.

    Returns:
        A Dataset in memory, in float64: the results, `count`, and the ensembles' mean number of
        `members`. For Datasets the names are `t2m_crps` and so on. It also holds the sums that
        `merge_reports` adds up, whose names have `sum_` in them. Its attributes `pairing`, `period`
        and `comparison` say what was done.

    Raises:
        ValueError: Labels or units do not fit, a region is empty or names a label that is not
            there, the climatology lacks a date, there is no common case, a metric is unknown or
            cannot be had from a forecast's type, or a prediction is compared on init times that
            its fit has seen.
    """
    resolve_threads(threads)
    options = ReportOptions(
        metrics=metrics,
        over=over,
        regions=regions,
        by=by,
        weights=weights,
        thresholds=thresholds,
        reference=reference,
        climatology=climatology,
        vector_dims=vector_dims,
        confidence=confidence,
        nan_policy=nan_policy,
    )
    variables = inputs_by_variable(forecasts, obs)
    runs = {prefix: VariableRun(each, options) for prefix, each in variables.items()}
    reuse_heap()
    return as_dataset({prefix: run.report(Resources(threads)) for prefix, run in runs.items()})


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
        if self.vector_dims and not field_scores_among(list(found.values())):
            flag = advice("vector_dims=", "--vector-dims")
            raise ValueError(f"{flag} is for the metrics energy, variogram and gaussian; add one")
        return list(found.values())

    def _default_metrics(self, given: VariableInputs) -> list[str]:
        entries = given.models.values()
        if not any(entry.blueprint for entry in entries):
            has_alpha = all("alpha" in entry.arrays for entry in entries)
            return ["coverage", "width", *["interval_score"] * has_alpha]
        if _of_probabilities(given):
            return ["brier", "roc"]
        added = ["brier"] * (self.thresholds is not None) + ["energy"] * bool(self.vector_dims)
        return ["crps", "bias", "rmse", "spread", "spread_skill", *added]

    def _metric(self, given: str | Rule) -> Metric:
        if isinstance(given, str) and given in METRICS:
            return METRICS[given]
        rule = named_rule(given)
        if rule._base._needs_vector and not self.vector_dims:
            flag = advice("vector_dims=['lat', 'lon']", "--vector-dims lat lon")
            raise ValueError(f"the metric {rule.name!r} is a score of whole fields; give {flag}")
        of_fields = bool(self.vector_dims) and rule._base.name not in _POINT_RULES
        return RuleScore.of(rule, of_fields=of_fields)


def named_rule(given: str | Rule) -> Rule:
    """The rule that a metric which is none of `METRICS` must be."""
    if isinstance(given, str) and given not in (names := (*RULE_NAMES, "variogram")):
        raise ValueError(f"unknown metric {given!r}: choose among {', '.join([*names, *METRICS])}")
    return Variogram() if given == "variogram" else as_rule(given)


def _of_probabilities(given: VariableInputs) -> list[str]:
    """The titles of the forecasts that are probabilities of events."""
    types = {name: each.blueprint and each.blueprint.type for name, each in given.models.items()}
    return [title_of(name) for name, kind in types.items() if kind is Probabilities]
