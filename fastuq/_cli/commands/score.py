"""`fastuq score`: proper scores against observations."""

from __future__ import annotations

from fastuq._cli import flags
from fastuq._cli.options import RuleOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command

_EXAMPLES = """
    fastuq score forecast.grib --obs era5.nc -o crps.nc
    fastuq score 'runs/*.nc' --obs era5.zarr --rule crps,squared_error --mean-over time -o maps.nc
    fastuq score archive.zarr --obs era5.zarr --select time=2024 lat=30:60 -o crps.zarr --resume
    fastuq score rain.nc --obs gauges.nc --threshold-lower 20 -o heavy_rain.nc
"""


def add_parser(subparsers: Commands) -> None:
    parser = new_command(
        subparsers,
        "score",
        summary="score a forecast against observations at every point",
        examples=_EXAMPLES,
        run=run,
        options=RuleOptions,
    )
    flags.add_forecast(parser)
    flags.add_observations(parser)
    flags.add_rule(parser)
    flags.add_output(parser)
    flags.add_resources(parser)


def run(args: RuleOptions) -> Summary:
    from fastuq._cli import forecast_inputs, rule_jobs, running
    from fastuq._cli.input_files import InputFiles
    from fastuq._scores.rules import as_rule
    from fastuq._scores.verbs.measure import Measure
    from fastuq._scores.verbs.request import Request, checked

    if args.mean_weights and not args.mean_over:
        raise UsageError("--mean-weights goes with --mean-over")
    with running.claimed_output(args) as output:
        rule_jobs.rule_names(args)
        files, jobs = InputFiles(args), []
        found = forecast_inputs.find_forecasts(args, files.together())
        for forecast, obs in zip(found, forecast_inputs.observations_of(found, files), strict=True):
            model = checked(forecast.first, forecast.where)
            vector = rule_jobs.vector_dims(forecast, args)
            titles = forecast.where, forecast_inputs.observed_title(obs)
            sampled = model._VIEW.SAMPLED
            request = Request((model,), vector, obs, engine_reads_obs=sampled, titles=titles)
            verb = Measure("score", as_rule("crps"), bool(vector), args.nan_policy, None)
            jobs.append(
                rule_jobs.measure_job(
                    forecast, request, verb, args, files, variables=[f.name for f in found]
                )
            )
        summary = running.run_jobs(jobs, found[0].source, "Forecast scores", output, args)
    return summary | files.print_pairs()
