"""Turn the rule flags and a subject into the job of `score` or `decompose`."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

import fastuq as fq
from fastuq._archive.dask_inputs import as_dask
from fastuq._archive.jobs import RegionJob
from fastuq._cli import flags, opening
from fastuq._cli.forecast_inputs import ForecastInputs
from fastuq._cli.parser import UsageError
from fastuq._cli.recipes import COMPONENT, Arrays, Recipe, joined
from fastuq._cli.running import resources
from fastuq._core import measures, report
from fastuq._core.arrays import Distribution, Draws, Evidential, Normals
from fastuq._core.rules import Rule, as_rule


@dataclass(frozen=True)
class Choice:
    """A built-in rule with its parameters, but for a bandwidth, which may vary by region."""

    name: str
    beta: float | None
    p: float | None
    bounds: tuple[float, float] | None
    marginal: bool

    def rule(self, gamma: Any = 1.0) -> Rule:
        if self.name == "energy" and self.beta is not None:
            rule: Rule = fq.Energy(self.beta)
        elif self.name == "variogram":
            rule = fq.Variogram() if self.p is None else fq.Variogram(self.p)
        else:
            rule = fq.GaussianKernel(gamma) if self.name == "gaussian" else as_rule(self.name)
        rule = fq.Marginal(rule) if self.marginal else rule
        return fq.ThresholdWeighted(rule, *self.bounds) if self.bounds else rule


def chosen_rules(args: argparse.Namespace) -> list[Choice]:
    names = list(dict.fromkeys(args.rule or ["crps"]))
    for flag, rule in (("beta", "energy"), ("gamma", "gaussian"), ("variogram_p", "variogram")):
        if getattr(args, flag) is not None and rule not in names:
            raise UsageError(f"--{flag.replace('_', '-')} goes with --rule {rule}")
    if (args.marginal or "variogram" in names) and not (args.vector_dims or args.vector_vars):
        raise UsageError("--marginal and the variogram need --vector-dims or --vector-vars")
    lower, upper = args.threshold_lower, args.threshold_upper
    bounds = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
    clipped = None if lower is None and upper is None else bounds
    return [Choice(name, args.beta, args.variogram_p, clipped, args.marginal) for name in names]


@dataclass(frozen=True)
class ScoreFields:
    obs_keys: tuple[str, ...]
    dim = None

    def __call__(self, forecast: Any, arrays: Arrays, rule: Rule, **options: Any) -> xr.Dataset:
        return fq.score(forecast, self._obs(arrays), rule, **options).to_dataset(name="score")

    def bandwidth(self, forecast: Any, arrays: Arrays, **options: Any) -> float:
        """From the observations: a score whose bandwidth followed the forecast is improper."""
        return fq.median_heuristic(self._obs(arrays), **options)

    def _obs(self, arrays: Arrays) -> xr.DataArray:
        return joined([arrays[key] for key in self.obs_keys])


@dataclass(frozen=True)
class Decompose:
    dim: str | None
    estimator: str
    unbiased: bool
    weights: Sequence[float] | None

    def __call__(self, forecast: Any, arrays: Arrays, rule: Rule, **options: Any) -> xr.Dataset:
        options |= {"estimator": self.estimator, "unbiased": self.unbiased}
        weights = arrays.get("weights", self.weights)
        return fq.decompose(forecast, self.dim, rule, weights=weights, **options)

    def bandwidth(self, forecast: Any, arrays: Arrays, **options: Any) -> float:
        weights = arrays.get("weights", self.weights)
        return fq.median_heuristic(forecast, self.dim, weights=weights, **options)


@dataclass(frozen=True)
class _Measures:
    """Every rule on one region's arrays, which are thus read once."""

    verb: ScoreFields | Decompose
    recipes: tuple[Recipe, ...]
    choices: tuple[Choice, ...]
    vector_dims: tuple[str, ...] | None
    nan_policy: str
    prefix: str
    gamma: Any = 1.0
    median: bool = False

    def forecast(self, arrays: Arrays) -> Any:
        models = [recipe.build(arrays) for recipe in self.recipes]
        return models if len(models) > 1 else models[0]

    def __call__(self, arrays: Arrays, threads: int) -> xr.Dataset:
        forecast, gamma = self.forecast(arrays), arrays.get("gamma", self.gamma)
        options = {"vector_dims": self.vector_dims, "nan_policy": self.nan_policy}
        coords: dict[Any, xr.Variable] = {}
        fields, seen = {}, report.Tally()
        for choice in self.choices:
            with report.collect() as tally:
                result = self.verb(forecast, arrays, choice.rule(gamma), threads=threads, **options)
            # The rules meet the same missing values, which count once.
            seen.missing |= tally.missing
            seen.invalid |= tally.invalid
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


