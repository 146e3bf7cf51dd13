"""Turn the rule flags and a forecast into the job of `score` or `decompose`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import xarray as xr

import fastuq as fq
from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._cli import flags, opening
from fastuq._cli.forecast_inputs import OpenedForecast
from fastuq._cli.forecast_variables import COMPONENT
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import RuleOptions
from fastuq._cli.parser import UsageError
from fastuq._engine.decoding import decoding
from fastuq._engine.threads import resolve_threads
from fastuq._io.writing.job_output import JobOutput, RegionFields
from fastuq._labels.attributes import noting_windows
from fastuq._labels.gather import Gather
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.unread import placeholder
from fastuq._run.inputs import Input
from fastuq._run.job import Block, Job
from fastuq._run.planning import Needs, refuse_empty
from fastuq._scores.compute.measures import point_cost_ns
from fastuq._scores.events import for_variable
from fastuq._scores.rules import Rule, Threshold, as_rule
from fastuq._scores.verbs import by_label
from fastuq._scores.verbs.bandwidth import heuristic_bandwidth
from fastuq._scores.verbs.components import component_shape
from fastuq._scores.verbs.execute import OnBlock, keyed, rehearse
from fastuq._scores.verbs.measure import Measure, field_descriptions
from fastuq._scores.verbs.request import Inputs, Request

Bandwidth = float | xr.DataArray
MEAN = "mean "
"""Before a model's number, the key of its mean among the inputs of a job on anomalies."""


def rule_names(args: RuleOptions) -> list[str]:
    """Those of --rule, once the other flags are known to suit them."""
    names = list(dict.fromkeys(args.rule or ["crps"]))
    for flag, rule in (("beta", "energy"), ("gamma", "gaussian"), ("variogram_p", "variogram")):
        if getattr(args, flag) is not None and rule not in names:
            raise UsageError(f"--{flag.replace('_', '-')} goes with --rule {rule}")
    if (args.marginal or "variogram" in names) and not (args.vector_dims or args.vector_vars):
        raise UsageError("--marginal and the variogram need --vector-dims or --vector-vars")
    return names


def _rule(name: str, args: RuleOptions, gamma: float, bounds: Mapping[str, Threshold]) -> Rule:
    if name == "energy" and args.beta is not None:
        rule: Rule = fq.Energy(args.beta)
    elif name == "variogram":
        rule = fq.Variogram() if args.variogram_p is None else fq.Variogram(args.variogram_p)
    else:
        rule = fq.GaussianKernel(gamma) if name == "gaussian" else as_rule(name)
    rule = fq.Marginal(rule) if args.marginal else rule
    return fq.ThresholdWeighted(rule, **bounds) if bounds else rule


@dataclass(frozen=True)
class EveryRule:
    """The work of `score` and `decompose`: each rule on one block, which is thus read once."""

    keys: Inputs
    measures: tuple[tuple[Measure, tuple[str, ...]], ...]
    """Each rule's measure, with the names of its fields."""
    dims: tuple[Hashable, ...]
    sweep: int
    """How many of the first `dims` belong to a sweep over bandwidths, which other rules lack."""

    def __call__(self, context: Context, block: Block) -> RegionFields:
        fields, seen = {}, messages.Tally()
        for measure, names in self.measures:
            skipped = 0 if measure.rule.uses_bandwidth else self.sweep
            with messages.collect() as tally:
                results = self.of_rule(measure, context, block)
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

    def of_rule(self, measure: Measure, context: Context, block: Block) -> Sequence[Array]:
        return OnBlock(measure, _for_rule(self.keys, measure))(context, block)


def _for_rule(inputs: Inputs, measure: Measure) -> Inputs:
    return inputs if measure.rule.uses_bandwidth else inputs._replace(gamma=None)


def vector_dims(forecast: OpenedForecast, args: RuleOptions) -> tuple[str, ...]:
    """The dimensions that form one vector: those of --vector-dims, and that of --vector-vars."""
    names = args.vector_dims or ()
    dims = opening.dimensions(names, forecast.frame, "--vector-dims", forecast.where)
    return (*dims, *([COMPONENT] if len(forecast.observed) > 1 else []))


