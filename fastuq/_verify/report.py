"""A report: the sums of each variable, what they are sums of, and the results that follow.

The results are always worked out from the sums, so a merged report is made like any other. In the
Dataset, the sums are the variables `sum_STATISTIC` and, for each init time, `start_sum_STATISTIC`.
The tables `sum_verified_*` mark the times and the stations that have cases, so that merging can
tell whether two reports overlap. The attribute `fastuq_report` holds each variable's `Method` as
JSON. These names are a stored format.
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
from fastuq._labels.times import DAY_KEY, date_keys, holds_dates
from fastuq._scores.events import THRESHOLD
from fastuq._verify import metrics
from fastuq._verify.metrics import METRICS, Mean, Metric, Result
from fastuq._verify.significance import FEWEST_STARTS, ratio_factor

FORMAT = 2
FORMAT_KEY, METHODS_KEY = "fastuq_report_format", "fastuq_report"
COMPARISON_KEY = "comparison"
CLIMATOLOGY, PERSISTENCE = "climatology", "persistence"
MODEL, REFERENCE, VERIFIED, START = "model", "reference", "verified_", "verified_start"
SUM, START_SUM = "sum_", "start_sum_"
WEIGHT, COUNT, MEMBERS = "weight", "count", "members"
CASE_TABLES = "sum_verified_times", "sum_verified_stations"
LAST_STATED = "the last that was stated"
"""The comment on a station's label that may have changed in time."""
# Where these differ between the variables of a report, they take each variable's prefix.
_OWN_DIMS = THRESHOLD, metrics.PROBABILITY_BIN, metrics.CRPS_BIN, metrics.ROC_POINT, metrics.ROC_BIN
_OTHER_YEARS = "the observations of other years, on up to 60 days near the date"
_FACTS_BY_ATTRIBUTE = {
    "pairing": ("Forecast", "Observations", "Units", "Window"),
    "period": ("Period",),
    COMPARISON_KEY: ("Method",),
}
# Of a Dataset with many variables, xarray prints this many of the first and of the last.
_PRINTED = 6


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
    """The averaged dimensions besides that of the init times."""
    grid: list[str]
    weights: str
    regions: dict[str, str]
    groups: dict[str, str]
    thresholds: list[str]
    reference: str | list[str] | None
    """A list if there are several."""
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
    climatology: str = ""
    """In words, unless it is all the other years' observations."""
    vector_dims: list[str] = field(default_factory=list)
    pairing: dict[str, str] = field(default_factory=dict)
    """What met what, for `facts`. Reports that differ in this merge all the same."""

    @property
    def references(self) -> list[str]:
        return [self.reference] if isinstance(self.reference, str) else self.reference or []

    @property
    def has_climatology(self) -> bool:
        """Whether that is a reference, and no model of that name."""
        return CLIMATOLOGY in self.references and CLIMATOLOGY not in (self.models or ())

    def comparison(self) -> str:
        """In words, how the forecasts were made comparable."""
        sentences = [_estimators(self.fair, self.models or ())]
        if self.levels:
            levels = ", ".join(f"{level:g}" for level in self.levels)
            sentences.append(f"Only the quantiles at {levels} count; crps is their quantile score.")
        is_sampled = self.has_climatology and not self.climatology.startswith("the given")
        about = [self.climatology, "corrected for its size" * (is_sampled and self.sums_format > 1)]
        if any(about):
            sentences.append(f"Climatology is {', '.join(filter(None, about))}.")
        if self.has_climatology and self.sums_format > 1 and "mae" in self.metrics:
            sentences.append("Every mae is that of the median.")
        if self.vector_dims:
            sentences.append(f"Each region is one vector along {', '.join(self.vector_dims)}.")
        if self.whole_ensembles:
            sentences.append("Cases that lack a member are left out.")
        if self.sums_format == 1 and (self.has_climatology or "brier" in self.metrics):
            sentences.append(
                "The sums are of format 1, which corrects only a rule's score for size."
            )
        return " ".join(sentences)

    def chosen_metrics(self) -> list[Metric]:
        rules = {
            name: Mean(name, title, f"{name}_score", unit_power, is_score=True)
            for name, (title, unit_power, _) in self.rules.items()
        }
        return [rules.get(name) or METRICS[name] for name in self.metrics]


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
        total, weight = self.total(statistic), self.sums.variables[SUM + WEIGHT]
        return total.copy(deep=False, data=(total.variable / weight).values)  # 0 / 0 without cases.

    def total(self, statistic: str) -> xr.DataArray:
        return self.sums[SUM + statistic]

    def series(self, statistic: str) -> xr.DataArray:
        """The sums of each day's init times, in order along `START`.

        Errors often follow the time of day, so that an init time resembles the one a day before
        more than its neighbour. The lag-one correlation of single init times would miss that.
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
        """Each model's number of members."""
        members = xr.DataArray(self.method.members, dims=MODEL)
        return members if self.method.models else members.squeeze(MODEL)

    def facts(self) -> dict[str, str]:
        """What was compared with what, and how, in words."""
        method, counts = self.method, self.total(COUNT).values
        ends = dict.fromkeys([counts[counts > 0].min(initial=counts.max()), counts.max()])
        regions = (f"{name}: {text or 'all'}" for name, text in method.regions.items())
        level = method.references and method.confidence
        over = ["the dates" * (START in self.sums.coords), *method.over]
        stated = {
            "Forecast": method.quantity,
            "Observations": "",
            "Units": method.units,
            **method.pairing,
            "Period": _period(self.sums),
            "Cases": " to ".join(f"{end:,.0f}" for end in ends) + " in each mean",
            "Averaged over": ", ".join(filter(None, over)),
            "Weights": method.weights,
            "Regions": "; ".join(regions),
            "Groups": ", ".join(method.groups.values()),
            "Reference": ", ".join(method.references),
            "Climatology": method.has_climatology and not method.climatology and _OTHER_YEARS,
            "Confidence": level and f"{100 * level:g} %",
            "Method": method.comparison(),
        }
        return {label: str(text) for label, text in stated.items() if text}


