"""`fastuq intervals`: apply a stored calibration to a new forecast."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fastuq._cli import flags
from fastuq._cli.options import FieldOptions
from fastuq._cli.parser import Commands, Summary, new_command

if TYPE_CHECKING:
    from collections.abc import Callable

    import xarray as xr

    from fastuq.conformal import Adaptive, EpicScore, Split

_EXAMPLES = """
    fastuq intervals today.grib --calibration t2m.cal.nc -o intervals.nc
    fastuq intervals 'runs/*.nc' --calibration t2m.cal.nc --features u.nc -o all.zarr --resume
"""
# For each level: features, cutoffs and the point's share of the fitted model, in float64.
_SCRATCH_BYTES = 1500


@dataclass(frozen=True, kw_only=True)
class IntervalsOptions(FieldOptions):
    calibration: Path

    @property
    def further_inputs(self) -> list[str]:
        return [str(self.calibration)]


def add_parser(subparsers: Commands) -> None:
    parser = new_command(
        subparsers,
        "intervals",
        summary="give calibrated intervals for a new forecast",
        examples=_EXAMPLES,
        run=run,
        options=IntervalsOptions,
    )
    flags.add_forecast(parser, conformal=True)
    parser.add_argument(
        "--calibration",
        type=Path,
        required=True,
        metavar="CAL.nc",
        help="from `calibrate`, whose forecast flags it remembers",
    )
    flags.add_sites(parser, "calibration's")
    flags.add_predictors(parser)
    flags.add_output(parser, means=False)
    flags.add_resources(parser)


def run(args: IntervalsOptions) -> Summary:
    from fastuq import conformal
    from fastuq._cli import applying, running

    with running.claimed_output(args) as output:
        saved = applying.SavedModel(args, output, args.calibration, conformal.load)
        jobs = [
            saved.job(
                each,
                functools.partial(_predict, each.forecast.name if saved.variables else None),
                lambda calibrator: _SCRATCH_BYTES * len(calibrator._alphas),
            )
            for each in saved.opened
        ]
        return saved.write(jobs, "Conformal prediction regions")


def _predict(
    prefix: str | None, calibrator: Split | EpicScore | Adaptive, **arguments: object
) -> xr.Dataset:
    from fastuq._fitting.datasets import prefixed

    predict: Callable[..., xr.Dataset] = calibrator.predict
    return predict(**arguments) if prefix is None else prefixed(predict(**arguments), prefix)