def measure_job(
    forecast: OpenedForecast,
    request: Request,
    verb: Measure,
    args: RuleOptions,
    files: InputFiles,
    *,
    variables: Sequence[str],
    means: Sequence[xr.Variable] = (),
) -> JobOutput:
    """The job that applies `verb` under each --rule. Only a median bandwidth reads values.

    `variables` names all the command's forecasts. `means` are those that `--anomalies` took out
    of the models. They are read for the summary.
    """
    names, gamma = rule_names(args), _given_gamma(forecast, args)
    is_median, prefixed = gamma is None and "gaussian" in names, len(variables) > 1
    ends = {"lower": args.threshold_lower, "upper": args.threshold_upper}
    bounds = {
        end: cast(Threshold, for_variable(files.threshold(word), forecast.name, variables))
        for end, word in ends.items()
        if word is not None
    }
    rules = (_rule(n, args, gamma if isinstance(gamma, float) else 1.0, bounds) for n in names)
    placed = [verb._replace(rule=rule).placed(request._replace(gamma=gamma)) for rule in rules]
    measures, request = [measure for measure, _ in placed], placed[0][1]
    inputs, bound, subject = by_label.arrange(request._replace(gamma=1.0 if is_median else gamma))
    refuse_empty(forecast.where, bound.sizes)
    refuse_directions(*(model._quantity() for model in request.forecasts))
    keys, arrays = keyed(inputs, len(bound.sizes))
    dtypes = [rehearse(each, _for_rule(keys, each), arrays)[0].dtype for each in measures]
    median = None
    if is_median:
        gaussian = next(each.rule for each in measures if each.rule.uses_bandwidth)
        # The subsample is small, but it is spread over all the chunks of its input.
        needs = Needs.of(Job(OnBlock(measures[0], keys), arrays, bound.sizes))
        with decoding(max(1, min(resolve_threads(args.threads), args.memory // needs.least))):
            median = heuristic_bandwidth(verb.name, inputs._replace(gamma=None), gaussian)
        arrays[str(keys.gamma)] = np.full(arrays[str(keys.gamma)].shape, median)
    for number, (model, mean) in enumerate(zip(bound.forecasts, means, strict=False)):
        selection = Gather(mean) if model.matcher is None else model.matcher.apply(mean)
        order = cast(Input, inputs.parts[number].arrays[0]).order
        arrays[f"{MEAN}{number}"] = Input(selection, order, mean)
    is_sweep = isinstance(gamma, xr.DataArray) and gamma.dims == ("gamma",)
    sweep = ("gamma",) if is_sweep else ()
    fields: dict[str, xr.Variable] = {}
    named = []
    for rule, measure, dtype in zip(names, measures, dtypes, strict=True):
        uses_gamma = measure.rule.uses_bandwidth
        own = request._replace(gamma=gamma if uses_gamma else None)
        described = field_descriptions(measure, own, subject, median if uses_gamma else None)
        sizes = {dim: n for dim, n in bound.sizes.items() if uses_gamma or dim not in sweep}
        prefix = f"{forecast.name}_" * prefixed + f"{rule}_" * (len(names) > 1)
        fields |= {prefix + n: placeholder(sizes, dtype, attrs) for n, attrs in described.items()}
        named.append((measure, tuple(prefix + name for name in described)))
    job = Job(
        EveryRule(keys, tuple(named), bound.dims, len(sweep)),
        arrays,
        bound.sizes,
        frozenset(sweep),
        cost_ns=_cost_ns(inputs, measures, math.prod(bound.sizes[dim] for dim in sweep)),
        name=f"{forecast.name} of {forecast.where}" if prefixed else forecast.where,
    )
    return JobOutput.of(job, noting_windows(xr.Dataset(fields, bound.frame.coordinates())))


def _given_gamma(forecast: OpenedForecast, args: RuleOptions) -> Bandwidth | None:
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


def _cost_ns(inputs: Inputs, measures: Sequence[Measure], sweep: int) -> float:
    """The time for one point and bandwidth, as the forecast types estimate it."""
    components, parts = math.prod(component_shape(inputs)), []
    for part in inputs.parts:
        shapes = (array.shape[-inputs.core_axes : -inputs.component_axes] for array in part.arrays)
        models, members = np.broadcast_shapes(*shapes)
        parts.append((part.blueprint, (models, members, components)))
    return sum(
        point_cost_ns(each.name, parts, each.rule, each.estimator == "bma")
        / (1 if each.rule.uses_bandwidth else sweep)
        for each in measures
    )