def facts(table: xr.Dataset) -> dict[str, dict[str, str]]:
    """`VariableReport.facts` for each variable, or "" for a lone one."""
    variables = from_dataset(table, "the report")
    return {prefix.removesuffix("_"): report.facts() for prefix, report in variables.items()}


def _period(sums: xr.Dataset) -> str:
    """The dates at which one variable has cases. Those of a report's other variables may differ."""
    if START not in sums.coords:
        return ""
    dates = sums.indexes[START]
    if (verified := sums.get(CASE_TABLES[0])) is not None and START in verified.dims:
        dates = dates[verified.any(set(verified.dims) - {START}).values]
    ends = [str(date) for date in (*dates[:1], *dates[-1:])]
    if all(end.endswith(" 00:00:00") for end in ends):
        ends = [end.partition(" ")[0] for end in ends]
    return " to ".join(dict.fromkeys(ends)) + f", {len(dates):,} date{'s' * (len(dates) != 1)}"


def from_dataset(table: xr.Dataset, name: str) -> dict[str, VariableReport]:
    """Each variable's sums, by the prefix of its names. `name` is what messages call the report."""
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
        if f"{prefix}{SUM}{WEIGHT}" not in own:
            raise ValueError(f"{name} has lost its variables {prefix}{SUM}*, which hold the sums")
        sums = _without_prefix(table, own, prefix)
        if START in table.coords:
            sums = sums.assign_coords({START: table[START].variable})
        if table.attrs[FORMAT_KEY] == 1:
            fields["sums_format"] = 1
            if SUM + "brier_score" in sums:
                sums[SUM + "plain_brier_score"] = sums[SUM + "brier_score"]
        variables[prefix] = VariableReport(Method(**fields), sums.load())
    return variables


def _without_prefix(table: xr.Dataset, names: Sequence[str], prefix: str) -> xr.Dataset:
    """Some of one variable's sums or results, as if the report had no other variable."""
    others = {f"{each}{THRESHOLD}" for each in _prefixes(table) if each != prefix}
    part = table[list(names)].drop_vars(others, errors="ignore")
    own = (*names, *(prefix + dim for dim in _OWN_DIMS))
    part = part.rename({name: name.removeprefix(prefix) for name in own if _has(part, name)})
    return xr.Dataset(part.data_vars.variables, part.coords)


