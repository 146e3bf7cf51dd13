"""Turn the rule flags and a forecast into the job of `score` or `decompose`."""

from __future__ import annotations

import argparse
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import xarray as xr

import fastuq as fq
from fastuq._archive.jobs import Arrays, Compute, RegionJob
from fastuq._cli import flags, opening
from fastuq._cli.forecast_inputs import ForecastInputs
from fastuq._cli.parser import UsageError
from fastuq._cli.recipes import COMPONENT, Recipe, joined
from fastuq._cli.running import resources
from fastuq._core import report
from fastuq._core.measures import point_cost_ns
from fastuq._core.rules import Rule, as_rule
from fastuq._forecasts.base import Forecast
from fastuq._verbs import anomalies

Bandwidth = float | xr.DataArray


@dataclass(frozen=True)
class RuleChoice:
    """A built-in rule with its parameters, but for a bandwidth, which may vary by region."""

    name: str
    beta: float | None
    p: float | None
    bounds: tuple[float, float] | None
    marginal: bool

    def rule(self, gamma: Bandwidth = 1.0) -> Rule:
        if self.name == "energy" and self.beta is not None:
            rule: Rule = fq.Energy(self.beta)
        elif self.name == "variogram":
            rule = fq.Variogram() if self.p is None else fq.Variogram(self.p)
        else:
            rule = fq.GaussianKernel(gamma) if self.name == "gaussian" else as_rule(self.name)
        rule = fq.Marginal(rule) if self.marginal else rule
        return fq.ThresholdWeighted(rule, *self.bounds) if self.bounds else rule


def chosen_rules(args: argparse.Namespace) -> list[RuleChoice]:
    names = list(dict.fromkeys(args.rule or ["crps"]))
    for flag, rule in (("beta", "energy"), ("gamma", "gaussian"), ("variogram_p", "variogram")):
        if getattr(args, flag) is not None and rule not in names:
            raise UsageError(f"--{flag.replace('_', '-')} goes with --rule {rule}")
    if (args.marginal or "variogram" in names) and not (args.vector_dims or args.vector_vars):
        raise UsageError("--marginal and the variogram need --vector-dims or --vector-vars")
    lower, upper = args.threshold_lower, args.threshold_upper
    bounds = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
    clipped = None if lower is None and upper is None else bounds
    return [RuleChoice(name, args.beta, args.variogram_p, clipped, args.marginal) for name in names]


@dataclass(frozen=True)
class _Call:
    """What `ScoreCall` and `DecomposeCall` share. Each calls the library on one region's arrays."""

    recipes: tuple[Recipe, ...]
    vector_dims: tuple[str, ...] | None
    nan_policy: Literal["omit", "propagate", "raise"]

    def models(self, arrays: Arrays) -> list[Forecast]:
        built = [recipe.build(arrays) for recipe in self.recipes]
        return [forecast for forecast in built if isinstance(forecast, Forecast)]


@dataclass(frozen=True)
class ScoreCall(_Call):
    obs_keys: tuple[str, ...]
    name, dim, estimator = "score", None, None

    def __call__(self, arrays: Arrays, rule: Rule, threads: int) -> xr.Dataset:
        return fq.score(
            self.models(arrays)[0],
            self._obs(arrays),
            rule,
            vector_dims=self.vector_dims,
            nan_policy=self.nan_policy,
            threads=threads,
        ).to_dataset(name="score")

    def bandwidth(self, arrays: Arrays, rule: Rule) -> float:
        """From the observations: a score whose bandwidth followed the forecast is improper."""
        return fq.median_heuristic(self._obs(arrays), vector_dims=self.vector_dims, rule=rule)

    def _obs(self, arrays: Arrays) -> xr.DataArray:
        return joined([arrays[key] for key in self.obs_keys])


@dataclass(frozen=True)
class DecomposeCall(_Call):
    dim: str | None
    estimator: Literal["pairwise", "bma"]
    unbiased: bool
    weights: Sequence[float] | None
    """The models' weights, unless they are the input `weights`."""
    anomalies: bool
    """Whether the inputs hold the models' means, which the recipes subtract."""
    starts: str | None = None
    """For arrays that hold every start: their dimension, to take the means out here."""
    name = "decompose"

    def __call__(self, arrays: Arrays, rule: Rule, threads: int) -> xr.Dataset:
        result = fq.decompose(
            self._forecast(arrays),
            self.dim,
            rule,
            weights=arrays.get("weights", self.weights),
            estimator=self.estimator,
            unbiased=self.unbiased,
            anomalies=self.starts or False,
            vector_dims=self.vector_dims,
            nan_policy=self.nan_policy,
            threads=threads,
        )
        if self.anomalies:
            for field in result.data_vars.variables.values():
                field.attrs.update(anomalies.ATTRIBUTE)
        return result

    def bandwidth(self, arrays: Arrays, rule: Rule) -> float:
        return fq.median_heuristic(
            self._forecast(arrays),
            self.dim,
            weights=arrays.get("weights", self.weights),
            vector_dims=self.vector_dims,
            rule=rule,
        )

    def _forecast(self, arrays: Arrays) -> Forecast | list[Forecast]:
        models = self.models(arrays)
        return models if len(models) > 1 else models[0]


