"""`fastuq score`: proper scores against observations."""

from __future__ import annotations

import argparse

from fastuq._cli import flags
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
    )
    flags.add_forecast(parser)
    flags.add_observations(parser)
    flags.add_rule(parser)
    flags.add_output(parser)
    flags.add_resources(parser)


def run(args: argparse.Namespace) -> Summary:
    from fastuq._cli import forecast_inputs, measures, opening, running

    if args.mean_weights and not args.mean_over:
        raise UsageError("--mean-weights goes with --mean-over")
    with running.claimed_output(args) as output:
        rules = measures.chosen_rules(args)
        found = forecast_inputs.find_forecasts(args, opening.open_together(args))
        names = [name for forecast in found for name in forecast.observed]
        observed = iter(opening.observed_variables(args, names))
        jobs = []
        for forecast in found:
            keys = forecast.add_observations([next(observed) for _ in forecast.observed])
            vector = measures.vector_dims(forecast, args)
            call = measures.ScoreCall(tuple(forecast.recipes), vector, args.nan_policy, keys)
            jobs.append(measures.measure_job(forecast, call, rules, args, prefixed=len(found) > 1))
        jobs = [measures.with_bandwidth(job, args) for job in jobs]
        return running.run_jobs(jobs, found[0].source, "Forecast scores", output, args)