def _prefixes(table: xr.Dataset) -> list[str]:
    return list(json.loads(table.attrs.get(METHODS_KEY, '{"": null}')))


def _result_names(table: xr.Dataset) -> list[str]:
    sums = tuple(prefix + kind for prefix in _prefixes(table) for kind in (SUM, START_SUM))
    return [name for name in map(str, table.data_vars) if not name.startswith(sums)]


def results_of(table: xr.Dataset) -> xr.Dataset:
    """A report without its sums."""
    return table[_result_names(table)]


def results_by_variable(table: xr.Dataset) -> dict[str, xr.Dataset]:
    """`results_of` for each variable, or "" for a lone one, under names without a prefix."""
    names: dict[str, list[str]] = {prefix: [] for prefix in _prefixes(table)}
    for name in _result_names(table):
        if fitting := [prefix for prefix in names if name.startswith(prefix)]:
            names[max(fitting, key=len)].append(name)
    return {p.removesuffix("_"): _without_prefix(table, own, p) for p, own in names.items()}


def as_dataset(variables: Mapping[str, VariableReport]) -> xr.Dataset:
    """The report that users get. `variables` are by the prefix of their names, such as "t2m_"."""
    parts = {prefix: _with_results(report, prefix) for prefix, report in variables.items()}
    table, *others = parts.values()
    if others:
        differing = [dim for dim in _OWN_DIMS if not all(_agree(table, x, dim) for x in others)]
        named = [
            part.rename({n: f"{prefix}{n}" for n in differing if _has(part, n)})
            for prefix, part in parts.items()
        ]
        zeros = {name: 0 for part in named for name in part.data_vars if SUM in str(name)}
        table = xr.merge(
            named, "no_conflicts", "outer", fill_value=zeros, combine_attrs="drop_conflicts"
        )
    methods = {prefix: asdict(report.method) for prefix, report in variables.items()}
    table.attrs = dataset_attributes() | {FORMAT_KEY: FORMAT, METHODS_KEY: json.dumps(methods)}
    stated = {prefix.removesuffix("_"): each.facts() for prefix, each in variables.items()}
    for key, labels in _FACTS_BY_ATTRIBUTE.items():
        words = {n: "; ".join(f[x] for x in labels if x in f) for n, f in stated.items()}
        distinct = set(words.values())
        lines = distinct if len(distinct) == 1 else [f"{n}: {text}" for n, text in words.items()]
        table.attrs[key] = "\n".join(lines)
    return _with_sums_out_of_sight(table)


def _with_sums_out_of_sight(table: xr.Dataset) -> xr.Dataset:
    """The sums go between the results, where a printed Dataset leaves variables out."""
    results, fields = _result_names(table), table.data_vars.variables
    cut = max(_PRINTED, len(results) - _PRINTED)
    order = [*results[:cut], *(name for name in fields if name not in results), *results[cut:]]
    return xr.Dataset({name: fields[name] for name in order}, table.coords, table.attrs)


def _has(table: xr.Dataset, name: str) -> bool:
    return name in table.variables or name in table.dims


def _agree(first: xr.Dataset, second: xr.Dataset, dim: str) -> bool:
    if not (_has(first, dim) and _has(second, dim)):
        return True
    ours, theirs = first[dim].variable, second[dim].variable
    return ours.equals(theirs) and ours.attrs.get("comparison") == theirs.attrs.get("comparison")


