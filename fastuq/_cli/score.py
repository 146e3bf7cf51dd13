"""`fastuq score`: proper scores against observations."""

from __future__ import annotations

import argparse
from typing import Any

from fastuq._cli import flags
from fastuq._cli.parser import new_command

_EXAMPLES = """
    fastuq score forecast.grib --obs era5.nc -o crps.nc
    fastuq score 'runs/*.nc' --obs era5.zarr --rule crps,squared_error --mean-over time -o maps.nc
    fastuq score archive.zarr --obs era5.zarr --select time=2024 lat=30:60 -o crps.zarr --resume
    fastuq score rain.nc --obs gauges.nc --threshold-lower 20 -o heavy_rain.nc
"""


def add_parser(subparsers: Any) -> None:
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


def run(args: argparse.Namespace) -> dict[str, Any]:
    from fastuq._cli import forecast_inputs, measures, opening, running

    with running.claimed_output(args) as output:
        rules = measures.chosen_rules(args)
        found = forecast_inputs.find_subjects(args, opening.open_together(args))
        observed = iter(
            opening.observed_variables(args, [n for each in found for n in each.observed])
        )
        jobs = []
        for subject in found:
            keys = subject.add_observations([next(observed) for _ in subject.observed])
            verb = measures.ScoreFields(keys)
            jobs.append(measures.measure_job(subject, verb, rules, args, prefixed=len(found) > 1))
        return running.run_jobs(jobs, found[0].source, "Forecast scores", output, args)
