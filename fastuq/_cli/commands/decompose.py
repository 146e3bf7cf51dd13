"""`fastuq decompose`: total, aleatoric and epistemic uncertainty fields."""

import contextlib

import xarray as xr

from fastuq._cli import biases, flags, rule_jobs, running
from fastuq._cli.command_options import DecomposeOptions
from fastuq._cli.distribution_flags import named_distribution
from fastuq._cli.forecast_inputs import OpenedForecast, find_forecasts
from fastuq._cli.input_files import InputFiles
from fastuq._cli.opening import variable
from fastuq._cli.options import Summary, UsageError
from fastuq._labels.arguments import resolve_name
from fastuq._scores.forecasts.stored import stored_forecasts
from fastuq._scores.verbs.anomalies import ATTRIBUTE
from fastuq._scores.verbs.request import models_request

# Where --dim is not given. `predict --each-refit` writes along the second.
_MODEL_DIMS = ("model", "refit")


def run(args: DecomposeOptions) -> Summary:
    with running.claimed_output(args) as output, contextlib.ExitStack() as scratch:
        rule_jobs.rule_names(args)
        files, named = InputFiles(args), named_distribution(args)
        if named and named.blueprint.view_type.SECOND_ORDER:
            opened = files.together()
        else:
            opened = files.models(args.dim or ("lag" if args.lagged else "model"))
        found = find_forecasts(args, opened)
        jobs = []
        for forecast in found:
            dim, vector = _model_dim(forecast, args), rule_jobs.vector_dims(forecast, args)
            models = forecast.distributions if len(forecast.models) > 1 else forecast.first
            request = models_request(models, dim, _weights(args, forecast, dim), vector)
            request = request._replace(titles=list(forecast.models))
            means: list[xr.Variable] = []
            if args.anomalies:
                request, means = biases.centred_unread(request, forecast, args, scratch)
            job = rule_jobs.measure_job(forecast, request, args, files, found, means)
            for field in job.fields.data_vars.variables.values() if args.anomalies else ():
                field.attrs.update(ATTRIBUTE)
            jobs.append(job)
        title = "Total, aleatoric and epistemic uncertainty"
        jobs, source = biases.with_samples(jobs, found, args.memory), found[0].source
        summary = running.run_jobs(jobs, source, title, output, args)
        records = [record for job in jobs for record in biases.summarise(job, source, args)]
        return {**summary, "biases": records} if records else summary


def _model_dim(forecast: OpenedForecast, args: DecomposeOptions) -> str | None:
    """The dimension of models, or None where the forecast has another second level."""
    if len(forecast.models) > 1:
        return None
    (model,) = forecast.distributions
    if model._blueprint.view_type.SECOND_ORDER:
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
        "name their dimension with --dim, or compare successive runs with --lagged"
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