@dataclass(frozen=True)
class _EveryRule:
    """A job's `compute`: every rule on one region's arrays, which are thus read once."""

    call: ScoreCall | DecomposeCall
    choices: tuple[RuleChoice, ...]
    prefix: str
    gamma: Bandwidth = 1.0
    """The bandwidth, unless it is the input `gamma`."""
    median: bool = False
    """Whether the bandwidth comes from the median heuristic."""

    def __call__(self, arrays: Arrays, threads: int) -> xr.Dataset:
        gamma = arrays.get("gamma", self.gamma)
        coords: dict[Hashable, xr.Variable] = {}
        fields, seen = {}, report.Tally()
        for choice in self.choices:
            with report.collect() as tally:
                result = self.call(arrays, choice.rule(gamma), threads)
            # The rules meet the same missing values, which count once.
            seen.missing |= tally.missing
            seen.invalid |= tally.invalid
            seen.requirements |= tally.requirements
            seen.too_few = max(seen.too_few, tally.too_few)
            seen.undefined |= tally.undefined
            prefix = self.prefix + (f"{choice.name}_" if len(self.choices) > 1 else "")
            coords.update(result.coords.variables)
            for name in result.data_vars:
                fields[f"{prefix}{name}"] = field = result.variables[name]
                if self.median and choice.name == "gaussian":
                    field.attrs["gamma_source"] = "median heuristic"
        report.deliver(seen, "omit")
        return result if len(self.choices) == 1 and not self.prefix else xr.Dataset(fields, coords)


def vector_dims(forecast: ForecastInputs, args: argparse.Namespace) -> tuple[str, ...] | None:
    """The dimensions that form one vector: those of --vector-dims, and that of --vector-vars."""
    dims = forecast.require_dims(args.vector_dims or (), "--vector-dims")
    return (*dims, *([COMPONENT] if len(forecast.observed) > 1 else [])) or None


def measure_job(
    forecast: ForecastInputs,
    call: ScoreCall | DecomposeCall,
    choices: Sequence[RuleChoice],
    args: argparse.Namespace,
    *,
    prefixed: bool,
) -> RegionJob:
    """The job, checked. It reads no values, so `with_bandwidth` must follow."""
    compute = _EveryRule(call, tuple(choices), f"{forecast.name}_" if prefixed else "")
    gamma = _given_gamma(forecast, args)
    whole = {*forecast.own, *(call.vector_dims or ()), *([call.dim] if call.dim else [])}
    job = RegionJob(
        forecast.where if not prefixed else f"{forecast.name} of {forecast.where}",
        forecast.inputs,
        replace(compute, median=True) if gamma is None else replace(compute, gamma=gamma),
        frozenset(whole),
        cost_ns=_cost_ns(forecast, compute, 1 if gamma is None else np.size(gamma)),
    )
    job.check()
    return job


def with_bandwidth(job: RegionJob, args: argparse.Namespace) -> RegionJob:
    """A `measure_job` with its median heuristic worked out, if a rule needs one."""
    compute = job.compute
    assert isinstance(compute, _EveryRule)
    gaussian = next((choice for choice in compute.choices if choice.name == "gaussian"), None)
    if gaussian is None or not compute.median:
        return job
    from fastuq._archive.dask_inputs import as_dask

    with as_dask(job, resources(args)) as arrays:
        gamma = compute.call.bandwidth(arrays, gaussian.rule())
    return replace(job, compute=replace(compute, gamma=gamma))


def with_anomalies(job: RegionJob, starts: str | None) -> Compute:
    """The computation of `decompose`'s job, on anomalies over `starts` unless that is None."""
    compute = job.compute
    assert isinstance(compute, _EveryRule)
    assert isinstance(compute.call, DecomposeCall)
    return replace(compute, call=replace(compute.call, starts=starts))


def _given_gamma(forecast: ForecastInputs, args: argparse.Namespace) -> Bandwidth | None:
    """A number, a sweep, or None for the median. A variable becomes the input `gamma`."""
    if args.gamma in (None, ["median"]):
        return None
    values = flags.numbers(args.gamma)
    if values is not None and len(values) > 1:
        attrs = {"long_name": "bandwidth of the Gaussian kernel"}
        attrs |= {key: value for key, value in forecast.quantity.attrs.items() if key == "units"}
        return xr.DataArray(values, {"gamma": ("gamma", values, attrs)}, "gamma")
    if values is not None:
        return values[0]
    name = " ".join(args.gamma)
    forecast.add_lookup("gamma", opening.variable(forecast.source, name, "--gamma", forecast.where))
    return 1.0


def _cost_ns(forecast: ForecastInputs, compute: _EveryRule, sweep: int) -> float:
    """The time for one point, as the forecast types estimate it."""
    call, sizes = compute.call, forecast.frame.sizes
    along = math.prod(sizes.get(dim, 1) for dim in call.vector_dims or ())
    parts = []
    for recipe in forecast.recipes:
        own = {dim: n for key in recipe.keys for dim, n in forecast.inputs[key].sizes.items()}
        shape = (sizes.get(call.dim, 1), own.get(recipe.dim, 1), along * len(forecast.observed))
        parts += [] if recipe.blueprint is None else [(recipe.blueprint, shape)]
    return sum(
        point_cost_ns(call.name, parts, choice.rule(), call.estimator == "bma")
        * (sweep if choice.name == "gaussian" else 1)
        for choice in compute.choices
    )