def measure_job(
    subject: ForecastInputs,
    verb: ScoreFields | Decompose,
    choices: Sequence[Choice],
    args: argparse.Namespace,
    *,
    prefixed: bool,
) -> RegionJob:
    """The job, with a median heuristic worked out first where a rule needs one."""
    subject.require_dims(args.vector_dims or (), "--vector-dims")
    vector = (*(args.vector_dims or ()), *([COMPONENT] if len(subject.observed) > 1 else []))
    prefix = f"{subject.name}_" if prefixed else ""
    compute = _Measures(
        verb, tuple(subject.recipes), tuple(choices), vector or None, args.nan_policy, prefix
    )
    gamma = _given_gamma(subject, args)
    whole = frozenset({*subject.own, *(args.vector_dims or ()), *([verb.dim] if verb.dim else [])})
    job = RegionJob(
        subject.where if not prefixed else f"{subject.name} of {subject.where}",
        subject.inputs,
        compute if gamma is None else replace(compute, gamma=gamma),
        whole,
        cost_ns=_cost_ns(subject, compute, np.size(gamma)),
    )
    job.check()
    gaussian = next((choice for choice in choices if choice.name == "gaussian"), None)
    if gaussian is None or gamma is not None:
        return job
    with as_dask(job, resources(args)) as arrays:
        options = {"vector_dims": compute.vector_dims, "rule": gaussian.rule()}
        gamma = verb.bandwidth(compute.forecast(arrays), arrays, **options)
    return replace(job, compute=replace(compute, gamma=gamma, median=True))


def _given_gamma(subject: ForecastInputs, args: argparse.Namespace) -> Any:
    """A number, a sweep, or None for the median. A variable becomes the input `gamma`."""
    if args.gamma in (None, ["median"]):
        return None
    values = flags.numbers(args.gamma)
    if values is not None and len(values) > 1:
        attrs = {"long_name": "bandwidth of the Gaussian kernel"}
        attrs |= {key: value for key, value in subject.leader.attrs.items() if key == "units"}
        return xr.DataArray(values, {"gamma": ("gamma", values, attrs)}, "gamma")
    if values is not None:
        return values[0]
    name = " ".join(args.gamma)
    subject.add_lookup("gamma", opening.variable(subject.source, name, "--gamma", subject.where))
    return 1.0


def _cost_ns(subject: ForecastInputs, compute: _Measures, sweep: int) -> float:
    """The time for one point, from arrays of the right form that hold no points."""
    sizes = subject.frame.sizes
    components = len(subject.observed) * math.prod(
        sizes.get(d, 1) for d in compute.vector_dims or ()
    )
    parts: list[Distribution] = []
    for recipe in subject.recipes:
        own = {d: n for key in recipe.keys for d, n in subject.inputs[key].sizes.items()}
        members = math.prod(own[dim] for dim in recipe.own)
        empty = np.empty((0, sizes.get(compute.verb.dim, 1), members, components))
        if recipe.kind is fq.NormalInverseGamma:
            parts.append(Evidential(empty, empty, empty, empty))
        else:
            parts.append(Draws(empty) if recipe.kind is fq.Samples else Normals(empty, empty))
    verb = compute.verb
    name, bma = (
        ("score", False)
        if isinstance(verb, ScoreFields)
        else ("decompose", verb.estimator == "bma")
    )
    return sum(
        measures.cost_ns(name, parts, choice.rule(), bma)
        * (sweep if choice.name == "gaussian" else 1)
        for choice in compute.choices
    )
