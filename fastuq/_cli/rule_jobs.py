"""Turn the rule flags and a forecast into the job of `score` or `decompose`."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import xarray as xr

import fastuq as fq
from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._cli import flags, opening
from fastuq._cli.forecast_inputs import COMPONENT, OpenedForecast
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import RuleOptions, UsageError
from fastuq._engine.decoding import decoding
from fastuq._engine.threads import resolve_threads
from fastuq._io.writing.job_output import JobOutput, RegionFields
from fastuq._labels.attributes import noting_windows
from fastuq._labels.gather import Gather
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.unread import placeholder
from fastuq._run.job import Block, Input, Job
from fastuq._run.planning import Needs, refuse_empty
from fastuq._scores.compute.call import Inputs, VerbCall
from fastuq._scores.compute.measures import point_cost_ns
from fastuq._scores.events import for_variable
from fastuq._scores.rules import Rule, Threshold, as_rule
from fastuq._scores.verbs import by_label
from fastuq._scores.verbs.bandwidth import median_bandwidth
from fastuq._scores.verbs.layout import VerbLayout
from fastuq._scores.verbs.measure import field_descriptions, measured, with_bounds
from fastuq._scores.verbs.request import Request

MEAN = "mean "
"""Before a model's number, the key of its mean among the inputs of a job on anomalies."""


def rule_names(args: RuleOptions) -> list[str]:
    """Those of --rule, once the other flags are known to suit them."""
    names = list(dict.fromkeys(args.rule or ["crps"]))
    for flag, rule in (("beta", "energy"), ("gamma", "gaussian"), ("variogram_p", "variogram")):
        if (given := args.given(flag)) and rule not in names:
            raise UsageError(f"{given[0]} goes with --rule {rule}")
    if (args.marginal or "variogram" in names) and not (args.vector_dims or args.vector_vars):
        raise UsageError("--marginal and the variogram need --vector-dims or --vector-vars")
    return names


def _call(
    name: str, args: RuleOptions, vector: bool, gamma: float, bounds: Mapping[str, Threshold]
) -> VerbCall:
    """The command's verb under the rule of this name."""
    if name == "energy" and args.beta is not None:
        rule: Rule = fq.Energy(args.beta)
    elif name == "variogram":
        rule = fq.Variogram() if args.variogram_p is None else fq.Variogram(args.variogram_p)
    else:
        rule = fq.GaussianKernel(gamma) if name == "gaussian" else as_rule(name)
    rule = fq.Marginal(rule) if args.marginal else rule
    rule = fq.ThresholdWeighted(rule, **bounds) if bounds else rule
    return VerbCall(
        args.command, rule, vector, args.nan_policy, None, args.estimator, args.unbiased
    )


@dataclass(frozen=True)
class EveryRule:
    """The work of `score` and `decompose`: each rule on one block, which is thus read once."""

    layout: VerbLayout
    calls: tuple[tuple[VerbCall, tuple[str, ...]], ...]
    """Each rule's call, with the names of its fields."""
    dims: tuple[Hashable, ...]
    sweep: int
    """How many of the first `dims` belong to a sweep over bandwidths, which other rules lack."""

    def __call__(self, context: Context, block: Block) -> RegionFields:
        fields, seen = {}, messages.Tally()
        for call, names in self.calls:
            skipped = 0 if call.rule.uses_bandwidth else self.sweep
            with messages.collect() as tally:
                results = of_rule(call, self.layout.inputs(block), context.threads)
            for name, values in zip(names, results, strict=True):
                fields[name] = xr.Variable(self.dims[skipped:], values[(0,) * skipped])
            # The rules meet the same missing values, which count once.
            seen.missing |= tally.missing
            seen.invalid |= tally.invalid
            seen.requirements |= tally.requirements
            seen.too_few = max(seen.too_few, tally.too_few)
            seen.undefined |= tally.undefined
        messages.deliver(seen, "omit")
        return fields


def of_rule(call: VerbCall, inputs: Inputs, threads: int | None) -> Sequence[Array]:
    """One rule's fields. A rule that has no use for the bandwidths is spared their sweep."""
    inputs = inputs if call.rule.uses_bandwidth else inputs._replace(gamma=None)
    return measured(call, inputs, threads)


def vector_dims(forecast: OpenedForecast, args: RuleOptions) -> tuple[str, ...]:
    """The dimensions that form one vector: those of --vector-dims, and that of --vector-vars."""
    names = args.vector_dims or ()
    dims = opening.dimensions(names, forecast.frame, "--vector-dims", forecast.where)
    return (*dims, *([COMPONENT] if len(forecast.observed) > 1 else []))


