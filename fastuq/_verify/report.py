"""A report: the sums of each variable, what they are sums of, and the results that follow.

The results are always worked out from the sums, so a merged report is made like any other. In the
Dataset, the sums are the variables `sum_STATISTIC` and, for each start, `start_sum_STATISTIC`. The
attribute `fastuq_report` holds each variable's `Method` as JSON. These names are a stored format.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq._labels.times import date_keys, holds_dates
from fastuq._run.climatology import DAY_KEY
from fastuq._run.sums import Sums
from fastuq._verify.climatology import CLIMATOLOGY
from fastuq._verify.metrics import MEMBERS, METRICS, MeanScore, Metric, Result, Skill
from fastuq._verify.significance import FEWEST_STARTS, ratio_factor

FORMAT = 2
FORMAT_KEY, METHODS_KEY = "fastuq_report_format", "fastuq_report"
COMPARISON_KEY = "comparison"
MODEL, START = "model", "verified_start"
SUM, START_SUM = "sum_", "start_sum_"


@dataclass(frozen=True)
class Method:
    """How one variable was verified. Only reports of one method add up."""

    quantity: str | None
    units: str | None
    metrics: list[str]
    rules: dict[str, tuple[str, float | None, str]]
    """For the metrics that are rules: the title, the power of the units, and the parameters."""
    models: list[str] | None
    """None for a single forecast, whose report has no dimension of models."""
    members: list[int]
    """Each model's number of members, if a metric has a bin for each."""
    fair: list[float]
    """Each model's choice of estimator, as `Samples` takes it."""
    over: list[str]
    """The averaged dimensions besides that of the starts."""
    grid: list[str]
    weights: str
    regions: dict[str, str]
    groups: dict[str, str]
    thresholds: list[str]
    reference: str | None
    confidence: float | None
    grid_mapping: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    """Fingerprints of the masks, groups, weights and thresholds that were given as arrays, and
    the time windows of averaged leads."""
    levels: list[float] = field(default_factory=list)
    """Those of the quantiles that were scored. Format 1 did not record them."""
    whole_ensembles: bool = False
    """Whether a case was left out if a member was missing."""
    sums_format: int = FORMAT
    """The format under which the sums were made. It stays 1 when such reports are merged."""

    @property
    def has_climatology(self) -> bool:
        """Whether the reference is the other years' observations, and no model of that name."""
        return self.reference is not None and self.reference not in (self.models or ())

    def comparison(self) -> str:
        """In words, how the forecasts were made comparable."""
        sentences = [_estimators(self.fair, self.models or ())]
        if self.levels:
            levels = ", ".join(f"{level:g}" for level in self.levels)
            sentences.append(f"Only the quantiles at {levels} count; crps is their quantile score.")
        if self.has_climatology and self.sums_format > 1:
            sentences.append("Climatology is corrected for its size.")
        if self.whole_ensembles:
            sentences.append("Cases that lack a member are left out.")
        if self.sums_format == 1 and (self.has_climatology or "brier" in self.metrics):
            sentences.append(
                "The sums are of format 1, which corrects only a rule's score for size."
            )
        return " ".join(sentences)

    def chosen_metrics(self) -> list[Metric]:
        return [
            MeanScore(name, *self.rules[name][:2]) if name in self.rules else METRICS[name]
            for name in self.metrics
        ]


def _estimators(fair: Sequence[float], models: Sequence[str]) -> str:
    def how(share: float) -> str:
        known = {0.0: "as issued", 1.0: "as if with endless members (fair)"}
        return known.get(share, f"with fair={share:g}")

    if len(set(fair)) == 1:
        return f"{'Ensembles' if fair[0] else 'Forecasts'} are scored {how(fair[0])}."
    each = (f"{model} {how(share)}" for model, share in zip(models, fair, strict=True))
    return f"The models are scored in different ways: {', '.join(each)}."