def _with_results(report: VariableReport, prefix: str) -> xr.Dataset:
    method, found, skills = report.method, dict[str, Result](), set[str]()
    for metric in method.chosen_metrics():
        with np.errstate(all="ignore"):
            found |= metric.finish(report)
            if isinstance(metric, Mean) and metric.is_score and method.references:
                found |= _skill_results(report, metric)
                skills |= {f"{metric.name}_skill{end}" for end in ("", "_lower", "_upper")}
    if skills and method.confidence:
        _warn_of_few_starts(report)
    count = report.total(COUNT).astype(np.int64)
    if method.models:
        count = count.expand_dims({MODEL: method.models}).copy()
    if SUM + MEMBERS in report.sums:
        members = report.mean(MEMBERS)
        found[MEMBERS] = Result(members.where(members > 0), "mean number of members")
    found[COUNT] = Result(count, "number of cases")
    stated = {"units": method.units, "grid_mapping": method.grid_mapping}
    source = xr.DataArray(0, name=method.quantity, attrs={k: v for k, v in stated.items() if v})
    against = {REFERENCE: ", ".join(method.references), "confidence": method.confidence}
    order, labels = (MODEL, *count.dims, THRESHOLD), dict(report.sums.coords.variables)
    results = {}
    for name, (values, title, power) in found.items():
        first = dict.fromkeys(dim for dim in order if dim in values.dims)
        results[name] = values.variable.transpose(*first, ...).copy(deep=False)
        results[name].attrs = field_attributes(
            source, title, unit_power=power, mean_weights=method.weights
        )
        if name in skills:
            results[name].attrs |= {key: value for key, value in against.items() if value}
        labels = {**values.coords.variables, **labels}
    named = [*results.items(), *report.sums.data_vars.variables.items()]
    return xr.Dataset({f"{prefix}{name}": values for name, values in named}, labels)


def _skill_results(report: VariableReport, metric: Mean) -> dict[str, Result]:
    """1 − score / reference with its confidence interval, and the references' own scores."""
    method, references, name = report.method, report.method.references, metric.name

    def scores(sums_of: Callable[[str], xr.DataArray], reference: str | None) -> xr.DataArray:
        """The models', or one reference's."""
        is_made = reference is not None and reference not in (method.models or ())
        sums = metric.added(sums_of(f"{reference}_" * is_made + metric.statistic))
        return sums if is_made or reference is None else sums.sel({MODEL: reference}, drop=True)

    def of_references(sums_of: Callable[[str], xr.DataArray]) -> xr.DataArray:
        each = [scores(sums_of, reference) for reference in references]
        return xr.concat(each, xr.Variable(REFERENCE, references)) if each[1:] else each[0]

    score, reference = scores(report.total, None), of_references(report.total)
    if (reference < 0).any() or (score < 0).any():
        warn(
            f"{name} is negative in places, where a ratio of scores means nothing: its skill is NaN"
        )
    ratio = score.where(score >= 0) / reference.where(reference > 0)
    title = f"skill against {' and '.join(references)} in the {metric.title}"
    found = {f"{name}_skill": Result(1 - ratio**metric.power, title)}
    for made in (each for each in references if each not in (method.models or ())):
        values = scores(report.mean, made) ** metric.power
        found[f"{name}_{made}"] = Result(values, f"{made}'s {metric.title}", metric.unit_power)
    if method.confidence is None:
        return found
    factor = xr.full_like(ratio, np.nan)
    if START_SUM + COUNT in report.sums:
        series = scores(report.series, None), of_references(report.series)
        factor = xr.apply_ufunc(
            ratio_factor,
            *series,
            report.series(COUNT) > 0,
            input_core_dims=[[START]] * 3,
            kwargs={"confidence": method.confidence},
        )
    for end, bound in (("lower", ratio * factor), ("upper", ratio / factor)):
        level = f"{end} end of the {100 * method.confidence:g} % interval for the {title}"
        found[f"{name}_skill_{end}"] = Result(1 - bound**metric.power, level)
    return found


def _warn_of_few_starts(report: VariableReport) -> None:
    """Say why confidence intervals that were asked for are NaN."""
    if START_SUM + COUNT not in report.sums:
        warn("the skill has no confidence interval, since it is no mean over several init times")
        return
    starts = (report.series(COUNT) > 0).sum(START)
    if (few := starts.values[(starts.values > 0) & (starts.values < FEWEST_STARTS)]).size:
        warn(
            f"too few init times for a confidence interval, which needs {FEWEST_STARTS} on "
            f"different days: it is NaN for {few.size:,} of {starts.size:,} means, which have at "
            f"most {few.max()}"
        )