def measure_job(
    forecast: OpenedForecast,
    request: Request,
    args: RuleOptions,
    files: InputFiles,
    forecasts: Sequence[OpenedForecast],
    means: Sequence[xr.Variable] = (),
) -> JobOutput:
    """The job that applies the command's verb under each --rule. Only a median bandwidth reads.

    `forecasts` are all those of the command. `means` are those that `--anomalies` took out of the
    models. They are read for the summary.
    """
    names, gamma = rule_names(args), _given_gamma(forecast, args)
    variables = [each.name for each in forecasts]
    is_median, prefixed = gamma is None and "gaussian" in names, len(variables) > 1
    ends = {"lower": args.threshold_lower, "upper": args.threshold_upper}
    bounds = {
        end: cast(Threshold, for_variable(files.threshold(word), forecast.name, variables))
        for end, word in ends.items()
        if word is not None
    }
    width, vector = gamma if isinstance(gamma, float) else 1.0, bool(request.vector_dims)
    calls = [_call(name, args, vector, width, bounds) for name in names]
    placed = [with_bounds(call, request._replace(gamma=gamma)) for call in calls]
    calls, request = [call for call, _ in placed], placed[0][1]
    arranged, bound = by_label.arrange(request._replace(gamma=1.0 if is_median else gamma))
    refuse_empty(forecast.where, bound.sizes)
    refuse_directions(*(model._quantity() for model in request.forecasts), request.obs)
    for call in calls:
        dtype = arranged.rehearse(functools.partial(of_rule, call))[0].dtype
    median = None
    if is_median:
        # The subsample is small, but it is spread over all the chunks of its input.
        needs = Needs.of(Job(lambda *_: None, arranged.arrays, bound.sizes))
        with decoding(max(1, min(resolve_threads(args.threads), args.memory // needs.least))):
            median = median_bandwidth(args.command, arranged, calls[names.index("gaussian")].rule)
        arranged = arranged.with_gamma(median)
    arrays = dict(arranged.arrays)
    for number, (model, mean) in enumerate(zip(bound.forecasts, means, strict=False)):
        selection = Gather(mean) if model.matcher is None else model.matcher.apply(mean)
        order = cast(Input, next(iter(arrays.values()))).order
        arrays[f"{MEAN}{number}"] = Input(selection, order, mean)
    is_sweep = isinstance(gamma, xr.DataArray) and gamma.dims == ("gamma",)
    sweep = ("gamma",) if is_sweep else ()
    parts = arranged.on_no_points().parts
    fields: dict[str, xr.Variable] = {}
    named, cost_ns = [], 0.0
    for rule, call in zip(names, calls, strict=True):
        uses_gamma = call.rule.uses_bandwidth
        own = request._replace(gamma=gamma if uses_gamma else None)
        described = field_descriptions(call, own, median if uses_gamma else None)
        sizes = {dim: n for dim, n in bound.sizes.items() if uses_gamma or dim not in sweep}
        prefix = f"{forecast.name}_" * prefixed + f"{rule}_" * (len(names) > 1)
        fields |= {prefix + n: placeholder(sizes, dtype, attrs) for n, attrs in described.items()}
        named.append((call, tuple(prefix + name for name in described)))
        share = math.prod(sizes.values()) / math.prod(bound.shape)
        cost_ns += share * point_cost_ns(call, parts)
    work = EveryRule(arranged.layout, tuple(named), bound.dims, len(sweep))
    name = f"{forecast.name} of {forecast.where}" if prefixed else forecast.where
    job = Job(work, arrays, bound.sizes, frozenset(sweep), cost_ns=cost_ns, name=name)
    return JobOutput.of(job, noting_windows(xr.Dataset(fields, bound.frame.coordinates())))


def _given_gamma(forecast: OpenedForecast, args: RuleOptions) -> float | xr.DataArray | None:
    """A number, a sweep or a variable, and None for the median."""
    if args.gamma is None or args.gamma == ["median"]:
        return None
    values = flags.numbers(args.gamma)
    if values is None:
        return opening.variable(forecast.source, " ".join(args.gamma), "--gamma", forecast.where)
    if len(values) == 1:
        return values[0]
    attrs = {"long_name": "bandwidth of the Gaussian kernel"}
    attrs |= {key: value for key, value in forecast.quantity.attrs.items() if key == "units"}
    return xr.DataArray(values, {"gamma": ("gamma", values, attrs)}, "gamma")