class VariableReport(NamedTuple):
    """One variable's sums, under their names without a prefix."""

    method: Method
    sums: xr.Dataset

    def mean(self, statistic: str) -> xr.DataArray:
        total = self.total(statistic)
        weight = self.total("weight").variable.set_dims(dict(total.sizes)).values
        return total.copy(data=Sums(total.values, weight, weight).mean())

    def total(self, statistic: str) -> xr.DataArray:
        return self.sums[SUM + statistic]

    def series(self, statistic: str) -> xr.DataArray:
        """The sums of each day's starts, in order along `START`.

        Errors often follow the time of day, so that a start resembles the one a day before more
        than its neighbour. The lag-one correlation of single starts would miss that.
        """
        sums = self.sums[START_SUM + statistic]
        if START not in sums.coords or not holds_dates(sums[START].variable):
            return sums
        days = date_keys(sums[START].variable) // DAY_KEY
        firsts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
        if firsts.size == days.size:
            return sums
        daily = np.add.reduceat(sums.values, firsts, axis=sums.get_axis_num(START))
        return sums.isel({START: firsts}).copy(data=daily)

    def members(self) -> xr.DataArray:
        members = xr.DataArray(self.method.members, dims=MODEL)
        return members if self.method.models else members.squeeze(MODEL)


def as_dataset(variables: Mapping[str, VariableReport]) -> xr.Dataset:
    """The report that users get. `variables` are by the prefix of their names, such as "t2m_"."""
    parts = []
    for prefix, report in variables.items():
        part = xr.Dataset(_results(report), report.sums.coords).assign(report.sums.data_vars)
        parts.append(part.rename_vars({name: f"{prefix}{name}" for name in part.data_vars}))
    table = parts[0]
    if len(parts) > 1:
        sums = {name: 0 for part in parts for name in part.data_vars if SUM in str(name)}
        table = xr.merge(parts, join="outer", compat="no_conflicts", fill_value=sums)
    methods = {prefix: asdict(report.method) for prefix, report in variables.items()}
    table.attrs = dataset_attributes() | {FORMAT_KEY: FORMAT, METHODS_KEY: json.dumps(methods)}
    words = {prefix.rstrip("_"): each.method.comparison() for prefix, each in variables.items()}
    distinct = set(words.values())
    lines = distinct if len(distinct) == 1 else [f"{name}: {text}" for name, text in words.items()]
    table.attrs[COMPARISON_KEY] = "\n".join(lines)
    return table


def from_dataset(table: xr.Dataset, name: str) -> dict[str, VariableReport]:
    """The inverse of `as_dataset`. `name` is what messages call the report."""
    if not isinstance(table, xr.Dataset) or FORMAT_KEY not in table.attrs:
        raise ValueError(f"{name} is no report of {advice('verify', '`fastuq verify`')}")
    if table.attrs[FORMAT_KEY] not in range(1, FORMAT + 1):
        raise ValueError(
            f"{name} has report format {table.attrs[FORMAT_KEY]}, and this fastuq reads up to "
            f"{FORMAT}; upgrade fastuq"
        )
    variables = {}
    for prefix, fields in json.loads(table.attrs[METHODS_KEY]).items():
        fields["rules"] = {name: tuple(rule) for name, rule in fields["rules"].items()}
        own = [
            n for n in map(str, table.data_vars) if n.startswith((prefix + SUM, prefix + START_SUM))
        ]
        if f"{prefix}{SUM}weight" not in own:
            raise ValueError(f"{name} has lost its variables {prefix}{SUM}*, which hold the sums")
        sums = table[own].rename_vars({name: name.removeprefix(prefix) for name in own})
        if START in table.coords:
            sums = sums.assign_coords({START: table[START].variable})
        if table.attrs[FORMAT_KEY] == 1:
            fields["sums_format"] = 1
            if SUM + "brier_score" in sums:
                sums[SUM + "plain_brier_score"] = sums[SUM + "brier_score"]
        variables[prefix] = VariableReport(Method(**fields), sums.load())
    return variables


def results_of(table: xr.Dataset) -> xr.Dataset:
    """A report without its sums."""
    prefixes = json.loads(table.attrs.get(METHODS_KEY, '{"": null}'))
    starts = tuple(prefix + kind for prefix in prefixes for kind in (SUM, START_SUM))
    return table[[name for name in table.data_vars if not str(name).startswith(starts)]]


