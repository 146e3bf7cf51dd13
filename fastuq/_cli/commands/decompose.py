"""`fastuq decompose`: total, aleatoric and epistemic uncertainty fields."""

import contextlib

import xarray as xr

from fastuq._cli import bias_summary, flags, forecast_inputs, rule_jobs, running, unread_anomalies
from fastuq._cli.command_options import DecomposeOptions
from fastuq._cli.distribution_flags import named_distribution
from fastuq._cli.forecast_inputs import OpenedForecast
from fastuq._cli.input_files import InputFiles
from fastuq._cli.opening import variable
from fastuq._cli.options import Summary, UsageError
from fastuq._labels.aliases import resolve_name
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.forecasts.forecast import Blueprint
from fastuq._scores.forecasts.stored import stored_forecasts
from fastuq._scores.rules import as_rule
from fastuq._scores.verbs.anomalies import ATTRIBUTE
from fastuq._scores.verbs.request import models_request

# Where --dim is not given. `predict --each-refit` writes along the second.
_MODEL_DIMS = ("model", "refit")


def run(args: DecomposeOptions) -> Summary:
    with running.claimed_output(args) as output, contextlib.ExitStack() as scratch:
        rule_jobs.rule_names(args)
        files, named = InputFiles(args), named_distribution(args)
        if named and _has_second_level(named.blueprint):
            opened = files.together()
        else:
            opened = files.models(args.dim or ("lag" if args.lagged else "model"))
        found = forecast_inputs.find_forecasts(args, opened)
        jobs = []
        for forecast in found:
            dim, vector = _model_dim(forecast, args), rule_jobs.vector_dims(forecast, args)
            models = forecast.distributions if len(forecast.models) > 1 else forecast.first
            request = models_request(models, dim, _weights(args, forecast, dim), vector)
            request = request._replace(titles=list(forecast.models))
            verb = VerbCall(
                "decompose",
                as_rule("crps"),
                bool(vector),
                args.nan_policy,
                None,
                args.estimator,
                args.unbiased,
            )
            means: list[xr.Variable] = []
            if args.anomalies:
                request, means = unread_anomalies.centred_unread(
                    request, forecast, output.path, args.resources, scratch
                )
            job = rule_jobs.measure_job(
                forecast, request, verb, args, files, variables=[f.name for f in found], means=means
            )
            for field in job.fields.data_vars.variables.values() if args.anomalies else ():
                field.attrs.update(ATTRIBUTE)
            jobs.append(job)
        title = "Total, aleatoric and epistemic uncertainty"
        samples = bias_summary.samples(jobs, found, args.memory)
        summary = running.run_jobs(jobs, found[0].source, title, output, args, samples)
        biases = [
            record
            for job, sample in zip(jobs, samples, strict=True)
            if sample is not None
            for record in bias_summary.summarise(job, sample, found[0].source, args)
        ]
        return {**summary, "biases": biases} if biases else summary


def _has_second_level(blueprint: Blueprint | None) -> bool:
    return blueprint is not None and blueprint.view_type.SECOND_ORDER


def _model_dim(forecast: OpenedForecast, args: DecomposeOptions) -> str | None:
    """The dimension of models, or None where the forecast has another second level."""
    if len(forecast.models) > 1:
        return None
    (model,) = forecast.distributions
    if _has_second_level(model._blueprint):
        if args.dim or args.lagged:
            raise UsageError(
                "an --evidential forecast has its own second level; drop --dim and --lagged"
            )
        return None
    sizes = forecast.frame.sizes
    default = "lag" if args.lagged else next((d for d in _MODEL_DIMS if d in sizes), "model")
    dim = str(resolve_name(forecast.frame, args.dim or default))
    if dim in sizes:
        return dim
    is_from_predict = forecast.name in stored_forecasts(forecast.source)
    if dim != model.dim and not (args.dim or args.lagged) and is_from_predict:
        epistemic = f"{forecast.name}_epistemic"
        cure = (
            f"that of its refits is already there, as {epistemic}"
            if epistemic in forecast.source
            else "after `fit --refits 20`, `predict --uncertainty` writes that of the refits"
        )
        raise ValueError(
            f"{forecast.where} holds one distribution at each point, which alone has no epistemic "
            f"part; {cure}. To decompose the refits here, write them with `predict --each-refit`"
        )
    problem = (
        f"--dim {dim} holds the members of {forecast.where}"
        if dim == model.dim
        else f"{forecast.where} has no dimension {dim!r} among {', '.join(map(str, sizes))}"
    )
    raise ValueError(
        f"{problem}, and one ensemble alone has no epistemic part; give several models' files, "
        "name their dimension with --dim, or compare starts with --lagged"
    )


def _weights(
    args: DecomposeOptions, forecast: OpenedForecast, dim: str | None
) -> list[float] | xr.DataArray | None:
    if args.weights is None:
        return None
    if (listed := flags.numbers([args.weights])) is not None:
        return listed
    if dim is None:
        raise UsageError("where each file is one model, --weights takes numbers, such as 2,1")
    return variable(forecast.source, args.weights, "--weights", forecast.where)