def _results(report: VariableReport) -> dict[str, xr.DataArray]:
    method, found, skills = report.method, dict[str, Result](), set[str]()
    for metric in method.chosen_metrics():
        with np.errstate(all="ignore"):
            found |= metric.finish(report)
            for name, skill in metric.skills().items() if method.reference else ():
                found |= _skill_results(report, name, skill, found[name])
                skills |= {f"{name}_skill{end}" for end in ("", "_lower", "_upper")}
    count = report.total("count").astype(np.int64)
    if method.models:
        count = count.expand_dims({MODEL: method.models}).copy()
    if SUM + MEMBERS in report.sums:
        members = report.mean(MEMBERS)
        found[MEMBERS] = Result(members.where(members > 0), "mean number of members")
    found["count"] = Result(count, "number of cases")
    stated = {"units": method.units, "grid_mapping": method.grid_mapping}
    source = xr.DataArray(0, name=method.quantity, attrs={k: v for k, v in stated.items() if v})
    results = {}
    for name, (values, title, power) in found.items():
        results[name] = _in_report_order(values, report.total("weight").dims)
        results[name].attrs = field_attributes(
            source, title, unit_power=power, mean_weights=method.weights
        )
        if name in skills:
            against = {"reference": method.reference, "confidence": method.confidence}
            results[name].attrs |= {key: value for key, value in against.items() if value}
    return results


def _in_report_order(values: xr.DataArray, cells: Sequence[object]) -> xr.DataArray:
    first = [dim for dim in (MODEL, *cells) if dim in values.dims]
    return values.transpose(*first, ...).copy(deep=False)


def _skill_results(
    report: VariableReport, name: str, skill: Skill, own: Result
) -> dict[str, Result]:
    """1 − score / reference, and its confidence interval."""
    method, sums = report.method, report.sums
    is_model = not method.has_climatology

    def of_reference(sums_of: Callable[[str], xr.DataArray]) -> xr.DataArray:
        if is_model:
            return sums_of(skill.statistic).sel({MODEL: method.reference}, drop=True)
        return sums_of(f"{CLIMATOLOGY}_{skill.statistic}")

    score, reference = report.total(skill.statistic), of_reference(report.total)
    if ((reference < 0) | (score < 0)).any():
        warn(
            f"{name} is negative in places, where a ratio of scores means nothing: its skill is NaN"
        )
    ratio = score.where(score >= 0) / reference.where(reference > 0)
    title = f"skill against {method.reference} in the {own.title}"
    found = {f"{name}_skill": Result(1 - ratio**skill.power, title)}
    if not is_model:
        values = report.mean(f"{CLIMATOLOGY}_{skill.statistic}") ** skill.power
        usual = (method.sums_format > 1 and skill.climatology_title) or own.title
        found[f"{name}_{CLIMATOLOGY}"] = Result(values, f"climatology's {usual}", own.unit_power)
    if method.confidence is None:
        return found
    factor = xr.full_like(ratio, np.nan)
    if START_SUM + "count" in sums:
        series = (
            report.series(skill.statistic),
            of_reference(report.series),
            report.series("count") > 0,
        )
        options = {"confidence": method.confidence}
        factor = xr.apply_ufunc(
            ratio_factor, *series, input_core_dims=[[START]] * 3, kwargs=options
        )
    for end, bound in (("lower", ratio * factor), ("upper", ratio / factor)):
        level = f"{end} end of the {100 * method.confidence:g} % interval for the {title}"
        found[f"{name}_skill_{end}"] = Result(1 - bound**skill.power, level)
    return found


def warn_of_few_starts(report: VariableReport) -> None:
    """Say why confidence intervals that were asked for are NaN."""
    method, sums = report.method, report.sums
    if method.reference is None or method.confidence is None:
        return
    if not any(metric.skills() for metric in method.chosen_metrics()):
        return
    if START_SUM + "count" not in sums:
        warn("the skill has no confidence interval, since it is not a mean over several starts")
        return
    starts = (report.series("count") > 0).sum(START)
    if (few := starts.values[(starts.values > 0) & (starts.values < FEWEST_STARTS)]).size:
        warn(
            f"too few starts for a confidence interval, which needs {FEWEST_STARTS} on different "
            f"days: it is NaN for {few.size:,} of {starts.size:,} means, which have at most "
            f"{few.max()}"
        )
